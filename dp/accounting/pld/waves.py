"""The roots of unity, from two short tables: a product costs far less than a sine and a cosine."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Precision = type[np.floating[Any]]
Complexes = NDArray[np.complexfloating[Any, Any]]


def waves(positions: NDArray[np.int64], size: int, precision: Precision) -> Complexes:
    """exp(2πi x position / `size`), each within 10 times the precision."""
    bits, coarse, fine = _tables(size, np.dtype(precision))
    positions = positions % size
    roots: Complexes = coarse[positions >> bits] * fine[positions & (len(fine) - 1)]
    return roots


def turn(size: int, precision: Precision) -> np.complexfloating[Any, Any]:
    """2πi / `size`."""
    angle: np.complexfloating[Any, Any] = np.arccos(precision(-1)) / size * 2j
    return angle


@lru_cache(maxsize=64)
def _tables(size: int, precision: np.dtype[np.floating[Any]]) -> tuple[int, Complexes, Complexes]:
    bits, angle = size.bit_length() // 2, turn(size, precision.type)
    return bits, np.exp(np.arange(0, size, 2**bits) * angle), np.exp(np.arange(2**bits) * angle)

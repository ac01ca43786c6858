"""The Fourier coefficients of a sum of many independent variables, with bounds on their error.

A long sum spreads over many values but is smooth, so only a few dozen coefficients count.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.fft import rfft
from numpy.typing import NDArray

# A Fourier coefficient below exp(-60), or 1e-26, is dropped and counted as round-off. That is far
# below the rounding of even extended precision.
LOG_DROPPED = -60

Precision = type[np.floating[Any]]
Complexes = NDArray[np.complexfloating[Any, Any]]


class Summand(NamedTuple):
    """`count` independent variables, each `first` + i with chance `masses[i]`. These sum to 1."""

    first: int
    masses: NDArray[np.float64]
    count: int  # type: ignore[assignment]


class Spectrum(NamedTuple):
    """A distribution modulo `size`: its coefficients at rising `frequencies`, from 0 to `size` / 2.

    Each is within its one of `errors`. Those that are left out are below exp(`LOG_DROPPED`).
    """

    size: int
    frequencies: NDArray[np.int64]
    coefficients: Complexes
    errors: NDArray[np.float64]


def convolve(summands: Sequence[Summand], size: int, precision: Precision) -> Spectrum:
    """The distribution of the sum of all the summands, modulo `size`."""
    highest = min(_highest_frequency(summand) for summand in summands)
    kept = np.arange(int(highest * size) + 1)
    product = np.ones(len(kept), np.result_type(precision, np.complex64))
    log_bound, relative_error = np.zeros(len(kept)), np.zeros(len(kept))
    # The most repeated first, as it drops the most frequencies.
    for summand in sorted(summands, key=lambda summand: -summand.count):
        factor, round_off = _transform(summand, kept, size, precision)
        bound = np.abs(factor.astype(np.complex128, copy=False)) + round_off
        log_bound += summand.count * np.log(bound)
        relative_error += summand.count * round_off / bound
        keep = (log_bound > LOG_DROPPED).nonzero()[0]
        kept, log_bound, relative_error = kept[keep], log_bound[keep], relative_error[keep]
        product = product[keep] * _power(factor[keep], summand.count)
    return Spectrum(size, kept, product, np.exp(log_bound) * relative_error)


def turn(size: int, precision: Precision) -> np.complexfloating[Any, Any]:
    """2πi / `size`. Multiply it by integers modulo `size`, whose product rounds no further."""
    angle: np.complexfloating[Any, Any] = np.arccos(precision(-1)) / size * 2j
    return angle


def _highest_frequency(summand: Summand) -> float:
    """In turns for each step: above this, the summand alone makes a coefficient negligible.

    Let φ(θ) be one variable's coefficient, and V the total variation of its masses. Summing by
    parts gives |φ(θ)| ≤ V / (2 sin(θ/2)), so |φ|² ≤ 1/2 from some angle b to 2π − b. If b ≤ 2π/3,
    every θ from b/r to π has a multiple kθ in that range, with k ≤ r. As |sin kx| ≤ k |sin x|,
    1 − |φ(θ)|² ≥ (1 − |φ(kθ)|²) / k² ≥ 1/(2r²), and so |φ(θ)|^count ≤ exp(−count / (4r²)).
    """
    _, masses, count = summand
    if reach := math.isqrt(count // (-4 * LOG_DROPPED)):
        variation = float(np.abs(masses[1:] - masses[:-1]).sum() + masses[0] + masses[-1])
        if (sine := variation * 0.71) < 0.86:  # just above 1/√2, and just below sin(π/3)
            return math.asin(sine) / math.pi / reach
    return 0.5


def _transform(
    summand: Summand, frequencies: NDArray[np.int64], size: int, precision: Precision
) -> tuple[Complexes, float]:
    """One variable's coefficients, and the most that rounding moves each of them."""
    first, masses, _ = summand
    unit, side = 2 * float(np.finfo(precision).eps), math.isqrt(len(masses)) + 1
    if 8 * side * len(frequencies) > size:
        folded = np.bincount((np.arange(len(masses)) + first % size) % size, masses, size)
        # Each of the log2(size) stages rounds partial sums whose moduli add up to at most 1.
        return rfft(folded.astype(precision, copy=False))[frequencies], unit * (math.log2(size) + 2)
    # A few are cheaper to sum directly. In a square, the masses need only 2 x side waves for each.
    square = np.zeros(side * side, precision)
    square[: len(masses)] = masses
    offsets = np.arange(side)
    offsets = np.concatenate([offsets, offsets * side + first % size])
    waves = np.exp(offsets[:, None] * frequencies % size * -turn(size, precision))
    rows = (square.reshape(side, side) @ waves[:side].view(precision)).view(waves.dtype)
    return (rows * waves[side:]).sum(axis=0), unit * (side + 12)


def _power(base: Complexes, count: int) -> Complexes:
    """By squaring: `**` takes complex logarithms, which cost many times more."""
    power = base.copy()
    for bit in f"{count:b}"[1:]:
        power *= power
        if bit == "1":
            power *= base
    return power

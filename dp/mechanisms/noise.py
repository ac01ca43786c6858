"""The Gaussian mechanism."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushfed.dp.mechanisms.randomness import SecureRandom

# Rounding then moves a value by at most 2^-17 of the noise's deviation: a negligible error.
_GRID_BITS = 16
# float32 moves a value by at most 2^-24 of itself: up to this many deviations, by 1/64 of one.
_SINGLE_DEVIATIONS = 2.0**18


@dataclass(frozen=True)
class Noised:
    """A released total, with the standard deviation of the noise in each of its values."""

    total: NDArray[np.float64]
    deviation: float


def add_noise(total: ArrayLike, deviation: float, random: SecureRandom) -> Noised:
    """Add N(0, deviation²) to every value in float64, and round to a public grid.

    The grid is a power of two at least 2^16 times finer than the noise. It removes the low bits,
    whose pattern betrays the exact total (Mironov, CCS 2012; Jin et al., IEEE S&P 2022).
    """
    if not 0 < deviation < math.inf:
        raise ValueError(f"the noise's deviation must be positive and finite, not {deviation}")
    step = math.ldexp(1.0, math.frexp(deviation)[1] - 1 - _GRID_BITS)
    noised = random.generator.standard_normal(np.shape(total))
    noised *= deviation
    noised += np.asarray(total)
    noised /= step
    np.rint(noised, out=noised)
    noised *= step
    noised += 0.0  # the sign of a zero would tell which side it was rounded from
    return Noised(noised, deviation)


def narrowest_type(units: int, bound: float, deviation: float) -> np.dtype[Any]:
    """The type in which to send a noised total of at most that many units. All three are public.

    Rounding comes after the noise, so it costs no privacy. It adds under 10^-4 to the variance.
    """
    in_range = 2.0**-20 < deviation < 2.0**20  # so that no square overflows or is subnormal
    fits = in_range and units * bound < _SINGLE_DEVIATIONS * deviation
    return np.dtype(np.float32 if fits else np.float64)


def average(releases: Sequence[Noised]) -> Noised:
    """The mean of independent releases of one total."""
    deviation = math.hypot(*(release.deviation for release in releases)) / len(releases)
    return Noised(np.mean([release.total for release in releases], axis=0), deviation)

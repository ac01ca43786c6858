"""The Fourier coefficients of a sum of many independent variables, with bounds on their error.

A long sum spreads over many values but is smooth, so only a few dozen coefficients count.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.accounting.pld.transform import Frequencies, Reals, near_one, transform
from hushfed.dp.accounting.pld.waves import Complexes, Precision, waves

# A Fourier coefficient below exp(-60), or 1e-26, is dropped and counted as round-off. That is far
# below the rounding of even extended precision.
LOG_DROPPED = -60


class Arithmetic(NamedTuple):
    """How to compute. With `by_parts`, round-off does not grow with the number of summands."""

    precision: Precision
    by_parts: bool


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
    frequencies: Frequencies
    coefficients: Complexes
    errors: NDArray[np.float64]


def convolve(summands: Sequence[Summand], size: int, arithmetic: Arithmetic) -> Spectrum:
    """The distribution of the sum of all the summands, modulo `size`."""
    precision, by_parts = arithmetic
    highest = min(_highest_frequency(summand) for summand in summands)
    kept = np.arange(int(highest * size) + 1)
    product = np.ones(len(kept), np.result_type(precision, np.complex64))
    log_bound, relative_error = np.zeros(len(kept)), np.zeros(len(kept))
    # The most repeated first, as it drops the most frequencies.
    for summand in sorted(summands, key=lambda summand: -summand.count):
        factor, round_off = transform(summand.first, summand.masses, kept, size, precision)
        if by_parts:  # which scales the masses to a sum of just 1
            round_off = 2 * round_off + abs(float(summand.masses.sum(dtype=precision) - 1))
        bound = np.abs(factor.astype(np.complex128, copy=False)) + round_off
        log_bound += summand.count * np.log(bound)
        keep = (log_bound > LOG_DROPPED).nonzero()[0]
        kept, log_bound = kept[keep], log_bound[keep]
        power, errors = _power(factor[keep], summand.count), np.full(len(kept), round_off)
        if by_parts:
            _sharpen(power, errors, summand, kept, size)
        product = product[keep] * power
        relative_error = relative_error[keep] + summand.count * errors / bound[keep]
    return Spectrum(size, kept, product, np.exp(log_bound) * relative_error)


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


def _sharpen(
    powers: Complexes, errors: Reals, summand: Summand, frequencies: Frequencies, size: int
) -> None:
    """Replaces each power, and the error of its base, that `near_one` gives more exactly."""
    (first, masses, count), precision = summand, powers.real.dtype.type
    centre, offsets, finer = near_one(masses, frequencies, size, precision)
    distances = np.abs(offsets)
    finer += 16 * np.finfo(precision).eps * (distances + 1 / count)  # the steps below
    better = (distances < 0.5) & (2 * finer < errors)
    x, y = offsets[better].real, offsets[better].imag
    logs = np.log1p(x * (2 + x) + y * y) / 2 + 1j * np.arctan2(
        y, 1 + x
    )  # NumPy's log1p rounds 1 + x
    moved = waves(frequencies[better] * (-(first + centre) * count % size), size, precision)
    powers[better], errors[better] = np.exp(count * logs) * moved, finer[better]


def _power(base: Complexes, count: int) -> Complexes:
    """By squaring: `**` takes complex logarithms, which cost many times more."""
    power = base.copy()
    for bit in f"{count:b}"[1:]:
        power *= power
        if bit == "1":
            power *= base
    return power

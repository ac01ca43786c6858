"""The Fourier coefficients of one discrete variable, with bounds on their rounding."""

import math
from typing import NamedTuple

import numpy as np
from numpy.fft import rfft
from numpy.typing import NDArray

from hushfed.dp.accounting.pld.waves import Complexes, Precision, turn, waves

Reals = NDArray[np.floating]
Frequencies = NDArray[np.int64]


class NearOne(NamedTuple):
    """The coefficients of a variable less `centre`. Each is 1 + its offset, within its error."""

    centre: int
    offsets: Complexes
    errors: Reals


def transform(
    first: int, masses: Reals, frequencies: Frequencies, size: int, precision: Precision
) -> tuple[Complexes, float]:
    """The coefficients of masses at `first` and on, and the most error if the masses sum to 1."""
    unit, side = 2 * float(np.finfo(precision).eps), math.isqrt(len(masses)) + 1
    first %= size
    if 3 * side * len(frequencies) > size:
        laps = _in_rows(masses, first, size, precision)
        # Each of the log2(size) stages rounds partial sums whose moduli add up to at most 1.
        return rfft(laps.sum(axis=0))[frequencies], unit * (math.log2(size) + 2 + len(laps) / 4)
    # A few are cheaper to sum directly. In a square, the masses need only 2 x side waves for each.
    square = _in_rows(masses, 0, side, precision)
    places = np.concatenate([np.arange(side), first + side * np.arange(len(square))])
    roots = waves(places[:, None] * -frequencies, size, precision)
    rows = (square @ roots[:side].view(precision)).view(roots.dtype)
    return (rows * roots[side:]).sum(axis=0), unit * (side + 12)


def near_one(
    masses: NDArray[np.float64], frequencies: Frequencies, size: int, precision: Precision
) -> NearOne:
    """Coefficients whose error shrinks with their distance from 1, so a high power keeps it small.

    Summing by parts twice, E z^J = 1 + (z − 1) E J + (z − 1)² Σ D(m) z^m. Here D(m) is the mean
    of max(J − m − 1, 0) for m ≥ 0, and of max(m + 1 − J, 0) below. The masses are scaled to sum
    to 1, and J is counted from the whole number nearest to its mean.
    """
    held = masses.nonzero()[0]
    centre = round(float((held * masses[held]).sum()))
    # The mean's terms cancel, so add them exactly: in two halves, no product is rounded.
    head = masses[held].astype(np.float32).astype(np.float64)
    terms = np.array([head, masses[held] - head]) * (held - centre)
    wide = masses.astype(precision)
    total = wide.sum()
    mean = math.fsum(terms.ravel().data) / total

    below, above = wide[:centre].cumsum().cumsum(), wide[centre + 2 :][::-1].cumsum().cumsum()
    excess = np.concatenate([below, above[::-1], [0]]) / total
    bend, round_off = transform(-centre, excess, frequencies, size, precision)
    # A running sum's rounding reaches each D(m) that is nearer to the centre.
    roundings = np.abs(np.arange(len(excess)) - centre) + 40
    bend_error = (excess * (round_off + np.finfo(precision).eps * roundings)).sum()
    mean_error = abs(mean) * (40 * np.finfo(precision).eps + np.finfo(np.float64).eps)

    shift = np.expm1(frequencies * -turn(size, precision))
    distance = np.abs(shift)
    errors = distance * (mean_error + distance * bend_error)
    return NearOne(centre, shift * (mean + shift * bend), errors)


def _in_rows(masses: Reals, skipped: int, width: int, precision: Precision) -> Reals:
    rows = np.zeros(-(-(skipped + len(masses)) // width) * width, precision)
    rows[skipped : skipped + len(masses)] = masses
    return rows.reshape(-1, width)

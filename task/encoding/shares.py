"""From noised histograms to the additive model's axes."""

import math

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.encoding.axes import MAX_CODES, Axis, rounded
from hushfed.task.encoding.knots import Distribution
from hushfed.task.encoding.ranges import ANYWHERE, BUCKET

# In deviations of the noise: what a knot and a category may hold, though they look empty.
_KNOT_DOUBT, _CODE_DOUBT = 0.5, 0.3
# Units in no clear bucket are in faint ones: about 1 / this many for each deviation of their size.
_FAINT_BUCKETS = 12


def number_axis(
    name: str, found: Distribution, usual: tuple[float, float] | None, missing: float, far: float
) -> Axis:
    """`found` leaves out the `missing` values, and the `far` ones outside the `usual` range."""
    masses, deviation = found.at_knots()
    odd = [missing, max(far, _KNOT_DOUBT * deviation) if usual else 0]
    return Axis(
        column=name,
        knots=found.knots,
        usual_range=usual,
        shares=rounded([*masses, *odd]),
        doubt=_doubt(_KNOT_DOUBT * deviation, masses.sum() + sum(odd)),
    )


def category_axis(name: str, counts: Noised, units: float, *, listed: bool) -> Axis | None:
    """The commonest codes come first. `None` if no code stands out from the noise."""
    masses = counts.total.clip(0)
    codes = np.arange(len(masses) - 1)  # of a list, the last is for all else
    if not listed:
        scores = masses / counts.deviation
        codes = np.flatnonzero(scores > BUCKET)
        # Among so many buckets some stand out falsely, so each counts by its chance of being real.
        faint = max(units / counts.deviation - scores[scores > ANYWHERE].sum(), 1) / _FAINT_BUCKETS
        by_chance = np.exp(-(scores**2) / 2) / math.sqrt(2 * math.pi)
        by_chance[:-1] *= len(scores)  # the last is for missing values, which many columns have
        masses = masses * faint / (faint + by_chance)
    if not len(codes := codes[np.argsort(-masses[codes], kind="stable")[:MAX_CODES]]):
        return None
    return Axis(
        column=name,
        codes=tuple(codes.tolist()),
        shares=rounded([*masses[codes], max(units - masses[codes].sum(), 1e-3)]),
        doubt=_doubt(_CODE_DOUBT * counts.deviation, units),
    )


def _doubt(hidden: float, units: float) -> float:
    return min(max(round(hidden / units, 9), 1e-9), 1)

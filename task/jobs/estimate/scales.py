"""How each term is standardised, from its column's noised histogram."""

import math
from typing import NamedTuple

import numpy as np

from hushfed.task.encoding.knots import Distribution
from hushfed.task.encoding.ranges import ANYWHERE
from hushfed.task.jobs.estimate.design import FURTHEST

_NEARLY_ALL = 0.85  # of the rows, at two neighbouring knots
_MARGIN = 2.0  # times the furthest value that was seen


class TermScale(NamedTuple):
    """`jump` is how far a rarer value is from the usual one, or 0 if there are many values.

    `limit` is how many spreads from the centre the scale can be trusted. A `flag` is 0 or 1.
    """

    centre: float
    spread: float
    jump: float = 0
    limit: float = FURTHEST
    flag: bool = False


def level_scale(levels: int) -> TermScale:
    share = 1 / levels
    return TermScale(share, math.sqrt(share * (1 - share)), jump=1, flag=True)


def number_scale(found: Distribution) -> TermScale:
    """Where nearly all rows have one value, the knots close in on it and may lose the rest.

    The jump is then a guess. If it were far too small, one step would give those rows a huge score.
    """
    centre, spread = centre_and_spread(found)
    crowded = is_crowded(found)
    if found.ends == (0, 1):
        spread = 0.5 if crowded else spread
        return TermScale(centre, spread, 1, min(_MARGIN / spread, FURTHEST), flag=True)
    if not crowded:
        return TermScale(centre, spread)
    low, usual, high = found.quantiles(np.array([0.2, 0.5, 0.8]))
    gaps = np.abs(found.quantiles() - usual)
    near = 2 * (high - low)
    rest = gaps[gaps > near]
    seen = float(np.median(rest)) if len(rest) else 0
    largest = float(np.abs(found.ends).max())
    masses, deviation = found.at_knots()
    apart = np.abs(np.subtract(found.knots, usual)) > near
    hidden = masses[apart].max(initial=0) < ANYWHERE * deviation
    codes = 1 if hidden and largest >= 1 else 0  # whole numbers are at least 1 apart
    jump = max(seen, codes, 2 * spread)
    # The survey counts values by their size, which is their gap only if the usual one is zero.
    surveyed = largest * (usual == 0)
    limit = _MARGIN * max(jump, float(gaps.max()), surveyed) / (jump / 2)
    return TermScale(centre, jump / 2, jump, min(limit, FURTHEST))


def is_crowded(found: Distribution) -> bool:
    """Whether nearly all rows are at two neighbouring knots."""
    masses = found.at_knots()[0]
    return bool((masses[:-1] + masses[1:]).max() >= _NEARLY_ALL * masses.sum())


def rest_is_hidden(found: Distribution) -> bool:
    """Whether nearly all rows are at one knot, and too few others stand out to tell where they lie.

    Rows at an end may lie far beyond it, so it takes twice as many. Beside zeros, the survey tells
    where the rest lie, as it counts values by their size.
    """
    masses, deviation = found.at_knots()
    usual = int(masses.argmax())
    if masses[usual] < _NEARLY_ALL * masses.sum() or found.knots[usual] == 0:
        return False
    weights = np.ones(len(masses))
    weights[[0, -1]], weights[usual] = 0.5, 0
    return bool(masses @ weights < ANYWHERE * deviation)


def centre_and_spread(found: Distribution) -> tuple[float, float]:
    """A rare flag's own spread is mostly noise, and a step of one spread would be huge."""
    centre, spread = found.centre_and_spread()
    flag = found.ends == (0, 1) and not 0 < np.median(found.quantiles()) < 1
    return centre, 0.5 if flag else spread

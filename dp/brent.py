"""Brent's method, returning a value on the side of the root that is within the limit.

SciPy's returns either side, knows no integers and is slow to import.
"""

import math
from collections.abc import Callable
from typing import NamedTuple


class Trial(NamedTuple):
    """A value that was tried, and by how much it passes the limit. That may be infinite."""

    at: float
    excess: float

    @property
    def fits(self) -> bool:
        return self.excess <= 0


def find_limit(
    evaluate: Callable[[float], Trial],
    first: Trial,
    second: Trial,
    tol: float,
    *,
    discrete: bool = False,
) -> float:
    """A value that was tried and fits, within `tol` of one that does not.

    Exactly one of `first` and `second` must fit. Follows Brent (1973), chapter 4.
    """
    previous, best, opposite = first, second, first
    step = earlier_step = best.at - previous.at
    while True:
        if abs(opposite.excess) < abs(best.excess):
            previous, best, opposite = best, opposite, best
        gap = opposite.at - best.at
        resolution = max(tol, 1 if discrete else 4 * math.ulp(best.at))
        if abs(gap) <= resolution:
            return best.at if best.fits else opposite.at

        proposal = _interpolate(previous, best, opposite)
        shrinking = max(2 * abs(proposal), resolution / 2) < abs(earlier_step)
        if shrinking and 0 <= proposal / gap < 0.75:
            earlier_step, step = step, proposal
        else:
            earlier_step = step = gap / 2
        length = max(abs(step), resolution / 2)
        if discrete:
            length = min(math.ceil(length), abs(gap) - 1)

        previous, best = best, evaluate(best.at + math.copysign(length, gap))
        if best.fits == opposite.fits:
            opposite = previous
            earlier_step = step = best.at - previous.at


def _interpolate(a: Trial, b: Trial, c: Trial) -> float:
    """The step from `b` to the root, or infinity where the trials do not point to one."""
    if not math.isfinite(a.excess + c.excess) or abs(a.excess) <= abs(b.excess):
        return math.inf
    slope = (a.at - b.at) / (a.excess - b.excess)
    if a.excess == c.excess:
        return -b.excess * slope
    bend = ((c.at - b.at) / (c.excess - b.excess) - slope) / (c.excess - a.excess)
    return -b.excess * (slope - a.excess * bend)

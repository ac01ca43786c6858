"""A public bound on a site's size, from one noised count, and the slots that a sample needs."""

import math
from bisect import bisect_left
from typing import Literal

from scipy.special import rel_entr

from hushfed.dp.cap import RenyiFilter
from hushfed.dp.release import Release
from hushfed.task.validation import Document

COUNT = "count"  # its name in the ledger
# Under a cap of ε = 3, this overstates a site's size by about 200 units.
COUNT_SHARE = 0.004
_MOST_COUNTS = 1 / COUNT_SHARE
_MOST_ATTEMPTS = 2.0**40  # 35 years of one attempt a millisecond


class NoisedSize(Document):
    """The content of `size.json`: a release, and the digest of the data that it counted."""

    format: Literal[1] = 1
    data: str
    count: float
    deviation: float

    def bound(self, cap: RenyiFilter) -> int:
        """Too low only if the noise is z deviations down, which has a chance below exp(−z²/2)."""
        z = math.sqrt(2 * (cap.log_overflow_odds + math.log(2 * _MOST_COUNTS)))
        return max(1, math.ceil(self.count + z * self.deviation))


def count_release(cap: RenyiFilter) -> Release | None:
    """A count that takes `COUNT_SHARE` of the cap. Its divergence is α / 2σ² (Mironov, 2017)."""
    if cap.divergence_allowed <= 0:
        return None
    return Release(COUNT, math.sqrt(cap.order / (2 * COUNT_SHARE * cap.divergence_allowed)), 1.0, 1)


def slots_for(units: int, rate: float, cap: RenyiFilter) -> int:
    """Enough for every sample that the site will ever draw, bar a chance that is part of δ."""
    wanted = cap.log_overflow_odds + math.log(2 * _MOST_ATTEMPTS)

    def out_of_reach(size: int) -> bool:
        """By Chernoff's bound on a binomial's tail (Hoeffding 1963, Theorem 1)."""
        share = size / units
        divergence = rel_entr(share, rate) + rel_entr(1 - share, 1 - rate)
        return bool(share > rate and units * divergence >= wanted)

    return max(1, bisect_left(range(1, units + 1), True, key=out_of_reach))

"""Who adds how much of the noise. The trust modes differ only in that, and in masks."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

Trust = Literal["central", "distributed", "local"]
TRUSTS: tuple[Trust, ...] = get_args(Trust)  # from the most trust in the coordinator to the least


def honest_sites(trust: Trust, sites: int, colluders: int) -> int:
    """m, if all count on each other: each adds 1/m of the variance, and any m make it whole."""
    return max(sites - colluders, 1) if trust == "distributed" else 1


def total_noise(honest: Iterable[int]) -> float:
    """The noise in a total over the planned noise, given each site's m."""
    return math.sqrt(sum(sites / m for m, sites in Counter(honest).items()))


def noise_factor(trust: Trust, sites: int, colluders: int) -> float:
    """`total_noise`, if all the sites count on each other."""
    return (
        1.0 if trust == "central" else total_noise([honest_sites(trust, sites, colluders)] * sites)
    )

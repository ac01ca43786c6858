"""Who adds how much of the noise. The trust modes differ only in that, and in masks."""

import math
from typing import Literal, get_args

Trust = Literal["central", "distributed", "local"]
TRUSTS: tuple[Trust, ...] = get_args(Trust)  # from the most trust in the coordinator to the least


def honest_sites(trust: Trust, sites: int, colluders: int) -> int:
    """m: each site adds a variance of σ²C²/m, so that any m of them make up the whole."""
    return max(sites - colluders, 1) if trust == "distributed" else 1


def noise_factor(trust: Trust, sites: int, colluders: int, *, known: int = 0) -> float:
    """The total's noise over the planned noise, for someone who knows `known` sites' shares."""
    if trust == "central":
        return 1.0
    return math.sqrt(max(sites - known, 1) / honest_sites(trust, sites, colluders))

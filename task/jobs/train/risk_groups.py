"""A model's calibration with two classes, read from the histogram that gave its metrics."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.jobs.train.metrics.estimate import Estimate, count_draws, estimate, ratio
from hushfed.task.model import Floats

_MOST_GROUPS = 10
# A group needs this many rows, and this many deviations of its noise, for a rate worth showing.
_FEWEST_ROWS, _CLEAR = 40, 20


@dataclass(frozen=True)
class RiskGroup:
    """The outcome's rate among rows whose predicted risk is `above` one value, `up_to` another."""

    above: float
    up_to: float
    observed: Estimate


def risk_groups(counts: Noised, ends: Floats) -> tuple[RiskGroup, ...]:
    """`counts` has a row for each class, and a column for each bin between the risks `ends`."""
    cuts = _cuts(counts)
    pooled = np.add.reduceat(counts.total, cuts[:-1], axis=1)
    no, yes = count_draws(pooled, counts.deviation * np.sqrt(np.diff(cuts))).transpose(1, 2, 0)
    return tuple(
        RiskGroup(float(low), float(high), estimate(ratio(yes[n], yes[n] + no[n]), 0, 1))
        for n, (low, high) in enumerate(pairwise(ends[cuts]))
    )


def _cuts(counts: Noised) -> list[int]:
    """Where groups of bins start and end. The last group takes any bins that are left over."""
    rows, cuts = counts.total.sum(axis=0), [0]
    for end in range(1, len(rows) + 1):
        bins = end - cuts[-1]
        enough = max(_FEWEST_ROWS, _CLEAR * counts.deviation * math.sqrt(bins))
        if bins >= len(rows) / _MOST_GROUPS and rows[cuts[-1] : end].sum() >= enough:
            cuts.append(end)
    return [0, *cuts[1:-1], len(rows)]

"""Telling the sums that no honest site could send, from the counts of units in a run.

Adding n vectors, each within the bound, gives one within n bounds. A total is judged after its
noise, against noised counts, so the verdict is no new release.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.jobs.job import Stage
from hushfed.task.model import Vector

MAX_UNITS = 1e10  # no site has more, and no sum this small can overflow the total
_DEVIATIONS = 8  # noise or sampling goes beyond them about once in 10^14 times
_ROUNDING = 1.001
_GROWTH = 1.25  # a site may restart with a somewhat larger table


def is_possible(values: Vector, units: float, bound: float, deviation: float) -> bool:
    """Whether that many units, and noise of that deviation in each value, could give `values`."""
    longest = _ROUNDING * units * bound + deviation * (math.sqrt(len(values)) + _DEVIATIONS)
    with np.errstate(all="ignore"):
        return math.sqrt(values @ values) <= longest


def most_units(count: float, deviation: float) -> float:
    """An upper bound on what a noised count counts."""
    return min(max(float(count) + _DEVIATIONS * deviation, 0.0), MAX_UNITS)


@dataclass(frozen=True)
class Count:
    """A released count of all the units at some `nodes`. `number` is the attempt's in its stage."""

    stage: str
    number: int
    nodes: frozenset[int]
    value: float
    deviation: float

    @property
    def most(self) -> float:
        return _GROWTH * most_units(self.value, self.deviation)


class UnitCounts:
    """`released` goes into the checkpoint. Each site's own count may be exact, and does not."""

    def __init__(self, released: Iterable[Count] = ()) -> None:
        self.released = list(released)
        self._by_site: dict[int, float] = {}

    def keep(self, count: Count, by_site: Mapping[int, float]) -> None:
        self.released.append(count)
        for node, units in by_site.items():
            self._by_site[node] = max(_GROWTH * units, self._by_site.get(node, 0))

    def at_each_site(self, stage: Stage[Any]) -> Mapping[int, float]:
        """The most units that can be in each site's sum, by its own count."""
        return self._by_site if stage.units != "labelled or not" else {}

    def allow(self, release: Noised, bound: float, stage: Stage[Any], nodes: set[int]) -> bool:
        """Whether honest `nodes` could have given this total. With no count of them, they could."""
        known = _covering(self.released, nodes)
        if not known or stage.units == "labelled or not":
            return True
        expected = max(known) * stage.sampling_rate  # then Chernoff's bound on the sample's size
        units = expected + _DEVIATIONS * math.sqrt(expected) + _DEVIATIONS**2
        return is_possible(release.total, units, bound, release.deviation)

    def drop_outlier(self, stage: str) -> tuple[int, Count] | None:
        """Drop a count that the stage's others rule out, and give its place among them.

        The first count has none before it, so this waits until the stage is over.
        """
        counts = [count for count in self.released if count.stage == stage]
        for place, count in enumerate(counts):
            others = _covering((other for other in counts if other is not count), count.nodes)
            if others and count.value - _DEVIATIONS * count.deviation > max(others):
                self.released.remove(count)
                return place, count
        return None


def _covering(counts: Iterable[Count], nodes: Collection[int]) -> list[float]:
    return [count.most for count in counts if count.nodes.issuperset(nodes)]

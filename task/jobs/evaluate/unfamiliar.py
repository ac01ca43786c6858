"""Counting each site's values that the saved model was not fitted to.

A site with other units or spellings gets figures that are right for its predictions, and that say
nothing about the model. Only its columns can show that.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.data.cells import code_count
from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.axes import Axis
from hushfed.task.encoding.survey import histogram_rows
from hushfed.task.jobs.estimate.design import Design
from hushfed.task.jobs.evaluate.saved import SavedModel, scored_run
from hushfed.task.model import Floats
from hushfed.task.study import Study

COLUMNS = "columns"
MANY = 0.25  # of a site's rows
_COMMON = 0.1  # of training's rows: a kind of value that has this share is familiar
_TAIL = 0.005  # of training's numbers, at each end
_SPREADS = 3.0
_STANDS_OUT = 3.5  # deviations of the noise


@dataclass(frozen=True)
class _Range:
    """A number's familiar values. `position` is in `Records.numbers`."""

    position: int
    low: float
    high: float
    may_be_missing: bool

    def lacks(self, records: Records) -> NDArray[np.bool_]:
        values = records.numbers[:, self.position]
        missing = np.isnan(values) & (not self.may_be_missing)
        return (values < self.low) | (values > self.high) | missing


@dataclass(frozen=True)
class _Codes:
    """A category's. `position` is in `Records.codes`."""

    position: int
    unknown: NDArray[np.bool_]  # by code

    def lacks(self, records: Records) -> NDArray[np.bool_]:
        return self.unknown[records.codes[:, self.position]]


class Unfamiliar(Statistic):
    """A row adds 1 to a count, and a vector of length 1 over its unfamiliar columns, if it has any.

    So the noise does not grow with the columns, and a column's sum is at most its count.
    """

    bound = math.sqrt(2)

    def __init__(self, study: Study, saved: SavedModel) -> None:
        self._familiar = _familiar(study, saved)
        self.size = 1 + len(self._familiar)

    def batch_rows(self, like: Records) -> int:
        return histogram_rows(like)

    def total(self, sample: Records) -> Floats:
        odd = np.array([known.lacks(sample) for known in self._familiar.values()], np.float64)
        odd = odd.reshape(self.size - 1, len(sample))
        lengths = np.sqrt(np.maximum(odd.sum(axis=0), 1))
        return np.append(sample.weights.sum(), odd @ (sample.weights / lengths))

    def columns(self, released: Noised) -> tuple[str, ...]:
        """Those that are clearly unfamiliar in `MANY` of the rows."""
        excess = released.total[1:] - MANY * released.total[0]
        noise = math.hypot(released.deviation, MANY * released.deviation, 1)
        found = zip(self._familiar, excess, strict=True)
        return tuple(name for name, more in found if more > _STANDS_OUT * noise)


def _familiar(study: Study, saved: SavedModel) -> dict[str, _Range | _Codes]:
    """For the columns that the model uses, from what it has stored of them."""
    numbers = {name: n for n, name in enumerate(study.numbers)}
    categories = {name: n for n, name in enumerate(study.categories)}
    found: dict[str, _Range | _Codes] = {}

    def around(name: str, centre: float, reach: float, may_be_missing: bool = False) -> None:
        found[name] = _Range(numbers[name], centre - reach, centre + reach, may_be_missing)

    def among(name: str, codes: Collection[int]) -> None:
        every = np.arange(code_count(study.columns[name]))
        found[name] = _Codes(categories[name], ~np.isin(every, list(codes)))

    for name, scale in saved.encoding.numbers.items():
        around(name, scale.centre, min(scale.clamp, _SPREADS) * scale.spread, scale.flag_missing)
    for name, codes in saved.encoding.categories.items():
        among(name, codes)
    for axis in saved.encoding.axes:
        if axis.column in found:  # a coarser copy, for a pair
            continue
        if axis.knots and axis.shares[-1] < _COMMON:
            found[axis.column] = _Range(
                numbers[axis.column], *_ends(axis), axis.shares[-2] >= _COMMON
            )
        elif axis.shares[-1] < _COMMON:
            among(axis.column, axis.codes)
    if scaling := saved.scaling:
        inputs = list(study.columns)[: scored_run(study).inputs]
        terms = zip(Design(study).terms, scaling.centres, scaling.spreads, strict=False)
        for term, centre, spread in terms:
            if term.level is None:
                around(term.column, centre, _SPREADS * spread)
            elif term.level == 1 and term.column in inputs:
                among(term.column, range(len(study.columns[term.column].categories or ())))
    return found


def _ends(axis: Axis) -> tuple[float, float]:
    """A row is split between two knots, so one more at each end holds all but the tails."""
    knots, below = np.array(axis.knots), np.cumsum(axis.shares[:-2])
    places = below.searchsorted(np.array([_TAIL, 1 - _TAIL]) * below[-1]) + np.array([-1, 1])
    low, high = knots.take(places, mode="clip")
    margin = 0.05 * (high - low)  # as a common value may lie just beyond the outer knot
    return float(low - margin), float(high + margin)

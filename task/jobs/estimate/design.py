"""A regression's terms, and the rows of its design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.records import Records
from hushfed.task.model import Floats
from hushfed.task.study import Study

INTERCEPT = "intercept"
MAX_TERMS = 200
FURTHEST = 1e6  # spreads from the centre


@dataclass(frozen=True)
class Regressor:
    """A number, or one category's level against the first. `position` is in `Records`."""

    name: str
    column: str
    position: int
    level: int | None = None


class Design:
    def __init__(self, study: Study) -> None:
        follow_up = study.column_named(study.time or study.exposure)
        self.terms = [Regressor(c, c, n) for n, c in enumerate(study.numbers) if c != follow_up]
        self._numbers = [term.position for term in self.terms]
        ranges = [study.columns[term.column].range or (-np.inf, np.inf) for term in self.terms]
        self._lowest, self._highest = np.reshape(ranges, (-1, 2)).T
        self._levels = [len(column.categories or ()) for column in study.categories.values()]
        for position, (name, column) in enumerate(study.categories.items()):
            for level, text in enumerate((column.categories or ())[1:], 1):
                self.terms.append(Regressor(f"{name}={text}", name, position, level))
        self.follow_up = list(study.numbers).index(follow_up) if follow_up else None

    def standardised(
        self, records: Records, centres: Sequence[float], spreads: Sequence[float]
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """A 1 and then each term, with 0 where it is missing; and which rows miss nothing."""
        values, count = np.empty((len(records), len(self.terms))), len(self._numbers)
        values[:, :count] = records.numbers[:, self._numbers].clip(self._lowest, self._highest)
        codes = records.codes[:, [term.position for term in self.terms[count:]]]
        unlisted = codes >= [self._levels[term.position] for term in self.terms[count:]]
        values[:, count:] = np.where(
            unlisted, np.nan, codes == [t.level for t in self.terms[count:]]
        )
        complete = np.asarray(
            ~np.isnan(values).any(axis=1) & (records.codes < self._levels).all(axis=1)
        )
        return np.column_stack(
            [np.ones(len(records)), tame((values - centres) / spreads)]
        ), complete


def tame(values: Floats, furthest: float = FURTHEST) -> Floats:
    """Without NaN, huge values, or tiny ones, whose products would slow down that row alone."""
    return np.asarray((np.fmax(values, 0) + np.fmin(values, 0)).clip(-furthest, furthest) + 1 - 1)

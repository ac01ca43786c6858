"""The cap on one unit's rows, and how many rows it may leave out.

The survey gives a cap that suits most units. A few with far more rows hide in its noise, and they
are often unlike the rest. So a stage of its own counts them, in a few wide cells.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.data.records import Records
from hushfed.task.data.steady import edges_below
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.survey import count_cells, histogram_rows
from hushfed.task.jobs.job import Query
from hushfed.task.model import Floats

ROWS = "rows"
_MOST_ROWS = 10**6  # as for `Query.rows_per_unit`
_OCTAVES = 2.0 ** np.arange(8)
_STANDS_OUT, _GOES_ON = 3.0, 1.5  # deviations of the noise: anywhere, and next to a cell that does
_CELLS = 10  # about how many cells the figures' rows are spread over


class RowsQuery(Query):
    """Count the units that have more rows than `above`."""

    above: Annotated[int, Field(ge=1, le=_MOST_ROWS)] = 1


class UnitsWithMoreRows(Statistic):
    """A unit adds 1 to at most one cell. Each ends at twice its start, and the last is open."""

    size, bound = len(_OCTAVES), 1.0

    def __init__(self, query: RowsQuery) -> None:
        self._starts = query.above * _OCTAVES

    def batch_rows(self, like: Records) -> int:
        return histogram_rows(like)

    def total(self, sample: Records) -> Floats:
        rows = np.ones(len(sample)) if sample.unit_rows is None else sample.unit_rows.astype(float)
        return count_cells(edges_below(self._starts, rows)[:, None], self.size + 1, sample)[1:]


@dataclass(frozen=True)
class RowCap:
    """No unit counts for more than `rows` rows. That takes about `lost` rows from an attempt."""

    rows: int = 1
    lost: float = 0.0

    @property
    def deviation(self) -> float:
        """The noise in each cell of a sum whose 95% interval is as wide as the cap's worst bias.

        The lost rows would add a vector no longer than `lost`, whatever they are like. A figure
        reads at least four cells alike, which doubles its noise and not that bias.
        """
        return self.lost / (2 * 1.96)


def choose_cap(query: RowsQuery, counts: Noised, rows: float, noise: float) -> RowCap:
    """The cap that gives the narrowest intervals: a higher one loses less, and adds more noise.

    `rows` is about how many there are in all, and `noise` is that in a cell of the figures' sum.
    """
    starts, units = query.above * _OCTAVES, np.maximum(counts.total, 0)
    seen = 1 + max(np.flatnonzero(units > _STANDS_OUT * counts.deviation), default=-1)
    while seen < len(units) and units[seen] > _GOES_ON * counts.deviation:
        seen += 1
    # The next cell may hide some. Further out, noise would seem to be most of the rows.
    units[seen + 1 :] = 0
    middles = (3 * starts + 1) / 2
    caps = [
        RowCap(int(cap), float(np.maximum(middles / cap - 1, 0) @ units))
        for cap in np.minimum(starts, _MOST_ROWS)
    ]

    def error_in_rows(cap: RowCap) -> float:
        return cap.rows * math.hypot(noise, math.sqrt(rows / cap.rows / _CELLS), cap.deviation)

    return min(caps, key=error_in_rows)

"""The second release: a linear histogram of each number, inside the range that the survey found."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.survey import count_cells, histogram_rows, number_columns

MAX_POINTS = 65  # 64 steps, far finer than a centre and a spread need


class Scales(Statistic):
    """Each number counts at its nearest point, or in an overflow cell at either end."""

    def __init__(self, ranges: Mapping[int, tuple[float, float]], points: int) -> None:
        self._positions = list(ranges)
        self._lows, highs = np.array(list(ranges.values())).reshape(-1, 2).T
        self._steps = (highs - self._lows) / (points - 1)
        self._width = points + 2
        self.size = len(self._positions) * self._width
        self.bound = math.sqrt(len(self._positions))

    def batch_rows(self, like: Records) -> int:
        return histogram_rows(like)

    def total(self, sample: Records) -> NDArray[np.float64]:
        with np.errstate(over="ignore"):
            cells = np.rint((number_columns(sample, self._positions) - self._lows) / self._steps)
        # Missing values go to one more cell, which is then cut off.
        cells = np.fmin(np.clip(cells + 1, 0, self._width - 1, out=cells), self._width, out=cells)
        return (
            count_cells(cells, self._width + 1, sample).reshape(-1, self._width + 1)[:, :-1].ravel()
        )

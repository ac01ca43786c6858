"""The second release: a linear histogram of each number, inside the range that the survey found."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hushfed.task.data.records import Records
from hushfed.task.encoding.survey import count_cells, number_columns
from hushfed.task.study.keys import Range
from hushfed.task.validation import Document

MAX_POINTS = 65


class Rulers(Document):
    """For some positions in `Records.numbers`, `points` evenly spaced values across a range."""

    ranges: dict[int, Range]
    points: Annotated[int, Field(ge=2, le=MAX_POINTS)]


class Scales:
    """Each number counts at its nearest point, or in an overflow cell at either end."""

    def __init__(self, rulers: Rulers) -> None:
        self._positions = list(rulers.ranges)
        self._lows, highs = np.array(list(rulers.ranges.values())).reshape(-1, 2).T
        self._steps = (highs - self._lows) / (rulers.points - 1)
        self._width = rulers.points + 2
        self.size = len(self._positions) * self._width
        self.bound = math.sqrt(len(self._positions))

    def total(self, sample: Records) -> NDArray[np.float64]:
        with np.errstate(over="ignore"):
            cells = np.rint((number_columns(sample, self._positions) - self._lows) / self._steps)
        # Missing values go to one more cell, which is then cut off.
        cells = np.fmin(np.clip(cells + 1, 0, self._width - 1, out=cells), self._width, out=cells)
        return count_cells(cells, self._width + 1).reshape(-1, self._width + 1)[:, :-1].ravel()

"""The second release: histograms of each number at its knots, and of each declared category."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.knots import KnotGrid
from hushfed.task.encoding.survey import count_cells, histogram_rows, number_columns
from hushfed.task.model import Floats


class Scales(Statistic):
    """`knots` are by position in `Records.numbers`. Outside its `usual` range, one is missing.

    `listed` gives how many codes there are, by position in `Records.codes`.
    """

    def __init__(
        self,
        knots: Mapping[int, Sequence[float]],
        usual: Mapping[int, tuple[float, float]],
        listed: Mapping[int, int],
    ) -> None:
        self._numbers, self._grid, self._listed = list(knots), KnotGrid([*knots.values()]), listed
        self._usual = np.array([usual.get(n, (-np.inf, np.inf)) for n in knots]).reshape(-1, 2).T
        self.size = sum(len(column) + 1 for column in knots.values()) + sum(listed.values())
        self.bound = math.sqrt(len(knots) + len(listed))

    def batch_rows(self, like: Records) -> int:
        return histogram_rows(like) // 16

    def total(self, sample: Records) -> Floats:
        histograms = [
            count_cells(sample.codes[:, [n]], size, sample) for n, size in self._listed.items()
        ]
        if self._numbers:
            values = number_columns(sample, self._numbers)
            values = np.where((values < self._usual[0]) | (values > self._usual[1]), np.nan, values)
            histograms.insert(0, self._grid.histograms(values, sample.weights))
        return np.concatenate(histograms)

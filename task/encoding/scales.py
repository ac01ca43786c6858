"""The second release: histograms of each number at its knots, and of each declared category."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.knots import KnotGrid
from hushfed.task.encoding.survey import count_cells, histogram_rows, number_rows
from hushfed.task.model import Floats


class Scales(Statistic):
    """`knots` are by position in `Records.numbers`. A number with a `usual` range has one more
    cell, after all numbers' histograms, for values outside it.

    `listed` gives how many codes there are, by position in `Records.codes`.
    """

    def __init__(
        self,
        knots: Mapping[int, Sequence[float]],
        usual: Mapping[int, tuple[float, float]],
        listed: Mapping[int, int],
    ) -> None:
        self._numbers, self._grid, self._listed = list(knots), KnotGrid([*knots.values()]), listed
        self._usual = np.array([usual.get(n, (-np.inf, np.inf)) for n in knots]).reshape(-1, 2)
        self._missing_cells = np.cumsum([len(own) + 1 for own in knots.values()], dtype=np.intp) - 1
        self._watched = np.isin(self._numbers, list(usual))
        cells = sum(len(own) + 1 for own in knots.values()) + int(self._watched.sum())
        self.size = cells + sum(listed.values())
        self.bound = math.sqrt(len(knots) + len(listed))

    def batch_rows(self, like: Records) -> int:
        return histogram_rows(like) // 16

    def total(self, sample: Records) -> Floats:
        histograms = [
            count_cells(sample.codes[:, [n]], size, sample) for n, size in self._listed.items()
        ]
        if self._numbers:
            values = number_rows(sample, self._numbers)
            far = (values < self._usual[:, :1]) | (values > self._usual[:, 1:])
            numbers = self._grid.histograms(np.where(far, np.nan, values), sample.weights)
            far_counts = far @ sample.weights
            numbers[self._missing_cells] -= far_counts
            histograms[:0] = numbers, far_counts[self._watched]
        return np.concatenate(histograms)

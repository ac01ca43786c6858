"""The second release: a histogram of each number, at knots inside its rough or declared range."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.knots import knot_histogram
from hushfed.task.encoding.survey import LABEL, histogram_rows


class Scales(Statistic):
    """`knots` are by position in `Records.numbers`. Outside its `usual` range, one is missing."""

    def __init__(
        self, knots: Mapping[int, Sequence[float]], usual: Mapping[int, tuple[float, float]]
    ) -> None:
        self._knots, self._usual = knots, usual
        self.size = sum(len(column) + 1 for column in knots.values())
        self.bound = math.sqrt(len(knots))

    def batch_rows(self, like: Records) -> int:
        return histogram_rows(like)

    def total(self, sample: Records) -> NDArray[np.float64]:
        weights, histograms = sample.weights, []
        for position, knots in self._knots.items():
            values = sample.labels if position == LABEL else sample.numbers[:, position]
            if position in self._usual:
                low, high = self._usual[position]
                values = np.where((values < low) | (values > high), np.nan, values)
            histograms.append(knot_histogram(values, knots, weights))
        return np.concatenate(histograms)

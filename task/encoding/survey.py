"""The first release: counts of units, classes and rows, and a coarse histogram of each column."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.cells import BUCKETS
from hushfed.task.data.records import Records
from hushfed.task.data.steady import edges_below
from hushfed.task.data.sums import Statistic
from hushfed.task.study import Study

# Numbers fall between signed powers of 4. The middle cell is zero, and the last is missing.
_LOWEST, _HIGHEST = -16, 32
_POWERS = 4.0 ** np.arange(_LOWEST, _HIGHEST + 1)
_ZERO = len(_POWERS)
NUMBER_CELLS = 2 * _ZERO + 2
CELL_LOWS = np.concatenate([-_POWERS[::-1], [0, 0], _POWERS[:-1]])
CELL_HIGHS = -CELL_LOWS[::-1] + 0.0

# A unit's number of rows counts at the first of these that is no smaller.
UNIT_ROWS = np.unique(np.ceil(2 ** np.arange(0, 14, 1 / 3)).astype(np.intp))

LABEL = -1  # stands for a numeric label, among positions in `Records.numbers`


@dataclass(frozen=True)
class Histograms:
    """A survey's total, cut into its parts."""

    count: float
    numbers: NDArray[np.float64]
    categories: NDArray[np.float64]
    classes: NDArray[np.float64]
    unit_rows: NDArray[np.float64]


class Survey(Statistic):
    """Each unit adds 1 to one cell of each histogram, so its norm is √(histograms)."""

    starts_with_count = True

    def __init__(self, study: Study) -> None:
        self.numbers = [i for i, c in enumerate(study.numbers.values()) if not c.range]
        if study.regression and not study.label_range:
            self.numbers.append(LABEL)
        self.categories = [i for i, c in enumerate(study.categories.values()) if not c.categories]
        self._classes, self._unit_rows = len(study.classes or ()), len(UNIT_ROWS) * bool(study.unit)
        self.learns_columns = bool(self.numbers or self.categories or study.unit)
        histograms = (
            len(self.numbers) + len(self.categories) + bool(self._classes) + bool(study.unit)
        )
        self.bound = math.sqrt(1 + histograms)
        sizes = (
            1,
            len(self.numbers) * NUMBER_CELLS,
            len(self.categories) * (BUCKETS + 1),
            self._classes,
        )
        self._cuts = np.cumsum(sizes)
        self.size = sum(sizes) + self._unit_rows

    def batch_rows(self, like: Records) -> int:
        return histogram_rows(like)

    def total(self, sample: Records) -> NDArray[np.float64]:
        values = number_rows(sample, self.numbers).T
        # ⌈log₄⌉, exactly, from the float's own exponent: a search of the powers is far slower.
        fraction, exponent = np.frexp(np.fmax(np.minimum(np.abs(values), _POWERS[-1]), _POWERS[0]))
        steps = (exponent + (fraction > 0.5)) // 2 - _LOWEST + 1
        cells = np.where(np.isnan(values), NUMBER_CELLS - 1, _ZERO + np.sign(values) * steps)
        parts = [
            np.array([sample.weights.sum()]),
            count_cells(cells, NUMBER_CELLS, sample),
            count_cells(sample.codes[:, self.categories], BUCKETS + 1, sample),
        ]
        if self._classes:
            parts.append(count_cells(sample.labels[:, None], self._classes, sample))
        if self._unit_rows and sample.unit_rows is not None:
            cells = edges_below(UNIT_ROWS[:-1].astype(float), sample.unit_rows.astype(float))
            parts.append(count_cells(cells[:, None], self._unit_rows, sample))
        return np.concatenate(parts, dtype=np.float64)

    def split(self, total: NDArray[np.float64]) -> Histograms:
        count, numbers, categories, classes, unit_rows = np.split(total, self._cuts)
        return Histograms(
            float(count[0]),
            numbers.reshape(-1, NUMBER_CELLS),
            categories.reshape(-1, BUCKETS + 1),
            classes,
            unit_rows,
        )


def number_rows(records: Records, positions: list[int]) -> NDArray[np.float64]:
    """A row for each of these numbers: NumPy is slow along a short last axis."""
    return np.asarray(np.vstack([records.numbers.T, records.labels]).take(positions, 0))


def histogram_rows(like: Records) -> int:
    """A batch of about a million cells."""
    return 2**20 // int(1 + like.numbers.shape[1] + like.codes.shape[1])


def count_cells(cells: NDArray[np.number], width: int, sample: Records) -> NDArray[np.float64]:
    """A histogram of `width` cells for each column of `cells`, end to end, without any padding."""
    size = width * cells.shape[1]
    flat = cells.astype(np.intp)
    flat += np.arange(0, size, width)
    if sample.present is not None:
        flat = np.where(sample.present[:, None], flat, size)
    return np.bincount(flat.ravel("K"), minlength=size + 1)[:size].astype(np.float64)

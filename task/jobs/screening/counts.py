"""Screening at a site: a count of units, and a histogram of each column that the query names."""

import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hushfed.task.data.cells import BUCKETS, code_count, label_column
from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.survey import histogram_rows
from hushfed.task.jobs.job import Query
from hushfed.task.study import Column, Study
from hushfed.task.study.keys import MAX_COLUMNS

# Every histogram starts with these cells. The rest are its detail: the query's codes of a
# category, or the sizes of a number. `OTHER` has the good values that are in no such cell.
MISSING, UNRECOGNISED, OUT_OF_RANGE, OTHER, DETAIL = range(5)
# Sizes are powers of 2, counted round a circle, so that no range need be known. Units up to
# 100,000 times apart stay apart on it.
OCTAVES = 24
MAX_CODES = 12  # six sites that each code a yes or no in their own way

Codes = Annotated[tuple[Annotated[int, Field(ge=0, lt=BUCKETS)], ...], Field(max_length=MAX_CODES)]


class ScreeningQuery(Query):
    """Columns by position in `screened_columns`, each with the codes that get their own cells."""

    columns: Annotated[dict[int, Codes], Field(min_length=1, max_length=MAX_COLUMNS + 1)]


def screened_columns(study: Study) -> dict[str, Column]:
    """In the order of `Records.unrecognised`: the numbers, the categories, then any label."""
    label = {study.label: label_column(study)} if study.label else {}
    return study.numbers | study.categories | label


class CellCounts(Statistic):
    """A row adds 1 to the count and to one cell of each histogram, so its norm is √(1 + those).

    Raises:
        ValueError: If the query names a column or a code that the study does not have.
    """

    starts_with_count = True

    def __init__(self, study: Study, asked: Mapping[int, tuple[int, ...]]) -> None:
        self._columns, self._asked = list(screened_columns(study).values()), asked
        self._numbers, self._label = len(study.numbers), len(study.columns)
        self.cells: dict[int, slice] = {}
        self.size = 1
        for position, codes in asked.items():
            if not 0 <= position < len(self._columns):
                raise ValueError("the query names a column that the study does not have")
            column = self._columns[position]
            known = code_count(column) - 1 if column.kind == "category" else 0
            if len(set(codes)) < len(codes) or not all(0 <= code < known for code in codes):
                raise ValueError("the query repeats a code, or names one that its column lacks")
            width = DETAIL + (OCTAVES if column.kind == "number" else len(codes))
            self.cells[position] = slice(self.size, self.size + width)
            self.size += width
        self.bound = math.sqrt(1 + len(asked))

    def batch_rows(self, like: Records) -> int:
        return histogram_rows(like)

    def total(self, sample: Records) -> NDArray[np.float64]:
        weights, total = sample.weights, np.empty(self.size)
        total[0] = weights.sum()
        unrecognised = sample.unrecognised
        if unrecognised is None:
            unrecognised = np.zeros((len(sample), self._label + 1), bool)
        for position, place in self.cells.items():
            cells = np.where(unrecognised[:, position], UNRECOGNISED, self._cells(sample, position))
            total[place] = np.bincount(cells, weights, place.stop - place.start)
        return total

    def _cells(self, sample: Records, position: int) -> NDArray[np.intp]:
        column, is_label = self._columns[position], position == self._label
        if column.kind != "category":
            return _number_cells(sample.labels if is_label else sample.numbers[:, position], column)
        cell_of_code = np.append(np.full(code_count(column) - 1, OTHER), MISSING)
        codes = np.array(self._asked[position], np.intp)
        cell_of_code[codes] = DETAIL + np.arange(len(codes))
        if is_label:  # `fmin` gives a missing label the last code
            return cell_of_code[np.fmin(sample.labels, len(cell_of_code) - 1).astype(np.intp)]
        return cell_of_code[sample.codes[:, position - self._numbers]]


def _number_cells(values: NDArray[np.float64], column: Column) -> NDArray[np.intp]:
    cells = np.full(len(values), OTHER)
    if column.kind == "number":
        # The float's own exponent, from its bits: arithmetic is slower on tiny values.
        exponents = np.ascontiguousarray(values, np.float64).view(np.int64) >> 52 & 0x7FF
        cells = np.where(exponents == 0, OTHER, DETAIL + exponents % OCTAVES)
    if column.range:
        low, high = column.range
        cells = np.where((values < low) | (values > high), OUT_OF_RANGE, cells)
    return np.where(np.isnan(values), MISSING, cells)

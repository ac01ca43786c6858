"""The additive model's encoding: each column is an axis of cells, and each term a table on axes."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from hushfed.task.data.cells import BUCKETS, code_count
from hushfed.task.data.records import Records
from hushfed.task.encoding.knots import KnotGrid, Knots, knot_histogram
from hushfed.task.errors import InputError
from hushfed.task.study import Study
from hushfed.task.validation import Document

MAX_CODES = BUCKETS
MAX_PAIRS = 200  # the terms that a model may have beyond one for each column
MAX_VALUES = 1 << 24  # in all of a model's tables
_MAX_BASIS_VALUES = 1 << 25  # an axis has a function for each cell, with a value in each cell
_GRAIN = 2.0**12  # adding and taking away this rounds a weight to 2^-40, so none is subnormal

Share = Annotated[float, Field(ge=0, le=1)]
Term = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1, max_length=2)]


class Axis(Document):
    """A column's cells, and about what share of the rows each one has.

    A number has a cell for each knot, one for missing values and one for those outside its
    `usual_range`. A category has a cell for each of its `codes`, and one for all else. `doubt` is
    a share that the noise could hide in any cell.
    """

    column: str
    knots: Knots | None = None
    usual_range: tuple[float, float] | None = None
    codes: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(max_length=MAX_CODES)] = ()
    shares: Annotated[tuple[Share, ...], Field(max_length=MAX_CODES + 1)]
    doubt: Annotated[float, Field(ge=1e-9, le=1)]

    @model_validator(mode="after")
    def _a_share_for_each_cell(self) -> Self:
        cells = len(self.knots) + 2 if self.knots else len(self.codes) + 1
        if len(self.shares) != cells or bool(self.knots) == bool(self.codes):
            raise ValueError("an axis has knots or codes, and a share for each cell")
        return self

    def coarse(self, most: int) -> "Axis":
        """The same column, with at most that many knots or codes."""
        shares = np.array(self.shares)
        if self.knots and len(self.knots) > most:
            fine = np.array(self.knots)
            knots = fine[np.linspace(0, len(fine) - 1, most).round().astype(int)].tolist()
            merged = [*knot_histogram(fine, knots, shares[:-2])[:-1], *shares[-2:]]
            return self.model_copy(update={"knots": tuple(knots), "shares": rounded(merged)})
        if len(self.codes) > most:
            merged = [*shares[:most], shares[most:].sum()]
            return self.model_copy(update={"codes": self.codes[:most], "shares": rounded(merged)})
        return self


def rounded(masses: Any) -> tuple[float, ...]:
    """As shares with few digits, since every round's query holds them."""
    return tuple((np.asarray(masses) / np.sum(masses)).round(6).tolist())


class Lookups:
    """Where each row falls in every term's table, as a sparse matrix of weights.

    The tables lie end to end, each row by row. In each of them a row's weights add up to 1.
    """

    def __init__(self, study: Study, axes: Sequence[Axis], terms: Sequence[Term]) -> None:
        if not terms or any(n >= len(axes) for term in terms for n in term):
            raise ValueError("the encoding has no terms, or lacks an axis that one of them names")
        if len(axes) > 2 * len(study.columns) or len(terms) > len(study.columns) + MAX_PAIRS:
            raise ValueError("the encoding has too many axes or terms for the study's columns")
        self.shapes = [tuple(len(axes[n].shares) for n in term) for term in terms]
        self.starts = np.cumsum([0, *map(math.prod, self.shapes)])
        self.width = int(self.starts[-1])
        basis = sum(cells**2 for shape in self.shapes for cells in shape)
        if self.width * study.scores > MAX_VALUES or basis > _MAX_BASIS_VALUES:
            raise InputError(
                "the additive model's tables would be too large; use fewer columns, categories or "
                'classes, or model = "linear"'
            )
        numbers = [n for n, axis in enumerate(axes) if axis.knots]
        categories = [n for n, axis in enumerate(axes) if not axis.knots]
        self._numbers = positions([axes[n].column for n in numbers], study.numbers)
        self._grid = KnotGrid([axes[n].knots or () for n in numbers])
        usual = [axes[n].usual_range or (-np.inf, np.inf) for n in numbers]
        self._usual = np.array(usual).reshape(-1, 2)
        self._categories = positions([axes[n].column for n in categories], study.categories)
        cells = [_cell_of_code(study, axes[n]) for n in categories]
        self._cells = np.concatenate([np.empty(0, np.int32), *cells])
        self._offsets = np.cumsum([0, *map(len, cells)])[:-1, None]
        self._sizes = np.array([len(axes[n].shares) for n in numbers + categories], np.int32)

        # An axis's places in `_places`: both of a number's knots, or a category's one cell.
        count = len(numbers)
        places = {n: [i, count + i] for i, n in enumerate(numbers)}
        places |= {n: [2 * count + i] for i, n in enumerate(categories)}
        constant = [2 * count + len(categories)]
        entries = [
            (first, second, math.prod(shape[1:]), start)
            for term, shape, start in zip(terms, self.shapes, self.starts, strict=False)
            for first in places[term[0]]
            for second in (places[term[1]] if len(term) == 2 else constant)
        ]
        self._first, self._second, self._stride, self._start = (
            np.array(entries, np.int32).reshape(-1, 4).T.copy()
        )
        self.stored = len(entries)
        self._scattered = np.empty((len(axes), 0), np.int32)

    def of(self, records: Records) -> Any:
        """A SciPy CSR array, with a row for each record and a column for each cell."""
        cells, weights = self._places(records)
        places = cells.take(self._first, 0)
        places *= self._stride[:, None]
        places += cells.take(self._second, 0)
        places += self._start[:, None]
        stored = weights.take(self._first, 0)
        stored *= weights.take(self._second, 0)
        return self._matrix(stored.T, places.T)

    def stacked(self, parts: Iterable[Any], rows: int) -> Any:
        """Several results of `of` as one. SciPy's `vstack` would hold them all twice."""
        stored, places = np.empty((rows, self.stored)), np.empty((rows, self.stored), np.int32)
        end = 0
        for part in parts:
            start, end = end, end + part.shape[0]
            stored[start:end].ravel()[:], places[start:end].ravel()[:] = part.data, part.indices
        return self._matrix(stored, places)

    def _matrix(self, stored: NDArray[np.float64], places: NDArray[np.int32]) -> Any:
        from scipy.sparse import csr_array

        starts = np.arange(len(stored) + 1, dtype=np.int32) * np.int32(self.stored)
        return csr_array((stored.ravel(), places.ravel(), starts), (len(stored), self.width))

    def _places(self, records: Records) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
        """Cells and their weights, at lower knots, upper knots, categories and a constant.

        Each record is a column here, as NumPy is slow along a short last axis.
        """
        values, count = (
            np.ascontiguousarray(records.numbers.T).take(self._numbers, 0),
            len(self._numbers),
        )
        far = (values < self._usual[:, :1]) | (values > self._usual[:, 1:])
        lower, along = self._grid.places(np.where(far, np.nan, values))
        lower += far
        along += _GRAIN
        along -= _GRAIN
        slots = self._cells.take(records.codes.T.take(self._categories, 0) + self._offsets)
        if records.present is not None:
            padding = self._padding(len(records))
            lower = np.where(records.present, lower, padding[:count])
            slots = np.where(records.present, slots, padding[count:])
        constant = np.zeros((1, len(records)), np.int32)
        cells = np.vstack([lower, lower + 1, slots, constant], dtype=np.int32)
        return cells, np.vstack([1 - along, along, np.ones((len(slots) + 1, len(records)))])

    def _padding(self, rows: int) -> NDArray[np.int32]:
        """A cell on each axis. In one cell, padding would stay in the cache and outrun records."""
        if self._scattered.shape[1] < rows:
            ends = self._sizes - (np.arange(len(self._sizes)) < len(self._numbers))
            random = np.random.default_rng(0)
            self._scattered = random.integers(ends[:, None], size=(len(ends), rows), dtype=np.int32)
        return self._scattered[:, :rows]


def positions(used: Sequence[str], declared: dict[str, Any]) -> NDArray[np.intp]:
    position = {name: index for index, name in enumerate(declared)}
    if not set(used) <= position.keys():
        raise ValueError("the encoding names a column that the study does not have")
    return np.array([position[name] for name in used], np.intp)


def check_codes(codes: Sequence[int], count: int) -> None:
    if not all(0 <= code < count for code in codes):
        raise ValueError("the encoding names a category that the study does not have")


def _cell_of_code(study: Study, axis: Axis) -> NDArray[np.int32]:
    cells = np.full(code_count(study.columns[axis.column]), len(axis.codes), np.int32)
    check_codes(axis.codes, len(cells))
    cells[list(axis.codes)] = np.arange(len(axis.codes))
    return cells

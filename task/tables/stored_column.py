"""Columns of text that DuckDB read from a file, each in the form that is quickest to read.

The form depends on the rows. What a cell is read as does not depend on the form.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from hushfed.task.model import Floats
from hushfed.task.tables.columns import Cell, Cells, Texts
from hushfed.task.tables.numerals import Notation, plain_pattern
from hushfed.task.tables.packed import Packed
from hushfed.task.tables.store import Store
from hushfed.task.threads import in_threads

_FEW_ROWS = 2_000  # up to here, a query costs more than parsing every cell in Python
_ROWS_PER_TEXT = 32  # with more rows than this for each text, Python is quicker too
_FEW_SHAPES, _LONG = 1_000, 50_000
_CELLS_AT_ONCE = 1_000_000  # so that a wide table does not take a query for each column
_IN_ANY_NOTATION = plain_pattern(Notation(thousands=""))

Decode = Callable[[Packed], Texts]


def stored_columns(columns: Sequence[Packed]) -> list[Cells]:
    if (rows := len(columns[0])) <= _FEW_ROWS:
        return [cells.texts() for cells in columns]
    # Columns are read one after another. To keep each one's texts would double a table's memory.
    decode, step = lru_cache(maxsize=2)(Packed.texts), max(_CELLS_AT_ONCE // rows, 1)
    groups = [columns[start : start + step] for start in range(0, len(columns), step)]
    with in_threads(partial(_in_forms, decode), groups) as decoded:
        return [cells for group in decoded for cells in group]


def _in_forms(decode: Decode, columns: Sequence[Packed]) -> list[Cells]:
    forms: list[Cells] = []
    shaped = {}
    for position, cells in enumerate(columns):
        texts = cells.few_texts(len(cells) // _ROWS_PER_TEXT)
        forms.append(texts or ManyTexts(cells, decode))
        if not texts and (shapes := _few_shapes(cells)):
            shaped[position] = shapes
    plain = [
        (columns[i], s.where(re.compile(_IN_ANY_NOTATION).fullmatch)) for i, s in shaped.items()
    ]
    for (position, shapes), values in zip(shaped.items(), Store().floats(plain), strict=True):
        forms[position] = FewShapes(columns[position], decode, shapes, values)
    return forms


def _few_shapes(cells: Packed) -> Texts | None:
    # The first rows of a long column rule out free text, before all of it is copied.
    if len(cells) > _LONG and not _few_shapes(cells[: 2 * _FEW_SHAPES]):
        return None
    return cells.shapes().few_texts(_FEW_SHAPES)


class _Undecoded:
    def __init__(self, cells: Packed, decode: Decode) -> None:
        self._cells, self._decode = cells, decode

    def texts(self) -> Texts:
        return self._decode(self._cells)

    def head(self, rows: int) -> list[str]:
        return self._cells[:rows].strings()


class ManyTexts(_Undecoded):
    """Cells such as names or notes, which stay as bytes unless they are asked for."""

    def plain_numbers(self, pattern: str) -> tuple[Floats, Texts]:
        return self.texts().plain_numbers(pattern)

    def find(self, pattern: str, holding: str = "") -> Cell | None:
        possible = not holding or self._cells.holds(holding.encode())
        return self.texts().find(pattern, holding) if possible else None


class FewShapes(_Undecoded):
    """Cells such as measurements, which differ in their digits. A pattern is tried once a shape."""

    def __init__(self, cells: Packed, decode: Decode, shapes: Texts, values: Floats) -> None:
        super().__init__(cells, decode)
        self._shapes, self._values = shapes, values

    def plain_numbers(self, pattern: str) -> tuple[Floats, Texts]:
        others = ~self._shapes.where(re.compile(pattern).fullmatch)
        values = self._values.copy()
        if not others.any():
            return values, Texts.of([])
        values[others] = np.nan
        return values, self.texts() if others.all() else self._cells[others].texts()

    def find(self, pattern: str, holding: str = "") -> Cell | None:
        shape = self._shapes.find(pattern, holding)
        return shape and Cell(shape.row, self._cells[[shape.row - 1]].strings()[0].strip())

"""Columns from rows of text that arrive one by one."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np

from hushfed.task.errors import InputError
from hushfed.task.tables.columns import Cells, Texts
from hushfed.task.tables.keys import normalized
from hushfed.task.tables.limits import check_cells, check_shape

_CELLS_AT_ONCE = 200_000
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "summe", "gesamt", "totaal"})


def columns_of(name: str, rows: Iterator[list[str]], width: int) -> tuple[list[Cells], int]:
    """The first `width` columns, and the number of rows. Each distinct text is held once."""
    known: list[dict[str, int]] = [defaultdict(count().__next__) for _ in range(width)]
    codes, total, last = [array("i") for _ in range(width)], 0, []
    while some := list(islice(rows, _CELLS_AT_ONCE // width)):
        total, last = total + len(some), some[-1]
        check_cells(name, total, width)
        for column, index, cells in zip(codes, known, zip(*some, strict=False), strict=False):
            column.extend(map(index.__getitem__, cells))
    check_shape(name, total, width)
    columns: list[Cells] = [
        Texts(np.array(column, np.int32), list(index))
        for column, index in zip(codes, known, strict=True)
    ]
    refuse_totals(name, last[:width], columns)
    return columns, total


def refuse_totals(name: str, last: Sequence[str], columns: Sequence[Cells]) -> None:
    """A row of totals is no record, and would let each person affect a second row."""
    position, text = next(((i, text) for i, text in enumerate(last) if text.strip()), (0, ""))
    if normalized(text).rstrip(":") in _TOTALS:
        codes = columns[position].texts().codes
        if codes[-1] not in codes[:-1]:  # otherwise it is a category
            raise InputError(f"{name} ends with a row of totals ({text!r}). Remove that row.")

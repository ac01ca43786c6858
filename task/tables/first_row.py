"""Refusing a first row that is no record: a row of units, or a second header.

Like the checks in `ambiguity`, it looks across rows only to refuse, and only for the data's holder.
"""

import math
import re
from collections.abc import Sequence

from hushfed.task.errors import InputError
from hushfed.task.tables.columns import Cells
from hushfed.task.tables.dates import is_date
from hushfed.task.tables.keys import is_blank, normalized, tidy
from hushfed.task.tables.numerals import Notation, read_number

_ROWS = 500  # enough to tell what a column holds
_FEWEST = 10  # cells below the first; fewer show too little
_NEARLY_ALL = 0.8  # leaves room for a third header, and for unreadable cells
_CENSORED = re.compile(r"[<>≤≥~]=? ?[0-9.,]+|[0-9.,]+ ?\+")  # a record's value, such as >90


def check_first_row(table: str, names: Sequence[str], columns: Sequence[Cells]) -> None:
    """Raise if the first row has text above numbers or levels, and nothing that a record has."""
    above_values, above_levels = [], []
    for name, column in zip(names, columns, strict=True):
        cells = column.head(_ROWS)
        if not cells or is_blank(first := normalized(cells[0])):
            continue
        if _is_value(first) or _CENSORED.fullmatch(first):
            return
        below = [text for text in map(normalized, cells[1:]) if not is_blank(text)]
        if first in below:
            return
        if len(below) < _FEWEST:
            continue
        found = f"{tidy(cells[0])!r:.60} under {name!r}"
        if sum(map(_is_value, below)) >= _NEARLY_ALL * len(below):
            above_values.append(f"{found}, above numbers or dates")
        elif len(set(below)) * _FEWEST <= len(below):
            above_levels.append(f"{found}, which no other row near it has")
    # One rare category is too little to go by.
    if above_values or len(above_levels) > 1:
        raise InputError(
            f"{table}, row 1 looks like a row of units or a second header, not a record: it has "
            f"{[*above_values, *above_levels][0]}. Remove it, or the header above it, so that one "
            "row names the columns. If it is a record, move it further down."
        )


def _is_value(text: str) -> bool:
    return not math.isnan(read_number(text, Notation())) or is_date(text)

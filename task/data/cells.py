"""One column of a table, read as a study declares it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.readings import MISSING, key_digests, read_keys, read_numbers
from hushfed.task.study import Column, Study
from hushfed.task.tables import Categories, Table, category_key

BUCKETS = 512  # among a few dozen categories few collide, and each bucket brings its own noise


def code_count(column: Column) -> int:
    """Declared categories in order, or hash buckets; then one code for missing or unlisted."""
    return (len(column.categories) if column.categories else BUCKETS) + 1


def column_numbers(table: Table, name: str, column: Column) -> NDArray[np.float64]:
    """A column of numbers or dates, with NaN too for its codes for missing."""
    return read_column(table, name, column)[0]


def column_categories(table: Table, name: str, column: Column) -> Categories:
    """A column of categories, in which its codes for missing are missing."""
    cells = table.categories(name)
    if not column.missing:
        return cells
    coded = _coded_missing(key_digests([*cells.keys, None]), column)
    return replace(cells, codes=np.where(coded[cells.codes], -1, cells.codes))


def column_digests(
    table: Table, name: str, column: Column
) -> tuple[NDArray[np.uint64], NDArray[np.integer]]:
    """As `read_keys`, with the column's codes for missing as missing."""
    digests, places = read_keys(table, name)
    return np.where(_coded_missing(digests, column), MISSING, digests), places


def unrecognised_cells(table: Table, name: str, column: Column) -> NDArray[np.bool_]:
    """The rows whose cell is not missing, yet is no number, date or listed category."""
    return read_column(table, name, column)[1]


def label_column(study: Study) -> Column:
    """The label, as if it were declared like any other column."""
    if study.classes:
        return Column(kind="category", categories=study.classes)
    return Column(kind="number", range=study.label_range)


def read_column(table: Table, name: str, column: Column) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Each row's number or code, and whether its cell is unrecognised. Cells are parsed once."""
    if column.kind == "category":
        digests, places = column_digests(table, name, column)
        codes = _codes(digests, column.categories)
        unrecognised = (digests != MISSING) & (codes == code_count(column) - 1)
        return codes.take(places), unrecognised.take(places)
    is_date = column.kind == "date"
    values, unreadable = read_numbers(table, name, column.kind)
    for code in column.missing or ():
        if (number := _number(code)) is not None and not is_date:
            values[values == number] = np.nan
    if any(is_date or _number(code) is None for code in column.missing or ()):
        digests, places = read_keys(table, name)
        coded = _coded_missing(digests, column)[places]
        values[coded], unreadable[coded] = np.nan, False
    return values, unreadable


def _coded_missing(digests: NDArray[np.uint64], column: Column) -> NDArray[np.bool_]:
    codes = key_digests(map(category_key, column.missing or ()))
    return np.isin(digests, codes[codes != MISSING])


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def _codes(digests: NDArray[np.uint64], declared: Sequence[str] | None) -> NDArray[np.int16]:
    if not declared:
        return np.where(digests == MISSING, BUCKETS, (digests >> 32) % BUCKETS).astype(np.int16)
    listed = key_digests(map(category_key, declared))
    order = listed.argsort()
    nearest = order.take(listed[order].searchsorted(digests), mode="clip")
    return np.where(listed[nearest] == digests, nearest, len(declared)).astype(np.int16)

"""A table's columns, read as numbers, dates, categories or ids."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hushfed.task.errors import InputError
from hushfed.task.model import Floats
from hushfed.task.tables.ambiguity import check_dates, check_numbers
from hushfed.task.tables.columns import (
    Cell,
    Cells,
    Codes,
    DerivedCells,
    Labelled,
    Numbers,
    Sheet,
    SomeCells,
    Texts,
)
from hushfed.task.tables.dates import DateOrder, read_date
from hushfed.task.tables.first_row import check_first_row
from hushfed.task.tables.header import column_names, missing_column, repeated_column, repeated_names
from hushfed.task.tables.keys import (
    fold,
    identifier_key,
    is_blank,
    normalized,
    spelling,
    text_key,
    tidy,
)
from hushfed.task.tables.mapping import NO_MAPPING, MappedCells, SiteMapping
from hushfed.task.tables.numerals import (
    DecimalMark,
    Notation,
    choose_notation,
    evidence_pattern,
    plain_pattern,
    read_number,
)
from hushfed.task.tables.stored_column import ManyTexts
from hushfed.task.tables.text_file import mistaken_utf8

Kind = Literal["number", "category", "date"]


@dataclass(frozen=True, eq=False)
class Categories:
    """A column read as categories or ids.

    Row i holds `keys[codes[i]]`, or is missing where its code is -1. `spellings` shows each key
    as some row has it, so it is for the data's holder: `Sample.shared_names` is for publishing.
    """

    codes: Codes
    keys: list[str]
    spellings: list[str]


@dataclass(frozen=True)
class Unreadable:
    """Cells that are neither missing nor of their column's kind. Rows count from 1."""

    count: int
    example: str | None = None
    row: int | None = None


class Table:
    """Named columns of equal length. Made by `read_table`.

    Columns that share a name cannot be read. They are in `repeated`, and not in `columns`.
    """

    def __init__(
        self,
        name: str,
        sheet: Sheet,
        decimal: DecimalMark | None,
        date_order: DateOrder | None,
        mapping: SiteMapping = NO_MAPPING,
    ) -> None:
        self.name, self.mapping, self._sheet = name, mapping, sheet
        own = column_names(sheet.titles)
        names = mapping.names(name, own)
        self.repeated = repeated_names(name, names)
        self.columns = tuple(column for column in names if fold(column) not in self.repeated)
        self.decimal, self.encoding, self.slow = decimal, sheet.encoding, sheet.slow
        self._notation = choose_notation(decimal, sheet.separator)
        self._every_column: list[tuple[str, Cells]] = [
            (column, MappedCells(cells, entry, self._notation) if entry.changes_cells else cells)
            for column, cells, entry in zip(names, sheet.columns, map(mapping.of, own), strict=True)
        ]
        self._cells = {
            key: cells
            for column, cells in self._every_column
            if (key := fold(column)) not in self.repeated
        }
        self.date_order = date_order
        self.kept: dict[str, NDArray[Any]] = {}  # readings that a site has done in advance
        self._positions: NDArray[np.intp] | None = None
        self._evidence: dict[str, Cell | None] = {}

    def with_settings(
        self, name: str | None, decimal: DecimalMark | None, date_order: DateOrder | None
    ) -> "Table":
        """The same cells, with each setting that is given replaced."""
        settings = name or self.name, decimal or self.decimal, date_order or self.date_order
        if settings == (self.name, self.decimal, self.date_order):
            return self
        return Table(settings[0], self._sheet, *settings[1:], self.mapping)

    def with_mapping(self, mapping: SiteMapping) -> "Table":
        """The source's own cells under this mapping, in place of any other."""
        if mapping is self.mapping:
            return self
        return Table(self.name, self._sheet, self.decimal, self.date_order, mapping)

    def of_rows(self, rows: NDArray[np.bool_]) -> "Table":
        """These rows alone, to check them."""
        cells: list[Cells] = [SomeCells(column, rows) for column in self._sheet.columns]
        sheet = replace(self._sheet, columns=cells, rows=int(rows.sum()))
        part = Table(self.name, sheet, self.decimal, self.date_order, self.mapping)
        part._positions = rows.nonzero()[0]
        return part

    def each_repeated(self, beside: str | None) -> Iterator["Table"]:
        """For each column that shares its name, a table of it and of the column `beside`."""
        others = {beside: self._column(beside)} if beside else {}
        for column, cells in self._every_column:
            if fold(column) in self.repeated:
                both = {column: cells} | others
                sheet = replace(self._sheet, titles=list(both), columns=list(both.values()))
                yield Table(self.name, sheet, self.decimal, self.date_order)

    def row_number(self, position: int) -> int:
        """What a message calls a row: its place in the source, from 1."""
        return 1 + int(position if self._positions is None else self._positions[position])

    def is_recoded(self, column: str) -> bool:
        """Whether a mapping changes the column's cells, which takes time for each distinct text."""
        return isinstance(self._column(column), MappedCells)

    def require(self, column: str) -> None:
        """Raise `InputError` unless the table has this column."""
        if column in self:
            return
        if spellings := self.repeated.get(fold(column)):
            raise repeated_column(self.name, spellings)
        if (name := self.mapping.name_of(column)) != column:
            raise InputError(
                f"the mapping renames {column!r} of {self.name} to {name!r}, so use that name"
            )
        raise missing_column(self.name, column, self.columns)

    def __len__(self) -> int:
        return self._sheet.rows

    def __contains__(self, column: str) -> bool:
        return fold(column) in self._cells

    def numbers(self, column: str, kind: Literal["number", "date"] = "number") -> Floats:
        """One value a row: NaN if missing, unreadable or infinite. Dates count days from 2000."""
        return self.reading(column, kind)[0]

    def reading(
        self, column: str, kind: Literal["number", "date"]
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """`numbers`, and for each row whether `unreadable` counts it."""
        values, rest, read = self._read(column, kind)
        lost = _lost(values, rest, read)
        if len(rest.codes):
            values[np.isnan(values)] = read[rest.codes]
        if lost.any():  # as every infinite value is
            values[np.isinf(values)] = math.nan
        return values, lost

    def categories(self, column: str) -> Categories:
        """The cells grouped by `category_key`. A code depends on other rows; its key does not."""
        return self._grouped(column, text_key)

    def keys(self, column: str) -> tuple[list[str | None], Codes]:
        """The `category_key` of each distinct text, and which of those texts each row has."""
        texts = self.texts(column)
        return [text_key(text, self._notation) for text in texts.distinct], texts.codes

    def parsed_as_numbers(self, column: str) -> int:
        """How many distinct texts `numbers` has to parse one by one. DuckDB parses plain ones."""
        if isinstance(cells := self._column(column), Texts | ManyTexts):
            return len(cells.texts().distinct)
        if isinstance(cells, Numbers) and cells.read_as_text:
            return len(np.unique(cells.values))
        return len(cells.plain_numbers(plain_pattern(self._notation))[1].distinct)

    def identifiers(self, column: str) -> Categories:
        """The cells grouped by the unit that they name."""
        return self._grouped(column, identifier_key)

    def unreadable(self, column: str, kind: Kind) -> Unreadable:
        """The cells that cannot be read as `kind`. It quotes one, so it must stay at the site."""
        if kind == "category":
            self._column(column)
            return Unreadable(0)
        values, rest, read = self._read(column, kind)
        lost = _lost(values, rest, read)
        if not lost.any():
            return Unreadable(0)
        row = int(lost.argmax())
        text = (
            "inf"
            if np.isinf(values[row])
            else rest.distinct[rest.codes[np.isnan(values[:row]).sum()]]
        )
        return Unreadable(int(lost.sum()), tidy(text), row + 1)

    def texts(self, column: str) -> Texts:
        """The cells as they are written."""
        return self._column(column).texts()

    def has_label(self, column: str) -> NDArray[np.bool_]:
        """For each row, whether its cell is a code with a value label."""
        cells = self._column(column)
        cells = cells.texts() if self.slow and isinstance(cells, DerivedCells) else cells
        return cells.has_label if isinstance(cells, Labelled) else np.zeros(len(self), bool)

    def has_text(self, column: str, pattern: str) -> bool:
        """Whether any text cell matches a pattern that Python and DuckDB read alike."""
        return self._column(column).find(pattern) is not None

    def check(self, column: str, kind: Kind) -> None:
        """Raise if a setting is needed to read the column right. Call it locally, before a run."""
        cells, place = self._column(column), f"{self.name}, column {column!r}"
        if kind == "number":
            check_numbers(place, cells, self._notation, self._shows_decimal_mark)
        elif kind == "date":
            check_dates(place, cells, self.date_order)

    def check_encoding(self) -> None:
        """Raise if UTF-8 text was read as another encoding. Call it locally, before a run."""
        if self._sheet.really_utf8:
            raise mistaken_utf8(self.name, self.encoding)

    def check_first_row(self) -> None:
        """Raise if it is a row of units or a second header. Call it locally, before a run."""
        check_first_row(self.name, self.columns, list(self._cells.values()))

    def _shows_decimal_mark(self, mark: str) -> Cell | None:
        if mark not in self._evidence:
            found = (cells.find(evidence_pattern(mark), mark) for cells in self._sheet.columns)
            self._evidence[mark] = next(filter(None, found), None)
        return self._evidence[mark]

    def _column(self, column: str) -> Cells:
        self.require(column)
        return self._cells[fold(column)]

    def _read(self, column: str, kind: Literal["number", "date"]) -> tuple[Floats, Texts, Floats]:
        """The plain numbers, the texts of the cells that are NaN there, and each text's value."""
        cells = self._column(column)
        if kind == "date":
            values, rest = np.full(len(self), math.nan), cells.texts()
            read = [read_date(normalized(text), self.date_order) for text in rest.distinct]
        else:
            values, rest = cells.plain_numbers(plain_pattern(self._notation))
            read = [read_number(normalized(text), self._notation) for text in rest.distinct]
        return values, rest, np.array(read, np.float64)

    def _grouped(self, column: str, key_of: Callable[[str, Notation], str | None]) -> Categories:
        texts = self._column(column).texts()
        found = [key_of(text, self._notation) for text in texts.distinct]
        spellings: dict[str, str] = {}
        for key, text in zip(found, texts.distinct, strict=True):
            if key is not None:
                shown = spelling(text, key)
                spellings[key] = min(shown, spellings.get(key, shown))
        keys = sorted(spellings)
        index: dict[str | None, int] = {key: code for code, key in enumerate(keys)}
        codes = np.array([index.get(key, -1) for key in found], np.int32)
        return Categories(codes.take(texts.codes), keys, [spellings[key] for key in keys])


def _lost(values: Floats, rest: Texts, read: Floats) -> NDArray[np.bool_]:
    failed = ~np.isfinite(read)
    failed[failed] = [not is_blank(normalized(text)) for text in compress(rest.distinct, failed)]
    lost = np.isinf(values)
    if failed.any():
        lost[np.isnan(values)] = failed[rest.codes]
    return lost

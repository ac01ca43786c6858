"""Tables that names are read from, and which of their values many units share.

A name that is read from data becomes public with no noise, so it must not be one person's.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.model import Floats
from hushfed.task.tables.columns import Texts
from hushfed.task.tables.keys import category_key, is_blank, normalized, spelling
from hushfed.task.tables.table import Table

# Near the smallest count that health statistics commonly publish. It is no formal guarantee.
MANY_UNITS = 10
_MOST_EXAMPLES = 1000  # enough to tell a majority, however long the table
_LONGEST_BLANK = 10  # characters; "#DIV/0!" and "unknown" have 7

Mask = NDArray[np.bool_]


class Sample:
    """The rows of one or more tables, end to end, each with its unit.

    Without a `unit` column, each row is a unit. No unit spans two tables, and a row whose unit is
    missing counts for nothing.
    """

    def __init__(self, tables: Sequence[Table], unit: str | None = None) -> None:
        self.tables, self.unit = tables, unit
        self._starts = np.cumsum([0, *map(len, tables)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def units(self) -> NDArray[np.int64]:
        """A number for each row's unit, below the number of rows; or -1."""
        if not self.unit:
            return np.arange(len(self))
        ids = [table.identifiers(self.unit).codes for table in self.tables]
        starts = np.repeat(self._starts[:-1], np.diff(self._starts))
        codes = np.concatenate(ids)
        return np.where(codes < 0, -1, codes + starts)

    def count(self, rows: Mask) -> int:
        """How many units have any of these rows."""
        return len(self.one_per_unit(rows)) if self.unit else int(np.count_nonzero(rows))

    def many(self, rows: Mask) -> bool:
        """Whether many units have any of these rows."""
        return self.count(rows) >= MANY_UNITS

    def one_per_unit(self, rows: Mask) -> NDArray[np.intp]:
        """The position of each unit's first row among these."""
        if not self.unit:
            return rows.nonzero()[0]
        positions = (rows & (self.units >= 0)).nonzero()[0]
        return positions[np.unique(self.units[positions], return_index=True)[1]]

    def once_per_unit(self, values: NDArray[Any], rows: Mask) -> NDArray[Any]:
        """The values of these rows, less those that repeat within a unit."""
        rows = rows & (self.units >= 0)
        if not self.unit:
            return np.asarray(values[rows])
        distinct, codes = np.unique(values[rows], return_inverse=True)
        pairs = np.unique(self.units[rows] * len(distinct) + codes)
        return np.asarray(distinct[pairs % max(len(distinct), 1)])

    def in_fullest_table(self, rows: Mask) -> Mask:
        """Those of these rows that are in the table with most of them, if it has many units'."""
        if len(self.tables) == 1:
            return rows
        fullest = np.add.reduceat(rows.astype(np.intp), self._starts[:-1]).argmax()
        part = rows & np.repeat(np.arange(len(self.tables)) == fullest, np.diff(self._starts))
        return part if self.many(part) else rows

    def numbers(self, column: str) -> Floats:
        """As `Table.numbers`, and NaN where the unit is missing or a label stands for the code."""
        values = np.concatenate([table.numbers(column) for table in self.tables])
        values[self._have_labels(column) | (self.units < 0 if self.unit else False)] = np.nan
        return values

    def not_numbers(self, column: str) -> Mask:
        """The rows whose cell is neither a number nor missing."""
        unreadable = np.concatenate([table.reading(column, "number")[1] for table in self.tables])
        return np.asarray(unreadable | self._have_labels(column))

    def texts(self, column: str) -> Texts:
        """Each row's cell as it is written."""
        return _joined([table.texts(column) for table in self.tables])

    def keys(self, column: str) -> Texts:
        """Each row's category key, which is "" if the cell is missing."""
        found = (table.categories(column) for table in self.tables)
        return _joined([Texts(c.codes + 1, ["", *c.keys]) for c in found])

    def examples(self, column: str) -> list[str]:
        """Filled cells from top to bottom, at most one of each unit."""
        texts = self.texts(column)
        rows = self.one_per_unit(texts.where(_is_filled))
        codes = texts.codes[rows[:: len(rows) // _MOST_EXAMPLES + 1]]
        return [texts.distinct[code].strip() for code in codes.tolist()]

    def shared_names(self, column: str) -> dict[str, str]:
        """The keys that many units share, in order, each with a spelling that is safe to publish.

        That is the least of the spellings that many units share, or else the key itself. The most
        common one would turn on a single person in a tie.
        """
        spelt = self._shared(_joined([_spellings(table, column) for table in self.tables]))
        least = {category_key(text): text for text in reversed(spelt)}
        return {key: least.get(key, key) for key in self._shared(self.keys(column))}

    def usual_values(self, values: NDArray[Any], rows: Mask) -> NDArray[Any]:
        """The distinct values of these rows, less the rarest ones that a few units hold in all."""
        rows = rows & (self.units >= 0)
        if not self.many(rows):
            return values[:0]
        distinct, codes = np.unique(values[rows], return_inverse=True)
        units = self.units[rows]
        rank = self._unit_counts(codes, units, len(distinct)).argsort(kind="stable").argsort()
        rarest_of_unit = np.full(len(self), len(distinct))
        np.minimum.at(rarest_of_unit, units, rank[codes])
        first_usual = np.partition(rarest_of_unit, MANY_UNITS - 1)[MANY_UNITS - 1]
        return np.asarray(distinct[rank >= first_usual])

    def _have_labels(self, column: str) -> Mask:
        return np.concatenate([table.has_label(column) for table in self.tables])

    def _shared(self, texts: Texts) -> list[str]:
        rows = self.units >= 0
        counts = self._unit_counts(texts.codes[rows], self.units[rows], len(texts.distinct))
        return sorted(
            filter(None, (texts.distinct[c] for c in (counts >= MANY_UNITS).nonzero()[0]))
        )

    def _unit_counts(self, codes: NDArray[Any], units: NDArray[Any], size: int) -> NDArray[np.intp]:
        if self.unit:
            codes = np.unique(units * size + codes) % size
        return np.bincount(codes, minlength=size)


def _is_filled(text: str) -> bool:
    # The length spares a million UUIDs from being normalized.
    return len(text.strip()) > _LONGEST_BLANK or not is_blank(normalized(text))


def _spellings(table: Table, column: str) -> Texts:
    texts, categories = table.texts(column), table.categories(column)
    key_of_text = np.full(len(texts.distinct), -1)
    key_of_text[texts.codes] = categories.codes
    shown = Texts.of(
        [
            spelling(text, categories.keys[code]) if code >= 0 else ""
            for text, code in zip(texts.distinct, key_of_text.tolist(), strict=True)
        ]
    )
    return Texts(shown.codes[texts.codes], shown.distinct)


def _joined(parts: Sequence[Texts]) -> Texts:
    if len(parts) == 1:
        return parts[0]
    merged = Texts.of([text for part in parts for text in part.distinct])
    starts = np.cumsum([0, *(len(part.distinct) for part in parts[:-1])])
    codes = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=True)])
    return Texts(merged.codes[codes], merged.distinct)

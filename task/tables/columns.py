"""A column's raw cells, before they are read as numbers, dates or categories."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hushfed.task.model import Floats
from hushfed.task.tables.numerals import unambiguous

Codes = NDArray[np.int32]


@dataclass(frozen=True)
class Cell:
    row: int  # from 1
    text: str


class Cells(Protocol):
    """One column's raw cells, whether held as text, as numbers or as bytes.

    A pattern must treat all digits alike, except that it may ask whether the first of a run is 0.
    """

    def texts(self) -> "Texts":
        """Every cell as text."""

    def head(self, rows: int) -> list[str]:
        """The first cells as text, without fetching the rest."""

    def plain_numbers(self, pattern: str) -> tuple[Floats, "Texts"]:
        """The value of each cell that matches the pattern or else NaN, and the others' texts."""

    def find(self, pattern: str, holding: str = "") -> Cell | None:
        """The first text cell that contains `holding` and matches the pattern."""


@dataclass(frozen=True)
class Sheet:
    """A source's raw header and columns. Only a text file has a `separator` and `encoding`.

    A file is `slow` if its cells pass through Python, so that a site must not read it for a study.
    """

    titles: list[str]
    columns: list[Cells]
    rows: int
    separator: str | None = None
    encoding: str | None = None
    slow: bool = False
    really_utf8: bool = False  # this depends on every row, so only a check before a run may use it


@dataclass(frozen=True)
class Texts:
    """A column of text. Cell i is `distinct[codes[i]]`, so that each spelling is read once."""

    codes: Codes
    distinct: list[str]

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Texts":
        index: dict[str, int] = defaultdict(count().__next__)
        return cls(np.fromiter(map(index.__getitem__, cells), np.int32, len(cells)), list(index))

    def texts(self) -> "Texts":
        return self

    def head(self, rows: int) -> list[str]:
        return [self.distinct[code] for code in self.codes[:rows].tolist()]

    def tolist(self) -> list[str]:
        return self.head(len(self.codes))

    def plain_numbers(self, pattern: str) -> tuple[Floats, "Texts"]:
        if (read := self._plain.get(pattern)) is None:
            plain = re.compile(pattern).fullmatch
            each = [float(t.replace(",", ".")) if plain(t) else np.nan for t in self.distinct]
            read = self._plain[pattern] = np.array(each)
        values = read.take(self.codes)
        return values, self.of_rows(np.isnan(values))

    @cached_property
    def _plain(self) -> dict[str, Floats]:
        """By pattern, the value of each distinct text."""
        return {}

    def of_rows(self, rows: NDArray[np.bool_]) -> "Texts":
        codes, used = self.codes[rows], np.zeros(len(self.distinct), bool)
        used[codes] = True
        renumbered = used.cumsum(dtype=np.int32) - 1
        return Texts(renumbered.take(codes), list(compress(self.distinct, used.tolist())))

    def find(self, pattern: str, holding: str = "") -> Cell | None:
        matches = re.compile(pattern).fullmatch
        texts = [text for text in self.distinct if holding in text] if holding else self.distinct
        found = next(filter(matches, texts), None)
        return None if found is None else self.first(self.distinct.index(found))

    def where(self, holds: Callable[[str], object]) -> NDArray[np.bool_]:
        """For each cell, whether something holds of its text."""
        return np.fromiter(map(holds, self.distinct), bool, len(self.distinct)).take(self.codes)

    def first(self, code: int) -> Cell:
        return Cell(int(np.argmax(self.codes == code)) + 1, self.distinct[code].strip())


@dataclass(frozen=True)
class Labelled(Texts):
    """A column with value labels. As a category a cell is its label, and as a number its code.

    So a scale from 0 to 10 that labels only its ends keeps both of them.
    """

    numbers: list[str]  # for each of `distinct`, the text to read as a number

    def plain_numbers(self, pattern: str) -> tuple[Floats, Texts]:
        return Texts(self.codes, self.numbers).plain_numbers(pattern)

    def of_rows(self, rows: NDArray[np.bool_]) -> "Labelled":
        shown, stored = (Texts(self.codes, t).of_rows(rows) for t in (self.distinct, self.numbers))
        return Labelled(shown.codes, shown.distinct, stored.distinct)

    @property
    def has_label(self) -> NDArray[np.bool_]:
        """For each cell, whether a label stands in for its number."""
        differ = map(str.__ne__, self.distinct, self.numbers)
        return np.fromiter(differ, bool, len(self.distinct))[self.codes]


class DerivedCells(ABC):
    """Cells that are worked out from another column's, but not until they are asked for."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    @abstractmethod
    def _derived(self, own: Texts) -> Texts: ...

    @cached_property
    def _texts(self) -> Texts:
        return self._derived(self._cells.texts())

    def texts(self) -> Texts:
        return self._texts

    def head(self, rows: int) -> list[str]:
        return self._texts.head(rows)

    def plain_numbers(self, pattern: str) -> tuple[Floats, Texts]:
        return self._texts.plain_numbers(pattern)

    def find(self, pattern: str, holding: str = "") -> Cell | None:
        """In the source's own cells, as only their spelling can be ambiguous."""
        return self._cells.find(pattern, holding)


class SomeCells(DerivedCells):
    """The cells of some rows."""

    def __init__(self, cells: Cells, rows: NDArray[np.bool_]) -> None:
        super().__init__(cells)
        self._rows = rows

    def _derived(self, own: Texts) -> Texts:
        return own.of_rows(self._rows)


@dataclass(frozen=True)
class Numbers:
    """Cells that came as integers or floats."""

    values: NDArray[Any]
    missing: NDArray[np.bool_]

    @property
    def read_as_text(self) -> bool:
        """Whether each distinct value is parsed, so that a float32 0.1 is 0.1, as in a CSV file."""
        return self.values.dtype.kind == "f" and self.values.itemsize < 8

    def texts(self) -> Texts:
        # Adding 0 turns -0.0 into 0.0. Otherwise one row's sign would spell every row's zero.
        distinct, codes = np.unique(self.values + 0, return_inverse=True)
        codes[self.missing] = len(distinct)
        used, codes = np.unique(codes, return_inverse=True)
        spelt = [*map(unambiguous, _spelt(distinct)), ""]
        return Texts(codes.astype(np.int32), [spelt[code] for code in used])

    def head(self, rows: int) -> list[str]:
        return Numbers(self.values[:rows], self.missing[:rows]).texts().head(rows)

    def plain_numbers(self, pattern: str) -> tuple[Floats, Texts]:
        values = self.values
        if self.read_as_text:
            distinct, codes = np.unique(values + 0, return_inverse=True)
            values = distinct.astype(str).astype(np.float64)[codes]
        values = np.where(self.missing, np.nan, values.astype(np.float64))
        return values, Texts(np.zeros(np.isnan(values).sum(), np.int32), [""])

    def find(self, pattern: str, holding: str = "") -> Cell | None:
        return None


def _spelt(values: NDArray[Any]) -> list[str]:
    """NumPy writes a float32 of a million as 1e+06, and Stata keeps ids in that type by default."""
    texts = values.astype(str)
    if values.dtype == np.float32:
        exact = (np.abs(values) >= 1e6) & (np.abs(values) <= 2**24)
        texts[exact] = texts[exact].astype(np.float64).astype(str)
    return list(texts.tolist())

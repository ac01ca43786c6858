"""Finding the header of a text file or a workbook, and checking column names."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, zip_longest

from hushfed.task.errors import InputError
from hushfed.task.tables.keys import fold, tidy
from hushfed.task.tables.limits import MAX_PREAMBLE
from hushfed.task.validation import near_names

SPACE = " \t\r\n\u00a0\x1a"  # 1a ends files from DOS
_SHOWN = 20
_SEPARATORS = "\t;|,"  # a tie goes to the one that is least likely inside a name
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")
_WORD = re.compile(r"[^\W\d]{2}")  # a header of digits or letters may well equal a record
_UNNAMED = re.compile(r"unnamed: ?\d+|__index_level_\d+__", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """A row that may be the header, split at one separator."""

    position: int  # the number of rows above it
    preamble: int  # how many of those are not empty
    separator: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def titles(self) -> list[str]:
        """The cells up to the last that holds a name."""
        last = max(i for i, cell in enumerate(self.cells) if cell.strip())
        return self.cells[: last + 1]


def find_header(name: str, start: str, expect: Sequence[str]) -> Header:
    """The header of a text that begins with `start`, split at the separator that suits it."""
    splits = zip_longest(*(_rows(start, separator) for separator in _SEPARATORS))
    return choose_header(name, splits, expect)


def choose_header(
    name: str, candidates: Iterable[Sequence[Header | None]], expect: Sequence[str]
) -> Header:
    """The first row that holds the expected names. The rows below it do not affect that.

    `candidates` has each row's possible splits.
    """
    wanted = set(map(fold, expect))

    def rank(row: Header) -> tuple[int, bool, int]:
        found = len(wanted.intersection(map(fold, row.cells))) if wanted else 0
        # A split at the wrong separator leaves quotes behind.
        return found, not any('"' in cell for cell in row.cells), len(row.cells)

    rows = []
    for splits in candidates:
        row = max(filter(None, splits), key=rank)
        if wanted and rank(row)[0] == len(wanted) and row.filled > 1:
            return row
        rows.append(row)
    if not any(row.filled for row in rows):
        raise InputError(
            f"{name} is empty, or has no header in its first {MAX_PREAMBLE} rows. "
            "It needs a header and at least one row below."
        )
    best = max(rows, key=lambda row: rank(row)[0])
    return best if rank(best)[0] else _below_title(rows)


def _rows(start: str, separator: str) -> Iterator[Header]:
    lines = (line[0] for line in _LINE.finditer(start))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    preamble = 0
    with suppress(csv.Error):  # the wrong separator can make one huge cell
        for position, cells in enumerate(islice(reader, MAX_PREAMBLE + 1)):
            # Among the splits of a lone cell, the comma's is the one to keep.
            yield Header(position, preamble, separator if len(cells) > 1 else ",", cells)
            preamble += not is_empty(cells)


def repeated_header(header: Header) -> list[str] | None:
    """The cells by which to know the header if it comes again, unless a record could have them."""
    return header.cells if len(header.titles) > 1 and _WORD.search(" ".join(header.cells)) else None


def is_empty(cells: list[str]) -> bool:
    return not "".join(cells).strip(SPACE)


def _below_title(rows: list[Header]) -> Header:
    """Guess the header, skipping likely titles: single cells, and pairs above a wider row."""
    filled = [row for row in rows if row.filled]
    several = [row for row in filled if row.filled > 1]
    wide = next((row for row in several if row.filled > 2), None)
    if wide and wide.position and not _lacks_first_name(several[0], wide):
        above = rows[wide.position - 1]
        if not above.filled or len(above.cells) == len(wide.cells):
            several = [wide]
    if several and any(map(str.isalpha, "".join(several[0].cells))):
        return several[0]
    return filled[0]


def _lacks_first_name(pair: Header, wide: Header) -> bool:
    """Whether the pair is a header, and the wider row a record after its index or a note."""
    return not pair.cells[0].strip() and len(pair.titles) == len(wide.titles)


def column_names(titles: Sequence[str]) -> list[str]:
    """The titles trimmed, with "Unnamed: n" for an empty one."""
    return [tidy(title) or f"Unnamed: {position}" for position, title in enumerate(titles)]


def repeated_names(table: str, names: Sequence[str]) -> dict[str, list[str]]:
    """The spellings of each name that several columns share, by its `fold` key.

    It is an `InputError` if no other column is left, or if the names look like a record.
    """
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(fold(name), []).append(name)
    repeated = {key: spelt for key, spelt in spellings.items() if len(spelt) > 1}
    worded = sum(any(map(str.isalpha, name)) for name in names)
    if repeated and (len(repeated) == len(spellings) or 2 * worded < len(names)):
        raise repeated_column(table, next(iter(repeated.values())))
    return repeated


def repeated_column(table: str, spellings: Sequence[str]) -> InputError:
    return InputError(
        f"{table} has two columns with the same name: {spellings[0]!r} and {spellings[1]!r}. "
        "Rename or remove one, or add a header if the first row holds data."
    )


def is_unnamed(column: str) -> bool:
    return bool(_UNNAMED.fullmatch(column))


def missing_column(table: str, column: str, columns: Sequence[str]) -> InputError:
    if near := near_names(column, columns):
        return InputError(f"{table} has no column {column!r}. The nearest is {near[0]!r}.")
    listed = ", ".join(f"{name!r:.40}" for name in columns[:_SHOWN])
    return InputError(
        f"{table} has no column {column!r}. It has {listed}{', ..' * (len(columns) > _SHOWN)}."
    )

"""Excel and OpenDocument workbooks. Each cell has a type of its own, so none is inferred."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hushfed.task.errors import InputError
from hushfed.task.tables.columns import Sheet
from hushfed.task.tables.header import Header, choose_header, is_empty, repeated_header
from hushfed.task.tables.keys import cell_text, fold
from hushfed.task.tables.limits import BLOCK, MAX_PREAMBLE, check_shape, check_unpacked
from hushfed.task.tables.rows import columns_of

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_LONGEST_FORMULA = 50_000  # bytes; Excel allows 8,192 characters
# The library reads such a cell as empty. A formula whose value is empty text has t="str".
_NEVER_CALCULATED = re.compile(
    rb'<c (?![^<>]*t="str")r="(\w+)"[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(path: Path, name: str, sheet: str | None, expect: Sequence[str]) -> Sheet:
    import python_calamine as calamine

    try:
        with path.open("rb") as file:
            if file.read(2) == b"PK":
                _check_archive(path, name)
            file.seek(0)
            book = calamine.CalamineWorkbook.from_filelike(file)
        chosen = _named(book, name, sheet) if sheet else _only(book, name, expect)
    except calamine.PasswordError:
        raise InputError(f"{name} has a password. Save a copy without one.") from None
    except (calamine.CalamineError, zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(
            f"{name} cannot be read as a workbook. Save the table alone in a new one. ({error})"
        ) from error
    header = _header(chosen, name, expect)
    check_shape(name, 1, width := len(header.titles))
    columns, rows = columns_of(name, _records(chosen, name, header), width)
    return Sheet(header.titles, columns, rows, slow=True)


def _check_archive(path: Path, name: str) -> None:
    """Refuse what is no workbook, unpacks to too much, or has formulas with no values."""
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        if _WORKBOOK_PARTS.isdisjoint(archive.namelist()) or any(p.flag_bits & 1 for p in parts):
            raise InputError(f"{name} is a zip archive. Unpack it, and name the table's file.")
        check_unpacked(name, sum(part.file_size for part in parts), path.stat().st_size)
        for part in parts:
            with archive.open(part) as file:  # which raises if the part is larger than it says
                text = b""
                while block := file.read(BLOCK):
                    text = text[-_LONGEST_FORMULA:] + block
                    if b"</f>" in text and (cell := _NEVER_CALCULATED.search(text)):
                        raise InputError(
                            f"{name} has formulas that were never calculated, as in cell "
                            f"{cell[1].decode()}. Open it in Excel or LibreOffice, and save it."
                        )


def _named(book: "CalamineWorkbook", name: str, sheet: str) -> "CalamineSheet":
    for title in book.sheet_names:
        if title.casefold() == sheet.casefold():
            return book.get_sheet_by_name(title, load_merged_cells=False)
    raise InputError(f"{name}: there is no sheet {sheet!r}, only {_listed(book.sheet_names)}.")


def _only(book: "CalamineWorkbook", name: str, expect: Sequence[str]) -> "CalamineSheet":
    """The one visible sheet that has cells, or else the one that has the expected columns."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    filled, fitting, only = [], [], None
    for entry in book.sheets_metadata:
        if (entry.typ, entry.visible) != (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible):
            continue
        if (sheet := book.get_sheet_by_name(entry.name, load_merged_cells=False)).start:
            filled.append(entry.name)
            fits = any(set(map(fold, expect)) <= set(map(fold, row)) for row in _top(sheet))
            fitting += [entry.name] * fits
            only = sheet if fits or only is None else only
    if only is None:
        raise InputError(f"{name} is empty. It needs a header and at least one row below.")
    if len(filled) > 1 and len(fitting) != 1:
        names = fitting or filled
        raise InputError(
            f"{name} has several sheets: {_listed(names)}. Name the one to read after a #, as in "
            f"{f'{Path(name).name}#{names[0]}'!r}."
        )
    return only


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(map(repr, names)):.300}"


def _rows(sheet: "CalamineSheet") -> Iterator[list[str]]:
    """From the sheet's first row, but from its first column that has any cell."""
    rows: Iterator[list[Any]] = sheet.iter_rows() if sheet.start else iter(())
    return (list(map(cell_text, row)) for row in rows)


def _top(sheet: "CalamineSheet") -> Iterator[list[str]]:
    """The rows that may be the header, cut at their last cell, which no other row can move."""
    for row in islice(_rows(sheet), MAX_PREAMBLE + 1):
        while row and not row[-1]:
            row.pop()
        yield row


def _header(sheet: "CalamineSheet", name: str, expect: Sequence[str]) -> Header:
    rows = list(_top(sheet))
    if not expect:  # a record with a note beside it must not pass for a header under two titles
        width = next((len(row) for row in rows if sum(map(bool, row)) > 1), None)
        rows = [row if all(map(_could_be_name, row)) else row[:width] for row in rows]
    return choose_header(name, ([Header(n, 0, "", row)] for n, row in enumerate(rows)), expect)


def _could_be_name(cell: str) -> bool:
    return not cell or any(map(str.isalpha, cell))


def _records(sheet: "CalamineSheet", name: str, header: Header) -> Iterator[list[str]]:
    repeated, width = repeated_header(header), len(header.cells)
    for number, row in islice(enumerate(_rows(sheet), 1), header.position + 1, None):
        if row[:width] == repeated:
            raise InputError(f"{name}: the sheet's row {number} repeats the header. Remove it.")
        if not is_empty(row[:width]):
            yield row

"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from hushfed.task.errors import InputError
from hushfed.task.tables.columns import Cells, Sheet
from hushfed.task.tables.header import SPACE, Header, find_header, is_empty, repeated_header
from hushfed.task.tables.limits import MAX_CELL, MAX_LINE, MAX_ROWS, check_shape
from hushfed.task.tables.packed import Packed
from hushfed.task.tables.rows import columns_of, refuse_totals
from hushfed.task.tables.store import Store, literal, path_literal
from hushfed.task.tables.stored_column import stored_columns
from hushfed.task.tables.text_file import UTF_8, TextFile

_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|head|meta|style|table)[\s>]", re.IGNORECASE)
_BUFFER_PER_COLUMN, _LARGEST_BUFFER = 32_000, 32_000_000  # bytes


def read_delimited(file: TextFile, expect: Sequence[str]) -> Sheet:
    # Every block is read first, which refuses a file that unpacks to too much.
    quotes = sum(b'"' in block for block in file.blocks()) > 0
    with file.open() as text:
        start = text.read(MAX_LINE)
    if _MARKUP.match(start):  # some programs export it under the ending .xls
        raise InputError(
            f"{file.name} is a web page or XML, whatever its name says. Open it in Excel or "
            "LibreOffice, and save it as .xlsx or as CSV UTF-8."
        )
    header = find_header(file.name, start, expect)
    if any("\0" in cell for cell in header.cells):
        raise file.wrong_encoding()
    check_shape(file.name, 1, len(header.titles))
    if slow := file.encoding != UTF_8:  # DuckDB would have to download most other encodings
        columns, rows = columns_of(file.name, _strict_rows(file, header), len(header.titles))
    else:
        columns, rows = _read_columns(file, header, quotes)
    return Sheet(
        header.titles, columns, rows, header.separator, file.encoding, slow, file.is_really_utf8()
    )


def _read_columns(file: TextFile, header: Header, quotes: bool) -> tuple[list[Cells], int]:
    name = file.name
    marks, *cells = _load(file, header, quotes)
    rows = len(marks)
    needs_recount = header.preamble or not rows or marks.holds(b"!") or _could_hide_rows(cells)
    if needs_recount and rows <= MAX_ROWS and _count_strictly(file, header) != rows:
        raise InputError(f"{name} has quotes or stray cells that hide its rows. Export it again.")
    named = cells[: len(header.titles)]
    check_shape(name, rows, len(named))
    columns = stored_columns(named)
    refuse_totals(name, [column[-1:].strings()[0] for column in named], columns)
    return columns, rows


def _could_hide_rows(cells: Sequence[Packed]) -> bool:
    """Whether a row is very long or spans lines, as it does if a quote is left open."""
    lengths = np.zeros(len(cells[0]), np.int32)
    for column in cells:
        lengths += column.ends - column.starts
    return lengths.max() > MAX_CELL or any(c.holds(b"\n") or c.holds(b"\r") for c in cells)


def _load(file: TextFile, header: Header, quotes: bool) -> list[Packed]:
    import duckdb

    # Parallel chunks are safe only where no quote can span a line end.
    store, above = Store(), header.preamble + 1
    try:
        try:
            return store.cells(_query(file, header, parallel=not quotes), above)
        except duckdb.NotImplementedException:  # some line ends do not join up between chunks
            return store.cells(_query(file, header, parallel=False), above)
    except duckdb.InvalidInputException:
        _count_strictly(file, header)  # names the line and the cause, if it can
        raise


def _query(file: TextFile, header: Header, *, parallel: bool) -> str:
    """The query for the rows that are not empty: a mark, and then a cell for each of the header's.

    DuckDB's guess at a file's layout depends on its rows, so it is given the header's instead. Its
    strict mode refuses mixed line ends, and its lenient one hides faults: so it reads leniently,
    and marks each row that could hide one. Its `skip`, and its guess at the line end, lose cells
    when line ends are mixed. Told of LF, it ends a line at either CR or LF. Only a short row has
    nulls, and it is marked.
    """
    width, named = len(header.cells), len(header.titles)
    types = ", ".join(f"c{i}: 'VARCHAR'" for i in range(width + 1))  # a spare, for long rows
    cells, blank = ", ".join(f"c{i}" for i in range(width + 1)), literal(f"[{SPACE}]*")
    # Each chunk has a cost for each column, so a wide table's are larger.
    buffer = min(max(2 * MAX_LINE, width * _BUFFER_PER_COLUMN), _LARGEST_BUFFER)
    return f"""
        SELECT CASE WHEN c{width - 1} IS NULL OR c{width} IS NOT NULL
            OR ends_with(c{named - 1}, {literal(header.titles[-1])}) THEN '!' ELSE '' END AS mark,
            * EXCLUDE c{width}
        FROM read_csv(
            {path_literal(file.path)}, auto_detect = false, header = false,
            columns = {{{types}}},
            new_line = '\\n', sep = {literal(header.separator)}, quote = '"',
            escape = '"', strict_mode = false, null_padding = true, parallel = {parallel},
            nullstr = chr(10), allow_quoted_nulls = false, max_line_size = {MAX_LINE},
            buffer_size = {buffer}, hive_partitioning = false,
            compression = '{"gzip" if file.gzipped else "none"}'
        )
        WHERE CASE WHEN NOT regexp_full_match(c0, {blank}) THEN true
            ELSE NOT regexp_full_match(concat({cells}), {blank}) END
    """


def _count_strictly(file: TextFile, header: Header) -> int:
    return sum(1 for _ in _strict_rows(file, header))


def _strict_rows(file: TextFile, header: Header) -> Iterator[list[str]]:
    """The rows, or an error that names the first line that could shift or hide cells."""
    rows, width, named = 0, len(header.cells), len(header.titles)
    name, repeated = file.name, repeated_header(header)
    with file.open() as text:
        above = csv.reader(text, delimiter=header.separator, skipinitialspace=True)
        list(islice(above, header.position + 1))
        reader = csv.reader(text, dialect=above.dialect, strict=True)
        line = above.line_num + 1
        try:
            for cells in reader:
                if [cell.lstrip("\ufeff") for cell in cells[:1]] + cells[1:] == repeated:
                    raise InputError(f"{name}, line {line} repeats the header. Remove that line.")
                if not is_empty(cells):
                    # Rows may end with more or fewer separators than the header, if all do.
                    if not rows and len(cells) >= named:
                        width = len(cells)
                    if len(cells) != width or "".join(cells[len(header.cells) :]).strip():
                        raise InputError(
                            f"{name}, line {line}: the header has {len(header.cells)} cells and "
                            f"this row has {len(cells)}. Give it a cell for each column, quote any "
                            f"cell that holds {header.separator!r}, or remove it if it is a note."
                        )
                    rows += 1
                    yield cells
                line = above.line_num + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{name}, line {line}: a quote is not closed at the end of its cell, or a cell has "
                f"more than {MAX_CELL:,} characters. Close or double the quote, or cut the cell."
            ) from error

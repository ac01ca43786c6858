"""CSV and TSV files."""

import csv
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from hushfed.task.errors import InputError
from hushfed.task.tables.columns import Cells, Sheet
from hushfed.task.tables.header import SPACE, Header, find_header, is_empty
from hushfed.task.tables.keys import normalized
from hushfed.task.tables.limits import MAX_CELL, MAX_LINE, MAX_ROWS, check_shape
from hushfed.task.tables.store import Store, literal, path_literal

_WORD = re.compile(r"[^\W\d]{2}")  # a header of digits or letters may well equal a record
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "summe", "gesamt", "totaal"})


def read_delimited(path: Path, name: str, expect: Sequence[str]) -> Sheet:
    with path.open(encoding="utf-8-sig", newline="") as file:
        start = file.read(MAX_LINE)
    header = find_header(name, start, expect)
    if any("\0" in cell for cell in header.cells):
        raise InputError(f"{name} is not UTF-8 text. Save it as CSV UTF-8, or as Parquet.")
    check_shape(name, 1, len(header.titles))
    store = _load(path, name, header)
    ((rows, irregular),) = store.rows("SELECT count(*), bool_or(irregular) FROM cells")
    needs_recount = irregular or header.preamble or not rows
    if needs_recount and rows <= MAX_ROWS and _count_strictly(path, name, header) != rows:
        raise InputError(f"{name} has quotes or stray cells that hide its rows. Export it again.")
    check_shape(name, rows, len(header.titles))
    columns = store.columns(range(len(header.titles)), rows)
    _refuse_totals(name, store, columns, rows)
    return Sheet(header.titles, columns, rows, header.separator)


def _load(path: Path, name: str, header: Header) -> Store:
    import duckdb

    # Parallel chunks need less memory, but are safe only where no quote can span a line end.
    with path.open("rb") as file:
        quotes = any(b'"' in block for block in iter(lambda: file.read(1 << 20), b""))
    store = Store()
    try:
        try:
            store.rows(_statement(path, header, parallel=not quotes))
        except duckdb.NotImplementedException:  # some line ends do not join up between chunks
            store.rows(_statement(path, header, parallel=False))
    except duckdb.InvalidInputException:
        _count_strictly(path, name, header)  # names the line and the cause, if it can
        raise
    return store


def _statement(path: Path, header: Header, *, parallel: bool) -> str:
    """The statement that loads the rows below the header, but for the empty ones.

    DuckDB's guess at a file's layout depends on its rows, so it is given the header's instead. Its
    strict mode refuses mixed line ends, and its lenient one hides faults: so it reads leniently,
    and marks each row that could hide one. Its `skip`, and its guess at the line end, lose cells
    when line ends are mixed. Told of LF, it ends a line at either CR or LF.
    """
    width, named = len(header.cells), len(header.titles)
    types = ", ".join(f"c{i}: 'VARCHAR'" for i in range(width + 1))  # a spare, for long rows
    kept = ", ".join(f"coalesce(c{i}, '') AS c{i}" for i in range(named))
    cells = ", ".join(f"c{i}" for i in range(width + 1))
    return f"""
        CREATE TEMP TABLE cells AS
        SELECT {kept},
            c{width - 1} IS NULL OR c{width} IS NOT NULL OR strlen(line) > {MAX_CELL}
                OR contains(line, chr(10)) OR contains(line, chr(13))
                OR ends_with(c{named - 1}, {literal(header.titles[-1])}) AS irregular
        FROM (
            SELECT *, concat({cells}) AS line
            FROM read_csv(
                {path_literal(path)}, auto_detect = false, header = false, columns = {{{types}}},
                new_line = '\\n', sep = {literal(header.separator)}, quote = '"',
                escape = '"', strict_mode = false, null_padding = true, parallel = {parallel},
                nullstr = chr(10), allow_quoted_nulls = false, max_line_size = {MAX_LINE},
                buffer_size = {2 * MAX_LINE}, compression = 'none', hive_partitioning = false
            )
        )
        WHERE NOT regexp_full_match(line, {literal(f"[{SPACE}]*")})
        LIMIT {MAX_ROWS + 1} OFFSET {header.preamble + 1}
    """


def _count_strictly(path: Path, name: str, header: Header) -> int:
    """The number of rows, or an error that names the first line that could shift or hide cells."""
    rows, width, named = 0, len(header.cells), len(header.titles)
    repeated = header.cells if named > 1 and _WORD.search(" ".join(header.cells)) else None
    with path.open(encoding="utf-8-sig", newline="") as file:
        above = csv.reader(file, delimiter=header.separator, skipinitialspace=True)
        list(islice(above, header.position + 1))
        reader = csv.reader(file, dialect=above.dialect, strict=True)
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
                line = above.line_num + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{name}, line {line}: a quote is not closed at the end of its cell, or a cell has "
                f"more than {MAX_CELL:,} characters. Close or double the quote, or cut the cell."
            ) from error
    return rows


def _refuse_totals(name: str, store: Store, columns: list[Cells], rows: int) -> None:
    """A row of totals is no record, and would let each person affect a second row."""
    (last,) = store.rows(f"SELECT * EXCLUDE irregular FROM cells WHERE rowid = {rows - 1}")
    position, text = next(((i, text) for i, text in enumerate(last) if text.strip()), (0, ""))
    if normalized(text).rstrip(":") in _TOTALS:
        codes = columns[position].texts().codes
        if codes[-1] not in codes[:-1]:  # otherwise it is a category
            raise InputError(f"{name} ends with a row of totals ({text!r}). Remove that row.")

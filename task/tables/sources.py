"""From whatever the user has to a table."""

import gzip
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hushfed.task.errors import InputError
from hushfed.task.given import is_text
from hushfed.task.tables.columns import Sheet
from hushfed.task.tables.dates import DateOrder
from hushfed.task.tables.delimited import read_delimited
from hushfed.task.tables.frames import read_frame
from hushfed.task.tables.limits import MAX_BYTES
from hushfed.task.tables.mapping import as_mapping
from hushfed.task.tables.numerals import DecimalMark
from hushfed.task.tables.parquet import read_parquet
from hushfed.task.tables.stats_files import program_of, read_stats_file
from hushfed.task.tables.table import Table
from hushfed.task.tables.text_file import UTF_8, TextFile, encoding_name

_WITH_SHEET = re.compile(r"(.+?\.(?:xls[xmb]?|ods))#(.+)", re.IGNORECASE)
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_GZIP = b"\x1f\x8b"


def read_table(
    source: object,
    *,
    expect: Sequence[str] = (),
    name: str | None = None,
    decimal: DecimalMark | None = None,
    date_order: DateOrder | None = None,
    encoding: str | None = None,
    mapping: object = None,
) -> Table:
    """Read a table from a file or from memory.

    Args:
        source: The path of a text, Parquet, Excel, Stata, SPSS or SAS file; a pandas, polars or
            pyarrow table; a dict of columns; a list of dicts; or a `Table`, which keeps each
            setting not given here. "book.xlsx#Visits" names a sheet.
        expect: Columns that must be there. They also find a header that is under a title.
        name: What messages call the table. By default its path, or "the table".
        decimal: The decimal mark, "." or ",", which settles how 1.234 and 1,234 are read.
        date_order: "dmy" or "mdy", which settles how 01/02/2024 is read.
        encoding: A text file's, such as "cp1252". UTF-8 and UTF-16 need none.
        mapping: A site's mapping, as a TOML file's path or a dict. `expect` uses its new names.

    Returns:
        The table. Its cells are interpreted only when a column is asked for.

    Raises:
        InputError: If the source cannot be read, is too large or lacks an expected column, or a
            setting is not one of those above.

    Example:
        >>> table = read_table({"Weight kg": ["70,5", "n/a"]}, decimal=",")
        >>> table.numbers("weight_kg").tolist()
        [70.5, nan]
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if date_order not in (None, "dmy", "mdy"):
        raise InputError(f"The date order must be 'dmy' or 'mdy', not {date_order!r}.")
    encoding = None if encoding is None else encoding_name(encoding)
    mapped = as_mapping(mapping)
    if isinstance(source, Table):
        table = source.with_settings(name, decimal, date_order)
    elif isinstance(source, str | os.PathLike):
        name = name or os.fsdecode(source)
        own = [mapped.own_name(column) for column in expect]
        table = Table(name, _read_file(Path(source), name, own, encoding), decimal, date_order)
    else:
        name = name or "the table"
        table = Table(name, read_frame(source, name), decimal, date_order)
    if mapped.columns:
        table = table.with_mapping(mapped)
    for column in expect:
        table.require(column)
    return table


def file_and_sheet(path: Path) -> tuple[Path, str | None]:
    """The file that a path names, and the sheet if it is written as book.xlsx#Sheet."""
    if (parts := _WITH_SHEET.fullmatch(path.name)) and not path.exists():
        return path.with_name(parts[1]), parts[2]
    return path, None


def is_slow_format(path: Path, encoding: str | None) -> bool:
    """Whether its first bytes show that its table will be `slow`. Reading it explains any fault."""
    with suppress(OSError, EOFError, zlib.error, InputError):
        path, sheet = file_and_sheet(path)
        if path.is_file() and not _is_parquet(magic := _magic(path)):
            if sheet or magic.startswith(_WORKBOOK) or program_of(magic):
                return True
            given = encoding and encoding_name(encoding)
            return TextFile.at(path, "", magic.startswith(_GZIP), given).encoding != UTF_8
    return False


def short_name(path: Path) -> str:
    """A table's sheet, or else its file's name without the endings."""
    return file_and_sheet(path)[1] or Path(path.name.removesuffix(".gz")).stem


@contextmanager
def _under_a_utf8_name(path: Path) -> Iterator[Path]:
    """DuckDB opens no other."""
    if is_text(str(path.absolute())):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "table")).symlink_to(path.absolute())
        yield link


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def _is_parquet(magic: bytes) -> bool:
    return magic.startswith(b"PAR1") and not magic[:5].decode("latin-1").isprintable()


def _check_holds_text(path: Path, name: str) -> None:
    with gzip.open(path) as file:
        magic = file.read(32)
    if magic.startswith(_WORKBOOK) or program_of(magic) or _is_parquet(magic):
        raise InputError(f"{name} is gzipped, and only text is read that way. Unpack it first.")


def _read_file(path: Path, name: str, expect: Sequence[str], encoding: str | None) -> Sheet:
    import duckdb

    try:
        path, sheet = file_and_sheet(path)
        if path.is_dir():
            raise InputError(f"{name} is a folder. Name a table's file in it.")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{name} is larger than {MAX_BYTES / 1e9:g} GB. Use a part of it.")
        if not path.is_file():
            raise InputError(f"{name} is a pipe or a device. Save the table to a file.")
        magic = _magic(path)
        if sheet or magic.startswith(_WORKBOOK):
            from hushfed.task.tables.workbook import read_workbook

            return read_workbook(path, name, sheet, expect)
        if program := program_of(magic):
            return read_stats_file(path, name, program)
        with _under_a_utf8_name(path) as usable:
            if _is_parquet(magic):
                return read_parquet(usable, name)
            if gzipped := magic.startswith(_GZIP):
                _check_holds_text(path, name)
            return read_delimited(TextFile.at(usable, name, gzipped, encoding), expect)
    except FileNotFoundError as error:
        raise InputError(f"{name} does not exist. Check the path.") from error
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{name} is damaged or cut short. Copy it again. ({error})") from error
    except OSError as error:
        raise InputError(f"{name} cannot be opened: {error.strerror}.") from error
    except duckdb.Error as error:
        cause = " ".join(
            line[:200] for line in str(error).splitlines()[:3] if "Original Line" not in line
        )
        raise InputError(f"{name} cannot be read. Export it again. ({cause.strip()})") from error

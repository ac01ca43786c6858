"""Parquet files."""

from pathlib import Path
from typing import Any

import numpy as np

from hushfed.task.errors import InputError
from hushfed.task.tables.columns import Cells, Numbers, Sheet
from hushfed.task.tables.extras import library
from hushfed.task.tables.frames import frame_column
from hushfed.task.tables.limits import check_shape
from hushfed.task.tables.store import Store, path_literal
from hushfed.task.tables.stored_column import stored_columns

_NUMERIC = {"FLOAT", "DOUBLE"} | {
    sign + size for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
}
_LONGEST_DECIMAL = 38  # digits; DuckDB rounds longer ones to floats


def read_parquet(path: Path, name: str) -> Sheet:
    store, file = Store(), path_literal(path)
    store.rows("SET TimeZone = 'UTC'")
    fields = _fields(store, file)
    titles = [title for title, _ in fields]
    ((rows,),) = store.rows(f"SELECT num_rows FROM parquet_file_metadata({file})")
    check_shape(name, rows, len(titles))
    aliases = ", ".join(f"c{i}" for i in range(len(titles)))
    source = f"read_parquet({file}, hive_partitioning = false) AS file({aliases})"
    types = [row[1] for row in store.rows(f"DESCRIBE FROM {source}")]
    columns: dict[int, Cells] = {
        i: frame_column(_long_numbers(path, name, title, reader))
        for i, (title, reader) in enumerate(fields)
        if reader and titles.count(title) == 1
    }
    slow = bool(columns)
    if numeric := [i for i, kind in enumerate(types) if kind in _NUMERIC and i not in columns]:
        arrays = store.arrays(f"SELECT {', '.join(f'c{i}' for i in numeric)} FROM {source}")
        for i, array in zip(numeric, arrays, strict=True):
            columns[i] = Numbers(np.asarray(array), np.ma.getmaskarray(array))
    if others := [i for i in range(len(types)) if i not in columns]:
        texts = ", ".join(f"coalesce({_as_text(f'c{i}', types[i])}, '') AS c{i}" for i in others)
        stored = stored_columns(store.cells(f"SELECT {texts} FROM {source}"))
        columns.update(zip(others, stored, strict=True))
    return Sheet(titles, [columns[i] for i in range(len(titles))], rows, slow=slow)


def _fields(store: Store, file: str) -> list[tuple[str, str | None]]:
    """The top-level names, from the schema: the reader would rename duplicates.

    Each has the library that must read it, if DuckDB cannot. Polars writes a 128-bit integer as 16
    bare bytes, and says what they are only in metadata of its own.
    """
    schema = f"""
        SELECT name, num_children, CASE
            WHEN precision > {_LONGEST_DECIMAL} THEN 'pyarrow.parquet'
            WHEN type_length = '16' AND duckdb_type = 'BLOB' AND (
                SELECT created_by ILIKE 'polars%' FROM parquet_file_metadata({file})
            ) THEN 'polars'
        END
        FROM parquet_schema({file})
    """
    fields, nested = [], 0
    for title, children, reader in store.rows(schema)[1:]:
        if nested:
            nested -= 1
        else:
            fields.append((title, reader))
        nested += children or 0
    return fields


def _long_numbers(path: Path, name: str, title: str, reader: str) -> Any:
    module = library(reader, "long-numbers", f"{name} has very long numbers in {title!r}")
    with path.open("rb") as file:
        try:
            if reader == "polars":
                return module.read_parquet(file, columns=[title])[title]
            return module.ParquetFile(file).read([title])[title]
        except Exception as error:  # the two libraries' errors share no base
            raise InputError(f"{name} cannot be read. Export it again. ({error})") from error


def _as_text(column: str, kind: str) -> str:
    """Spelt as `cell_text` spells the same value in a data frame."""
    text = f"{column}::VARCHAR"
    if kind.startswith("DECIMAL") and kind.endswith(",3)"):
        return f"{text} || '0'"
    return f"coalesce(try(decode({column})), {text})" if kind == "BLOB" else text

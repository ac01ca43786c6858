"""Parquet files."""

from pathlib import Path

import numpy as np

from hushfed.task.tables.columns import Cells, Numbers, Sheet
from hushfed.task.tables.limits import check_shape
from hushfed.task.tables.store import Store, path_literal

_NUMERIC = {"FLOAT", "DOUBLE"} | {
    sign + size for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
}


def read_parquet(path: Path, name: str) -> Sheet:
    store, file = Store(), path_literal(path)
    store.rows("SET TimeZone = 'UTC'")
    titles = _titles(store, file)
    ((rows,),) = store.rows(f"SELECT num_rows FROM parquet_file_metadata({file})")
    check_shape(name, rows, len(titles))
    aliases = ", ".join(f"c{i}" for i in range(len(titles)))
    source = f"read_parquet({file}, hive_partitioning = false) AS file({aliases})"
    types = [row[1] for row in store.rows(f"DESCRIBE FROM {source}")]
    columns: dict[int, Cells] = {}
    if numeric := [i for i, kind in enumerate(types) if kind in _NUMERIC]:
        arrays = store.arrays(f"SELECT {', '.join(f'c{i}' for i in numeric)} FROM {source}")
        for i, array in zip(numeric, arrays, strict=True):
            columns[i] = Numbers(np.asarray(array), np.ma.getmaskarray(array))
    if others := [i for i, kind in enumerate(types) if kind not in _NUMERIC]:
        texts = ", ".join(f"coalesce({_as_text(f'c{i}', types[i])}, '') AS c{i}" for i in others)
        store.rows(f"CREATE TEMP TABLE cells AS SELECT {texts} FROM {source}")
        columns.update(zip(others, store.columns(others, rows), strict=True))
    return Sheet(titles, [columns[i] for i in range(len(titles))], rows)


def _titles(store: Store, file: str) -> list[str]:
    """The top-level names, from the schema: the reader would rename duplicates."""
    titles, nested = [], 0
    for title, children in store.rows(f"SELECT name, num_children FROM parquet_schema({file})")[1:]:
        if nested:
            nested -= 1
        else:
            titles.append(title)
        nested += children or 0
    return titles


def _as_text(column: str, kind: str) -> str:
    """Spelt as `cell_text` spells the same value in a data frame."""
    text = f"{column}::VARCHAR"
    if kind.startswith("DECIMAL") and kind.endswith(",3)"):
        return f"{text} || '0'"
    return f"coalesce(try(decode({column})), {text})" if kind == "BLOB" else text

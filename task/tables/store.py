"""Cells held in DuckDB, so that a large table costs no Python object for each."""

import functools
import glob
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.errors import InputError
from hushfed.task.model import Floats
from hushfed.task.tables.columns import Cell, Cells, Texts

if TYPE_CHECKING:
    import duckdb

_FETCH_ALL_ROWS = 2_000  # rows; up to here, a query for each column costs more than its cells
_MOST_CACHED = 100_000  # texts or numbers; more would double a large table's memory


@functools.cache
def _database() -> "duckdb.DuckDBPyConnection":
    import duckdb

    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "temp_directory": "",  # records never spill to disk
            "threads": 1,
        }
    )


class Store:
    """A DuckDB connection with one temporary table, `cells`, whose columns are c0, c1..."""

    def __init__(self) -> None:
        self._connection = _database().cursor()
        self._connection.execute("SET enable_progress_bar = false")
        self._lock = threading.Lock()

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        with self._lock:
            return self._connection.execute(query).fetchall()

    def arrays(self, query: str) -> list[NDArray[Any]]:
        with self._lock:
            result = self._connection.execute(query).fetchnumpy()
        return [np.asanyarray(array) for array in result.values()]

    def columns(self, positions: Sequence[int], rows: int) -> list[Cells]:
        if rows > _FETCH_ALL_ROWS:
            return [StoredColumn(self, position) for position in positions]
        arrays = self.arrays(f"SELECT {', '.join(f'c{i}' for i in positions)} FROM cells")
        return [Texts.of(cells.tolist()) for cells in arrays]


def literal(text: str) -> str:
    """Text as an SQL value. A bound parameter would make DuckDB import pandas."""
    return f"decode(from_hex('{text.encode(errors='surrogateescape').hex()}'))"


def path_literal(path: Path) -> str:
    """A path as an SQL value, escaped so that DuckDB takes it for no pattern or address."""
    text = path.absolute().as_posix()
    if "\\" in text and glob.escape(text) != text:  # DuckDB would split the pattern there
        raise InputError(f"{path} has both a backslash and one of * ? [ in its path. Rename it.")
    return literal(glob.escape(text))


class StoredColumn:
    """A text column of a store, with no nulls."""

    def __init__(self, store: Store, position: int) -> None:
        self._store = store
        self._name = f"c{position}"
        self._cached: dict[str | None, tuple[NDArray[np.bool_], Texts]] = {}
        self._values: Floats | None = None
        self._found: dict[tuple[str, str], list[tuple[Any, ...]]] = {}

    def texts(self) -> Texts:
        whole = (texts for unmatched, texts in self._cached.values() if unmatched.all())
        return next(whole, None) or self._not_matching(None)[1]

    def head(self, rows: int) -> list[str]:
        return [
            cell for (cell,) in self._store.rows(f"SELECT {self._name} FROM cells LIMIT {rows}")
        ]

    def plain_numbers(self, pattern: str) -> tuple[Floats, Texts]:
        unmatched, texts = self._not_matching(pattern)
        if unmatched.all():
            return np.full(len(unmatched), np.nan), texts
        return np.where(unmatched, np.nan, self._cast()), texts

    def find(self, pattern: str, holding: str = "") -> Cell | None:
        if (found := self._found.get((pattern, holding))) is None:
            found = self._found[pattern, holding] = self._store.rows(
                f"SELECT rowid + 1, {self._name} FROM cells WHERE CASE WHEN"
                f" contains({self._name}, {literal(holding)}) THEN {self._matches(pattern)} END"
                " LIMIT 1"
            )
        return Cell(*found[0]) if found else None

    def _cast(self) -> Floats:
        """The column cast to floats by DuckDB. Only the values of plain numbers are meaningful."""
        if self._values is not None:
            return self._values
        (values,) = self._store.arrays(
            f"SELECT coalesce(try_cast({self._name} AS DOUBLE),"
            f" try_cast(replace({self._name}, ',', '.') AS DOUBLE), 'inf') FROM cells"
        )
        if len(values) <= _MOST_CACHED:
            self._values = values
        return values

    def _matches(self, pattern: str) -> str:
        return f"regexp_full_match({self._name}, {literal(pattern)})"

    def _not_matching(self, pattern: str | None) -> tuple[NDArray[np.bool_], Texts]:
        """Which cells do not match, and their texts."""
        if pattern in self._cached:
            return self._cached[pattern]
        matches = "false" if pattern is None else self._matches(pattern)
        (cells,) = self._store.arrays(
            f"SELECT CASE WHEN NOT {matches} THEN {self._name} END FROM cells"
        )
        unmatched = ~np.ma.getmaskarray(cells)
        found = unmatched, Texts.of(np.asarray(cells)[unmatched].tolist())
        if len(found[1].distinct) <= _MOST_CACHED:
            self._cached[pattern] = found
        return found

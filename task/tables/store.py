"""DuckDB, which splits files into cells and parses plain numbers."""

import functools
import glob
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.errors import InputError
from hushfed.task.model import Floats
from hushfed.task.tables.limits import MAX_ROWS
from hushfed.task.tables.packed import Packed
from hushfed.task.threads import THREADS

if TYPE_CHECKING:
    import duckdb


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
            "arrow_large_buffer_size": True,  # 64-bit offsets
        }
    )


class Store:
    """A DuckDB connection."""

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

    def cells(self, query: str, skip: int = 0) -> list[Packed]:
        """The columns of a query that gives only text, less the first `skip` rows.

        A null may come as any text. It stops at some point after `MAX_ROWS` rows.
        """
        import duckdb

        try:
            with self._lock, self._in_threads():
                return [column[skip:] for column in self._streamed(query, MAX_ROWS + skip)]
        except RuntimeError as error:  # the stream keeps an error's text, and loses its class
            self.rows(f"SELECT count(COLUMNS(*)) FROM ({query})")
            raise duckdb.Error(str(error)) from error

    def floats(self, columns: Sequence[tuple[Packed, NDArray[np.bool_]]]) -> list[Floats]:
        """For columns that `cells` gave, each with its rows that hold plain numbers: their values.

        Those of the other rows mean nothing.
        """
        import nanoarrow as arrow

        if not columns:
            return []
        parts = arrow.Array.from_chunks([_as_arrow(cells, rows) for cells, rows in columns])
        text = "replace(cell, ',', '.')" if any(c.holds(b",") for c, _ in columns) else "cell"
        cast = f"try_cast({text} AS DOUBLE)"
        with self._lock:
            relation = self._connection.from_arrow(parts).project(f"coalesce({cast}, 'inf')")
            (values,) = relation.fetchnumpy().values()
        return np.split(np.asarray(values), len(columns))

    def lines(self, columns: Sequence[NDArray[Any]]) -> str:
        """A line for each row, with commas between its texts and its floats."""
        named = {f"c{i}": column for i, column in enumerate(columns)}
        # DuckDB takes NumPy's NaN for null.
        cells = ", ',', ".join(f"coalesce({name}::VARCHAR, 'nan')" for name in named)
        with self._lock:
            self._connection.register("block", named)
        return b"".join(
            memoryview(lines.content)[: lines.ends[-1]]
            for lines in self._streamed(f"SELECT concat({cells}, chr(10)) FROM block", MAX_ROWS)
        ).decode()

    @contextmanager
    def _in_threads(self) -> Iterator[None]:
        """They are ended again, so that the process can fork, and holds none while it idles."""
        self._connection.execute(f"SET threads = {THREADS}; SET streaming_buffer_size = '64MB'")
        try:
            yield
        finally:
            self._connection.execute("SET threads = 1")

    def _streamed(self, query: str, most: int) -> list[Packed]:
        import nanoarrow as arrow

        with arrow.c_array_stream(self._connection.sql(query)) as stream:
            columns = [(bytearray(), bytearray()) for _ in range(stream.get_schema().n_children)]
            rows = 0
            for batch in stream:
                for (content, lengths), cells in zip(columns, batch.view().children, strict=True):
                    edges = np.frombuffer(cells.buffer(1), np.int64)[cells.offset :]
                    content += memoryview(cells.buffer(2))[edges[0] : edges[-1]]
                    lengths += (edges[1:] - edges[:-1]).astype(np.int32).data
                if (rows := rows + len(batch)) > most:
                    break
        packed = []
        while columns:  # each one's lengths are freed in turn
            content, lengths = columns.pop(0)
            packed.append(Packed.of(content, np.frombuffer(lengths, np.int32)))
        return packed


def _as_arrow(cells: Packed, rows: NDArray[np.bool_]) -> Any:
    """A table whose one column, `cell`, is null but in these rows. The text is not copied."""
    import nanoarrow as arrow

    edges = np.concatenate([cells.starts, cells.ends[-1:]], dtype=np.int64)
    buffers = np.packbits(rows, bitorder="little"), edges, cells.content
    column = arrow.c_array_from_buffers(arrow.large_string(), len(cells), buffers)
    schema = arrow.struct({"cell": column.schema})
    return arrow.c_array_from_buffers(schema, len(cells), [None], children=[column])


def literal(text: str) -> str:
    """Text as an SQL value. A bound parameter would make DuckDB import pandas."""
    return f"decode(from_hex('{text.encode(errors='surrogateescape').hex()}'))"


def path_literal(path: Path) -> str:
    """A path as an SQL value, escaped so that DuckDB takes it for no pattern or address."""
    text = path.absolute().as_posix()
    if "\\" in text and glob.escape(text) != text:  # DuckDB would split the pattern there
        raise InputError(f"{path} has both a backslash and one of * ? [ in its path. Rename it.")
    return literal(glob.escape(text))

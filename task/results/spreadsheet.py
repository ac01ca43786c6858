"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from hushfed.task.tables.columns import Texts
from hushfed.task.tables.store import Store
from hushfed.task.threads import even_blocks, in_threads

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_HARMLESS = re.compile(r"[+-](\d+\.?\d*([eE][+-]?\d+)?)?")
_PLAIN = re.compile(r'\w[^",\r\n]*')  # needs neither quotes nor an apostrophe
_CELLS_AT_ONCE = 200_000


def as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Pass any text in `rows` through `as_text` first."""
    # Some Pythons quote a carriage return only if lines end with one, as they do by default.
    writer = csv.writer(SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n")))
    writer.writerow(map(as_text, header))
    writer.writerows(rows)


def write_columns(file: TextIO, columns: Mapping[str, Texts | NDArray[Any]]) -> None:
    """`write_csv` for many rows: Python would take a microsecond to spell each number."""
    write_csv(file, list(columns), [])
    arrays = [_cells(c) if isinstance(c, Texts) else _numbers(c) for c in columns.values()]
    blocks = even_blocks(len(arrays[0]), max(_CELLS_AT_ONCE // len(arrays), 2_000))
    with in_threads(
        lambda rows: Store().lines([a[rows.start : rows.stop] for a in arrays]), blocks
    ) as lines:
        file.writelines(lines)


def _numbers(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind == "f":
        return np.ascontiguousarray(values, np.float64)
    return _cells(Texts.of(list(map(str, values.tolist()))))


def _cells(texts: Texts) -> NDArray[np.object_]:
    plain = _PLAIN.fullmatch
    cells = [text if not text or plain(text) else _cell(text) for text in texts.distinct]
    return np.array(cells, object).take(texts.codes)


def _cell(text: str) -> str:
    line = io.StringIO()
    write_csv(line, [text], [])
    return line.getvalue().removesuffix("\n")

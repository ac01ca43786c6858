"""Tables that are already in memory. No data frame library is imported."""

import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from hushfed.task.errors import InputError
from hushfed.task.tables.columns import Cells, Numbers, Sheet, Texts
from hushfed.task.tables.keys import cell_text
from hushfed.task.tables.limits import check_shape

_NUMERIC = re.compile(r"(?P<integer>u?int)(8|16|32|64)|float|double", re.IGNORECASE)  # NumPy's


def read_frame(frame: Any, name: str) -> Sheet:
    pairs = list(_named_columns(frame, name))
    for title, values in pairs:
        listed = isinstance(values, Sized) and not isinstance(values, str | bytes | Mapping | set)
        if not listed or getattr(values, "ndim", 1) != 1:
            raise InputError(f"{name}: column {title!r} must be a list with a value for each row.")
        if len(values) != len(pairs[0][1]):
            raise InputError(
                f"{name}: column {title!r} has {len(values)} values, but {pairs[0][0]!r} has "
                f"{len(pairs[0][1])}. Give every column a value for each row."
            )
    rows = len(pairs[0][1]) if pairs else 0
    check_shape(name, rows, len(pairs))
    return Sheet(
        [str(title) for title, _ in pairs], [frame_column(values) for _, values in pairs], rows
    )


def _named_columns(frame: Any, name: str) -> Iterable[tuple[Any, Any]]:
    if hasattr(frame, "items"):  # a dict, or pandas
        return list(frame.items())
    if hasattr(frame, "get_columns"):  # polars
        return [(series.name, series) for series in frame.get_columns()]
    if hasattr(frame, "column_names"):  # pyarrow
        return zip(frame.column_names, frame.columns, strict=True)
    if isinstance(frame, Sequence) and all(isinstance(row, Mapping) for row in frame):
        titles = dict.fromkeys(title for row in frame for title in row)
        check_shape(name, len(frame), len(titles))
        return [(title, [row.get(title) for row in frame]) for title in titles]
    raise InputError(
        f"{name} is a {type(frame).__name__}. Give a path, a pandas, polars or pyarrow table, "
        "a dict of columns or a list of dicts."
    )


def frame_column(values: Any) -> Cells:
    if numeric := _NUMERIC.match(str(getattr(values, "dtype", getattr(values, "type", "")))):
        array = np.asanyarray(values)
        # Integers with nulls arrive as floats, which would merge long ids.
        if array.dtype.kind in ("iu" if numeric["integer"] else "f"):
            return Numbers(np.array(array), np.ma.getmaskarray(array).copy())
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":
        values = values.astype("datetime64[us]")  # finer units are listed as integers
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(values, method):
            values = getattr(values, method)()
            break
    if (types := set(map(type, values))) <= {float, type(None)}:
        return Numbers(np.array(values, np.float64), np.zeros(len(values), bool))
    return Texts.of(values if types == {str} else list(map(cell_text, values)))

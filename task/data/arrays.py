"""Data that is not a table: arrays, `.npz` files, Datasets and loader functions."""

import os
import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hushfed.task.data.inputs import as_array, joined, stacked
from hushfed.task.errors import InputError
from hushfed.task.plugins import call, is_function_name

MAX_NPZ_BYTES = 16 << 30
_FILE_ENDINGS = (
    *(".csv", ".tsv", ".txt", ".gz", ".parquet", ".npz"),
    *(".xlsx", ".xls", ".ods", ".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"),
)
_TARGET_NAMES = ("labels", "label", "targets", "target", "y")
_DATASET_MODULES = ("torch.utils.data", "datasets.arrow_dataset")  # PyTorch's and Hugging Face's


def is_pair(source: Any) -> bool:
    """Whether this is `(inputs, targets)`, and not two sites."""
    if not isinstance(source, tuple) or len(source) != 2:
        return False
    second = source[1]
    if isinstance(second, tuple):
        return not any(map(_has_parts, second[:1]))
    is_table = isinstance(second, str | os.PathLike | Mapping) or hasattr(second, "columns")
    return not (is_table or is_dataset(second))


def is_dataset(source: Any) -> bool:
    imported = filter(None, map(sys.modules.get, _DATASET_MODULES))
    return any(isinstance(source, module.Dataset) for module in imported)


def is_npz(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npz"


def is_loader(source: Any) -> bool:
    """Whether this names a function that gives the data, and not a file like `export:final.csv`."""
    if not is_function_name(source):
        return False
    path = Path(source)
    return not (path.exists() or path.suffix.lower() in _FILE_ENDINGS)


def is_arrays(source: Any) -> bool:
    """Whether this is one site's arrays or Dataset, and not a table, a column or several sites."""
    if isinstance(source, Mapping):  # a table's columns have one axis
        values = source.values()
        return all(map(_is_array, values)) and any(array.ndim > 1 for array in values)
    if isinstance(source, tuple) and len(source) > 2:
        return all(map(_is_array, source))
    return is_dataset(source) or (is_pair(source) and _has_parts(source[0]))


def identity(source: Any) -> object:
    """The same for two sources that have the very same inputs in memory."""
    if not (isinstance(source, tuple) and is_arrays(source)):
        return id(source)
    inputs = source[0] if is_pair(source) else source[:-1]
    if isinstance(inputs, Mapping):
        return frozenset(map(id, inputs.values()))
    return frozenset(map(id, inputs)) if isinstance(inputs, tuple) else id(inputs)


def loaded(source: Any) -> Any:
    """Any of this module's kinds as `(inputs, targets)`. A table is returned as it is.

    Several inputs come `joined`. The targets are `None` if there are none.
    """
    if is_loader(source):
        source = call(str(source))
    if is_npz(source):
        return _read_npz(Path(source))
    if is_dataset(source):
        return _read_dataset(source)
    if not is_arrays(source):
        return source
    inputs, targets = _split(source)
    if isinstance(inputs, tuple | list) and _are_inputs(inputs, targets):
        inputs = dict(enumerate(inputs))
    return joined(inputs) if isinstance(inputs, Mapping) else inputs, targets


def inputs_to_predict(source: Any, count: int) -> Any:
    """The inputs in a source that may have no targets, for a study that lists `count` inputs."""
    if is_loader(source):
        source = call(str(source))
    if is_npz(source):
        return _read_npz(Path(source), labelled=False)[0]
    if is_dataset(source):
        return _read_dataset(source, count)[0]
    if not (isinstance(source, Mapping) or is_arrays(source) or _are_bare(source, count)):
        return source
    inputs = _split(source, count)[0]
    if count and isinstance(inputs, tuple | list):
        inputs = dict(enumerate(inputs))
    return joined(inputs) if isinstance(inputs, Mapping) else inputs


def _is_array(value: Any) -> bool:
    return getattr(value, "ndim", 0) > 0 and not hasattr(value, "columns")


def _has_parts(value: Any) -> bool:
    return isinstance(value, tuple | list | Mapping) or np.ndim(value) > 0


def _are_inputs(parts: Sequence[Any], targets: Any) -> bool:
    """Whether these are several inputs, and not the rows of one."""
    if not (parts and all(map(_is_array, parts))):
        return False
    rows = len(targets) if _has_parts(targets) else None
    if len(parts) == rows:
        return len({part.ndim for part in parts}) > 1
    return rows is None or rows in map(len, parts)


def _are_bare(parts: Any, count: int) -> bool:
    """Whether these are `count` inputs in order, with no target after them."""
    if not (count > 1 and isinstance(parts, tuple | list) and len(parts) == count):
        return False
    first = parts[0]
    listed = isinstance(first, list) and any(map(_is_array, first[:1]))
    return not (listed or isinstance(first, tuple | Mapping))


def _split(given: Any, count: int = 0) -> tuple[Any, Any]:
    """The inputs and the target, of one example or of all. Several inputs are a dict."""
    if isinstance(given, Mapping):
        found = [key for key in given if str(key).lower() in _TARGET_NAMES]
        if len(found) > 1:
            raise InputError(f"{found[0]!r} and {found[1]!r} could both be the target: remove one")
        inputs = {key: value for key, value in given.items() if key not in found}
        return inputs, given[found[0]] if found else None
    if _are_bare(given, count):
        return dict(enumerate(given)), None
    *parts, target = given
    if not parts:
        raise InputError("the Dataset's items have no target. Make each a pair (input, target).")
    return parts[0] if len(parts) == 1 else dict(enumerate(parts)), target


def _read_npz(path: Path, *, labelled: bool = True) -> tuple[Any, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
                raise ValueError(f"it unpacks to over {MAX_NPZ_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            named = {name.lower(): name for name in arrays.files}
            for inputs, targets in (("inputs", "targets"), ("x", "y")):
                if inputs in named:
                    return arrays[named[inputs]], arrays.get(named.get(targets, targets))
            # NumPy calls the arrays that it was given in order arr_0, arr_1 and so on.
            parts, found = _split({re.sub(r"^arr_(?=\d+$)", "", n): a for n, a in arrays.items()})
            if labelled and found is None:
                raise ValueError(
                    f"it needs arrays named inputs and targets, or several inputs and targets; it "
                    f"has {arrays.files}"
                )
            return joined(parts), found
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _read_dataset(dataset: Any, count: int | None = None) -> tuple[Any, Any]:
    """Each item is read once, so a random transform is applied once.

    With `count`, as in `inputs_to_predict`, the targets are not wanted.
    """
    items = (dataset[i] for i in range(len(dataset))) if hasattr(dataset, "__len__") else dataset
    try:
        inputs, targets = zip(*(_example(item, count) for item in items), strict=True)
        return _stacked(inputs), np.stack(targets) if count is None else None
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(
            f"a Dataset must hold (input, target) pairs of one shape: {error}"
        ) from None


def _example(item: Any, count: int | None) -> tuple[Any, Any]:
    """One item's input, or a dict of its inputs; and its target."""
    inputs, target = _split(item, count or 0)
    if target is None and count is None and isinstance(item, Mapping):
        raise InputError(
            f"an item of the Dataset has no target: none of its keys {list(item)} is `labels` or "
            "`label`, or the value there is None"
        )
    if isinstance(target, Mapping):
        raise InputError("the Dataset's targets are dicts. Make each a number or an array.")
    # A tuple of numbers, or a list of equal rows, is one input.
    if (isinstance(inputs, tuple) and (count or any(map(_has_parts, inputs)))) or (
        isinstance(inputs, list) and len(set(map(np.shape, inputs))) > 1
    ):
        inputs = dict(enumerate(inputs))
    if not isinstance(inputs, Mapping):
        return np.asarray(inputs), np.asarray(target)
    return {name: as_array(name, value) for name, value in inputs.items()}, np.asarray(target)


def _stacked(examples: Sequence[Any]) -> Any:
    keys = {frozenset(example) if isinstance(example, dict) else None for example in examples}
    if len(keys) > 1:
        raise InputError("the Dataset's items must all have the same inputs, by name or in order")
    if keys == {None}:
        return np.stack(examples)
    return joined({name: stacked(name, [each[name] for each in examples]) for name in examples[0]})

"""Data that is not a table: arrays, `.npz` files, PyTorch datasets and loader functions."""

import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hushfed.task.errors import InputError
from hushfed.task.plugins import call, is_function_name

MAX_NPZ_BYTES = 16 << 30
_FILE_ENDINGS = (
    *(".csv", ".tsv", ".txt", ".gz", ".parquet", ".npz"),
    *(".xlsx", ".xls", ".ods", ".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"),
)
_ONE_INPUT = (
    "A model takes one array of inputs: join them into one, as with np.concatenate, and split it "
    "again inside the model."
)


def is_pair(source: Any) -> bool:
    """Whether this is `(inputs, targets)`, and not two sites."""
    if not isinstance(source, tuple) or len(source) != 2:
        return False
    second = source[1]
    if isinstance(second, tuple):
        return not any(map(np.ndim, second[:1]))
    is_table = isinstance(second, str | os.PathLike | Mapping) or hasattr(second, "columns")
    return not (is_table or is_dataset(second))


def is_dataset(source: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(source, data.Dataset)


def is_npz(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npz"


def is_loader(source: Any) -> bool:
    """Whether this names a function that gives the data, and not a file like `export:final.csv`."""
    if not is_function_name(source):
        return False
    path = Path(source)
    return not (path.exists() or path.suffix.lower() in _FILE_ENDINGS)


def check_one_input(source: Any) -> None:
    """Refuse `((a, b), targets)`, `(a, b, targets)` and inputs by name. It reads only shapes."""
    if isinstance(source, tuple) and len(source) > 2 and all(map(_is_array, source)):
        raise InputError(f"the data has {len(source)} arrays, not (inputs, targets). {_ONE_INPUT}")
    if not (is_pair(source) and _is_array(source[1])):
        return
    inputs, targets = source
    if isinstance(inputs, Mapping):
        raise InputError(f"the inputs are a dict. {_ONE_INPUT} For a table, pass the dict alone.")
    if (
        isinstance(inputs, tuple | list)
        and len(inputs) != len(targets)
        and {len(part) if _is_array(part) else None for part in inputs} == {len(targets)}
    ):
        raise InputError(f"the inputs are {len(inputs)} separate arrays. {_ONE_INPUT}")


def _is_array(value: Any) -> bool:
    return getattr(value, "ndim", 0) > 0 and not hasattr(value, "columns")


def loaded(source: Any) -> Any:
    """Any of this module's kinds as `(inputs, targets)`. A table is returned as it is."""
    if is_loader(source):
        source = call(str(source))
    check_one_input(source)
    if is_npz(source):
        return _read_npz(Path(source))
    return _read_dataset(source) if is_dataset(source) else source


def _read_npz(path: Path) -> tuple[Any, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
                raise ValueError(f"it unpacks to over {MAX_NPZ_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            named = {name.lower(): name for name in arrays.files}
            for inputs, targets in (("inputs", "targets"), ("x", "y")):
                if inputs in named:
                    return arrays[named[inputs]], arrays.get(named.get(targets, targets))
            raise ValueError(f"it needs arrays named inputs and targets, and has {arrays.files}")
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _read_dataset(dataset: Any) -> tuple[Any, Any]:
    """Each item is read once, so a random transform is applied once."""
    items = (dataset[i] for i in range(len(dataset))) if hasattr(dataset, "__len__") else dataset
    try:
        inputs, targets = zip(*map(_example, items), strict=True)
        return np.stack(inputs), np.stack(targets)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(
            f"a Dataset must hold (input, target) pairs of one shape: {error}"
        ) from None


def _example(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        raise InputError(
            f"the Dataset's items are dicts, with the keys {list(item)}. Make each a pair "
            "(input, target)."
        )
    *inputs, target = item
    if isinstance(target, Mapping):
        raise InputError("the Dataset's targets are dicts. Make each a number or an array.")
    if not inputs:
        raise InputError("the Dataset's items have no target. Make each a pair (input, target).")
    first = inputs[0]
    ragged = isinstance(first, tuple | list) and len(set(map(np.shape, first))) > 1
    if len(inputs) > 1 or ragged or isinstance(first, Mapping):
        raise InputError(f"the Dataset's items have several inputs. {_ONE_INPUT}")
    return np.asarray(first), np.asarray(target)

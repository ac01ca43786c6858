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
_FILE_ENDINGS = (".csv", ".tsv", ".txt", ".parquet", ".npz")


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


def loaded(source: Any) -> Any:
    """Any of this module's kinds as `(inputs, targets)`. A table is returned as it is."""
    if is_loader(source):
        source = call(str(source))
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
        inputs, targets = zip(*((np.asarray(x), np.asarray(y)) for x, y in items), strict=True)
        return np.stack(inputs), np.stack(targets)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"a Dataset must hold (input, target) pairs of one shape: {error}"
        ) from None

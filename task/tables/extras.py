"""The libraries that only some files need."""

import importlib
from typing import Any

from hushfed.task.errors import InputError


def library(module: str, extra: str, why: str) -> Any:
    """The module, or an `InputError` that says `why` and names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{why}, which needs {module.partition('.')[0]}. "
            f"Install the extra hushfed[{extra}]: in a clone, pip install '.[{extra}]'"
        ) from error

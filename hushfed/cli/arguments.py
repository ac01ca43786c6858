"""What no command can use: text that is not UTF-8, and a number too long to compute with."""

from collections.abc import Mapping
from pathlib import Path

from hushfed.task.errors import InputError
from hushfed.task.given import check_length, check_text, is_text


def check_arguments(arguments: Mapping[str, object]) -> None:
    for name, given in arguments.items():
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, str):
                check_text(f"the argument {name.replace('_', '-')}", value)
            check_length(name.replace("_", "-"), value)


def unusable_path(arguments: Mapping[str, object], error: Exception) -> InputError | None:
    """A path need not be UTF-8 until a library that takes only text gets it, and fails."""
    if isinstance(error, UnicodeError | TypeError):
        for given in arguments.values():
            for value in given if isinstance(given, list) else [given]:
                if isinstance(value, Path) and not is_text(path := str(value.absolute())):
                    return InputError(
                        f"the path {path} is not UTF-8, as it must be here; rename it"
                    )
    return None

"""What no command can use: text that is not UTF-8, and a number too long to compute with."""

from collections.abc import Mapping

from hushfed.task.given import check_length, check_text


def check_arguments(arguments: Mapping[str, object]) -> None:
    for name, given in arguments.items():
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, str):
                check_text(f"the argument {name.replace('_', '-')}", value)
            check_length(name.replace("_", "-"), value)

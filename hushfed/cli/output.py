"""Printing and exit codes. Users' text is shown as text, never as markup or terminal codes."""

import functools
import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import typer
from typer.core import TyperCommand

from hushfed.cli.arguments import check_arguments

BAD_INPUT, REFUSED = 2, 3
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    return _CONTROL.sub("\ufffd", str(text))


def say(text: str = "") -> None:
    typer.echo(plain(text))


def note(text: str) -> None:
    typer.echo(plain(text), err=True)


def say_json(content: dict[str, Any]) -> None:
    typer.echo(json.dumps(content, allow_nan=False))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(
        *(Column(_as_written(title), overflow="fold") for title in header), box=SIMPLE_HEAD
    )
    for row in rows:
        table.add_row(*map(_as_written, row))
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


def _as_written(cell: object) -> str:
    """Columns line up only if they are measured after stdout has spelled out what it lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return plain(cell).encode(encoding, sys.stdout.errors or "strict").decode(encoding)


class PlainHelpCommand(TyperCommand):
    """Typer before 0.21, which Flower needs, escapes `[required]` for Rich even in plain help."""

    def get_help(self, ctx: Any) -> str:
        return super().get_help(ctx).replace("\\[", "[")


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Show Hushfed's notes on stderr, and turn errors that a user can fix into exit codes."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        logger = logging.getLogger("hushfed")
        logger.handlers, logger.propagate = [_Notes()], False
        try:
            check_arguments(arguments)
            command(**arguments)
        except Exception as error:
            code = _exit_code(error)
            if code is None:
                raise
            note(f"Error: {error}")
            if arguments.get("as_json"):
                say_json({"error": str(error)})
            raise typer.Exit(code) from None

    return run


def _exit_code(error: Exception) -> int | None:
    from hushfed.task.errors import InputError, Refused

    if isinstance(error, InputError | OSError):
        return BAD_INPUT
    if isinstance(error, Refused):
        return REFUSED
    from hushfed.dp.errors import PrivacyBudgetExhausted
    from hushfed.dp.ledger import LedgerError  # last, as it loads the accountants

    return REFUSED if isinstance(error, PrivacyBudgetExhausted | LedgerError) else None


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))

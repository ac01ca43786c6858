"""A stdout or stderr that is closed, full or no longer read never stops a command's work.

Nor does one whose encoding lacks a character, as a file or a pipe on Windows lacks ε.
"""

import codecs
import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from hushfed.cli.output import BAD_INPUT, note

_READER_GONE = 141  # what a shell reports for a process that SIGPIPE ended
_SPELLED = {"ε": "epsilon", "δ": "delta", "α": "alpha", "μ": "mu", "ρ": "rho", "σ": "sigma"} | {
    "−": "-",
    "–": "-",
    "±": "+/-",
    "×": "x",
    "²": "^2",
    "√": "sqrt",
    "≤": "<=",
    "≥": ">=",
    "…": "...",
}


class _Outlet(io.RawIOBase):
    """Drops what cannot be written, and keeps the reason in `lost`."""

    def __init__(self, file: Any) -> None:
        self._file, self.needed = file, True
        self.lost: OSError | None = None

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._file.fileno())

    def isatty(self) -> bool:
        return bool(self._file.isatty())

    def write(self, content: Any) -> int:
        try:
            if (written := self._file.write(content)) is None:
                raise BlockingIOError(0, "its reader is too slow")
            return int(written)
        except OSError as error:
            self.lost = error
            return len(content)


@contextmanager
def guarded_streams() -> Iterator[None]:
    """A command that succeeds, but whose stdout was lost, exits with an error."""
    # A closed stream's number would go to the next file opened, and a library's warning into it.
    while (number := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(number, True)
    os.close(number)
    codecs.register_error("spelled", _spelled)
    (sys.stdout, outlet), (sys.stderr, _) = _guarded(sys.stdout, 1), _guarded(sys.stderr, 2)
    try:
        yield
    except SystemExit as ending:
        if ending.code:
            raise
    sys.stdout.flush()
    if outlet.lost and outlet.needed:
        broken_on_windows = sys.platform == "win32" and outlet.lost.errno == errno.EINVAL
        if isinstance(outlet.lost, BrokenPipeError) or broken_on_windows:
            sys.exit(_READER_GONE)
        note(f"Error: the command ran, but cannot write to stdout: {outlet.lost.strerror}")
        sys.exit(BAD_INPUT)


def do_without_stdout() -> None:
    """For a command that serves: what it prints is not its result."""
    if isinstance(outlet := getattr(getattr(sys.stdout, "buffer", None), "raw", None), _Outlet):
        outlet.needed = False


def stdout_for_data() -> TextIO:
    """For a table that a program will read. It is UTF-8 on every system, so no name is altered."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    return sys.stdout


def _spelled(error: UnicodeError) -> tuple[str, int]:
    """What to write for characters that the encoding lacks: a symbol's name, or an escape."""
    if not isinstance(error, UnicodeEncodeError):
        raise error
    text = "".join(_SPELLED.get(c, c) for c in error.object[error.start : error.end])
    return text.encode("ascii", "backslashreplace").decode(), error.end


def _guarded(stream: TextIO | None, number: int) -> tuple[TextIO, _Outlet]:
    file = stream.buffer if stream else io.FileIO(number, "w", closefd=False)
    outlet = _Outlet(getattr(file, "raw", file))
    return io.TextIOWrapper(
        io.BufferedWriter(outlet),
        encoding=stream.encoding if stream else "utf-8",
        errors="spelled",
        line_buffering=number == 2 or outlet.isatty(),
    ), outlet

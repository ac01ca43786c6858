"""A stdout or stderr that is closed, full or no longer read never stops a command's work."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from hushfed.cli.output import BAD_INPUT, note

_READER_GONE = 141  # what a shell reports for a process that SIGPIPE ended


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
    (sys.stdout, outlet), (sys.stderr, _) = _guarded(sys.stdout, 1), _guarded(sys.stderr, 2)
    try:
        yield
    except SystemExit as ending:
        if ending.code:
            raise
    sys.stdout.flush()
    if outlet.lost and outlet.needed:
        if isinstance(outlet.lost, BrokenPipeError):
            sys.exit(_READER_GONE)
        note(f"Error: the command ran, but cannot write to stdout: {outlet.lost.strerror}")
        sys.exit(BAD_INPUT)


def do_without_stdout() -> None:
    """For a command that serves: what it prints is not its result."""
    if isinstance(outlet := getattr(getattr(sys.stdout, "buffer", None), "raw", None), _Outlet):
        outlet.needed = False


def _guarded(stream: TextIO | None, number: int) -> tuple[TextIO, _Outlet]:
    file = stream.buffer if stream else io.FileIO(number, "w", closefd=False)
    outlet = _Outlet(getattr(file, "raw", file))
    return io.TextIOWrapper(
        io.BufferedWriter(outlet),
        encoding=stream.encoding if stream else "utf-8",
        errors="backslashreplace",
        line_buffering=number == 2 or outlet.isatty(),
    ), outlet

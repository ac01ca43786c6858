"""Ctrl-C ends a command with the code 130 and no traceback, whenever it comes."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from hushfed.cli import INTERRUPTED

_SHOW_CURSOR = b"\x1b[?25h"  # a progress bar hides it


@contextmanager
def ending_on_interrupt() -> Iterator[None]:
    """After a Ctrl-C the block raises `KeyboardInterrupt`, whatever a library made of it."""
    interrupted, other_hook = False, sys.unraisablehook

    def interrupt(_: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        interrupted = True
        if _is_importing(frame):  # libraries print, or swallow, what is raised while they load
            _end_now()
        raise KeyboardInterrupt

    def unraisable(event: "sys.UnraisableHookArgs") -> None:
        if event.exc_type is KeyboardInterrupt:  # it came in a finalizer, and would be lost
            _end_now()
        other_hook(event)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # not in a background job
        signal.signal(signal.SIGINT, interrupt)
        sys.unraisablehook = unraisable
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is interrupt:  # nothing can catch it from here on
            signal.signal(signal.SIGINT, lambda *_: _end_now())
        if interrupted:
            raise KeyboardInterrupt


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _end_now() -> None:
    """Like a crash, which everything that Hushfed stores is made to survive."""
    with suppress(OSError):
        if os.name == "posix" and os.isatty(2):
            os.write(2, _SHOW_CURSOR)
    os._exit(INTERRUPTED)

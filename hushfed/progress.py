"""A run's progress: in words, and as a bar in a notebook."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hushfed.task.figures import rounded_up

if TYPE_CHECKING:
    from hushfed.protos.admin_pb2 import RunStatus
    from hushfed.server.strategy import Progress

Show = Callable[["Progress | RunStatus"], None]
_REDRAW_SECONDS = 0.1


def in_words(step: "Progress | RunStatus") -> str:
    rounds = f", round {step.round}/{step.rounds}" if step.round else ""
    return f"{step.purpose}{rounds}, ε so far {rounded_up(step.epsilon)}"


@contextmanager
def notebook_progress() -> Iterator[Show]:
    """A bar that needs no widgets, and goes once the run ends. Outside a notebook, nothing."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield lambda _: None
        return
    shown, due = ipython.display.display({"text/plain": ""}, raw=True, display_id=True), 0.0

    def show(step: "Progress | RunStatus") -> None:
        nonlocal due
        if time.monotonic() >= due:
            due, words = time.monotonic() + _REDRAW_SECONDS, in_words(step)
            bar = f'<progress value="{step.round}" max="{step.rounds}"></progress>'
            shown.update(
                {"text/plain": words, "text/html": f"{bar} {html.escape(words)}"}, raw=True
            )

    try:
        yield show
    finally:
        shown.update({"text/plain": ""}, raw=True)

"""One of Flower's own grids, with replies handed over as they come."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from hushfed.protos.flower import has_expired

_POLL_SECONDS = 0.2  # small beside the seconds that a SuperNode takes to start a process


class PolledGrid:
    """Stands in for `grid`.

    Its own `send_and_receive` keeps every reply until the last, looks for them every 3 seconds,
    and does not look again when the time is up.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        # Flower goes through the messages twice, and gives None for one that it did not take.
        waiting = set(filter(None, self._grid.push_messages(list(messages))))
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while waiting and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            for reply in self._grid.pull_messages(list(waiting)):
                waiting.discard(reply.metadata.reply_to_message_id)
                if not has_expired(reply):  # a late site has not refused
                    yield reply

"""The coordinator's Flower `ServerApp`."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from flwr.app import Context, Message
from flwr.serverapp import Grid, ServerApp

from hushfed.server.grids.streaming import StreamingGrid
from hushfed.server.strategy import PrivateStrategy
from hushfed.task.errors import InputError
from hushfed.task.results.run import Run

_POLL_SECONDS = 0.2


def server_app(
    strategy_of: Callable[[Context], PrivateStrategy], finish: Callable[[Run], None]
) -> ServerApp:
    """Runs the strategy that `strategy_of` makes, and hands the result to `finish`."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        strategy = strategy_of(context)
        if not isinstance(grid, StreamingGrid):
            # Else the first node to connect would be the whole roster, and pay for a run alone.
            if strategy.plan.study.min_sites is None:
                raise InputError("set min_sites in the study: Flower's nodes connect one by one")
            grid = cast(Grid, _Polled(grid))
        strategy.start(grid)
        finish(strategy.run())

    return app


class _Polled:
    """One of Flower's grids, with replies handed over as they come.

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
                yield reply

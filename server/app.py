"""The coordinator's Flower `ServerApp`."""

from collections.abc import Callable
from typing import cast

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from hushfed.server.grids.streaming import StreamingGrid
from hushfed.server.grids.superlink import PolledGrid
from hushfed.server.strategy import PrivateStrategy
from hushfed.task.errors import InputError
from hushfed.task.results.run import Run


def server_app(
    strategy_of: Callable[[Context], PrivateStrategy], finish: Callable[[Run], None]
) -> ServerApp:
    """Make the coordinator's Flower `ServerApp`.

    Args:
        strategy_of: Makes the strategy from the run's context. On Flower's runtime its study must
            set `min_sites`, or the app raises `InputError`.
        finish: Gets the finished run, to save it.

    Returns:
        The app to name as `serverapp` in a Flower project.
    """
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        strategy = strategy_of(context)
        if not isinstance(grid, StreamingGrid):
            # Else the first node to connect would be the whole roster, and pay for a run alone.
            if strategy.plan.study.min_sites is None:
                raise InputError("set min_sites in the study: Flower's nodes connect one by one")
            grid = cast(Grid, PolledGrid(grid))
        strategy.start(grid)
        finish(strategy.run())

    return app

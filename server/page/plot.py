"""A run's ε by round, against its budget. It draws what the status showed, and nothing else."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from hushfed.protos.admin_pb2 import RunStatus

Point = tuple[float, float]


@dataclass(frozen=True)
class Plot:
    """In percent of the plot's area: across of the planned rounds, and down from the budget."""

    line: list[Point]
    now: Point
    ticks: dict[int, float]  # by round


def progress_plot(run: RunStatus, rises: Iterable[tuple[int, float]]) -> Plot:
    """`rises` are `QueuedRun.rises`, which may have got ahead of `run` while the page was made."""

    def place(round_: int, epsilon: float) -> Point:
        spent = epsilon / run.planned_epsilon if epsilon else 0
        return round(100 * round_ / run.rounds, 2), round(100 * (1 - spent), 2)

    known = [*(rise for rise in rises if rise[1] <= run.epsilon), (run.round, run.epsilon)]
    if known[0][0] <= 1:  # otherwise its start was not recorded, and is not drawn
        known.insert(0, (0, 0.0))
    line = [place(*known[0])]
    for (_, before), (round_, after) in pairwise(known):
        line += [place(round_, before), place(round_, after)]
    ticks = {run.rounds * quarter // 4 for quarter in range(5)}
    return Plot(line, line[-1], {tick: place(tick, 0)[0] for tick in sorted(ticks)})

"""What became of an attempt: its release, or why it does not count, and whose fault that is."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from time import monotonic

from flwr.app import Message
from flwr.serverapp import Grid

from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.server.grids.streaming import online_nodes, was_interrupted
from hushfed.server.rounds.attempt import Attempt
from hushfed.task.results.record import (
    CUT_SHORT,
    IMPOSSIBLE_TOTAL,
    LATE,
    LINK_LOST,
    MASKS_LEFT,
    NO_ANSWER,
)


@dataclass(frozen=True)
class AttemptVerdict:
    """`release` is for the job. Without one, `lost` says why. `faults` are by node."""

    release: Noised | None = None
    lost: str = ""
    faults: dict[int, str] = field(default_factory=dict)


def judged(
    attempt: Attempt,
    replies: Iterable[Message],
    grid: Grid,
    sites: Sequence[int],
    random: SecureRandom,
    on_release: Callable[[str, Noised], None],
) -> AttemptVerdict:
    tally = attempt.tally
    tally.count(replies)
    faults = dict(tally.failures)
    if tally.waiting and was_interrupted(grid):
        return AttemptVerdict(lost=CUT_SHORT, faults=faults)
    if tally.waiting:
        slow = online_nodes(grid) if monotonic() >= attempt.deadline else set()
        faults |= {node: LATE if node in slow else LINK_LOST for node in tally.waiting}
    release = attempt.release(sites, random)
    if release is None:
        return AttemptVerdict(lost=MASKS_LEFT if tally.present else NO_ANSWER, faults=faults)
    on_release(attempt.stage.name, release)
    if not attempt.accepts(release):
        return AttemptVerdict(lost=IMPOSSIBLE_TOTAL, faults=faults)
    return AttemptVerdict(release, faults=faults)

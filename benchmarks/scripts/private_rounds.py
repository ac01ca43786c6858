"""The time of a private round, through a real coordinator and real sites."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.scripts.deployment import MAX_EPSILON, Hub, check_attendance, start_hub
from benchmarks.scripts.processes import processes
from hushfed.administer import follow
from hushfed.protos.admin_pb2 import RunStatus
from hushfed.task.results.run import Run, load

SITES = 4
ROWS = 1000
WIDTH = 306  # of both hidden layers, which makes 100,675 parameters
CENTRAL = "--trust", "central"


@contextmanager
def joined_hub(*join_options: object, tables: Sequence[Path] = ()) -> Iterator[Hub]:
    """Sites that hold `tables`, or made-up ones, and have all confirmed the roster."""
    with processes() as group:
        hub, states = start_hub(group), []
        for number, (token, made_up) in enumerate(hub.invite(SITES, ROWS)):
            states.append(made_up.with_suffix(""))
            options = "--data", tables[number] if tables else made_up, "--max-epsilon", MAX_EPSILON
            group.start("hushfed", "join", token, "--state", states[-1], *options, *join_options)
        hub.wait_for(SITES)
        hub.confirm_roster(states)
        yield hub


def private_round(hub: Hub, study: Path, rounds: int | None = None) -> tuple[float, Run]:
    """Mean seconds, so that checkpoints and accounting count too, and the run.

    With no `rounds`, it has as many as the study does.
    """
    seen: list[tuple[float, int]] = []

    def note(status: RunStatus) -> None:
        if status.state == "running" and status.purpose == "training":
            seen.append((time.perf_counter(), status.round))

    options = ("--rounds", rounds) if rounds else ()
    name = hub.train(study, *options, "--detach").strip()
    follow(hub.state, name, note)
    result = load(hub.state / "runs" / name / "result")
    check_attendance(result, SITES, rounds or result.study.rounds)
    # From the second status, since the first round also sets each site's tick.
    (began, first), (ended, last) = seen[1], seen[-1]
    return (ended - began) / (last - first), result

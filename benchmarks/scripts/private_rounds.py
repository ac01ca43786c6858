"""The time of a private round, through a real coordinator and real sites."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.scripts.deployment import MAX_EPSILON, Hub, check_attendance, start_hub
from benchmarks.scripts.processes import processes
from hushfed.administer import follow
from hushfed.protos.admin_pb2 import RunStatus
from hushfed.task.results.run import load

SITES = 4
ROWS = 1000
WIDTH = 306  # of both hidden layers, which makes 100,675 parameters


@contextmanager
def joined_hub(*join_options: object) -> Iterator[Hub]:
    with processes() as group:
        hub = start_hub(group)
        for token, table in hub.invite(SITES, ROWS):
            options = ("--state", table.with_suffix(""), "--max-epsilon", MAX_EPSILON)
            group.start("hushfed", "join", token, "--data", table, *options, *join_options)
        hub.wait_for(SITES)
        yield hub


def private_round(hub: Hub, rounds: int, trust: str = "central") -> tuple[float, int]:
    """Mean seconds, so that checkpoints and accounting count too, and the model's size."""
    seen: list[tuple[float, int]] = []

    def note(status: RunStatus) -> None:
        if status.state == "running" and status.purpose == "training":
            seen.append((time.perf_counter(), status.round))

    name = hub.train(WIDTH, rounds, "--detach", trust=trust).strip()
    follow(hub.state, name, note)
    result = load(hub.state / "runs" / name / "result")
    check_attendance(result, SITES, rounds)
    # From the second status, since the first round also sets each site's clock.
    (began, first), (ended, last) = seen[1], seen[-1]
    return (ended - began) / (last - first), len(result.parameters)

"""Whole runs with few sites and with many: the coordinator's peak memory for two models.

The coordinator is a real process. So that they fit on one machine, sites share processes.
"""

import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import Row, Skipped, Timing
from benchmarks.scripts.deployment import Hub, check_attendance, start_hub
from benchmarks.scripts.processes import processes
from hushfed.task.results.run import load

FEW, MANY = 20, 200
ROWS = 100
WIDTHS = (500, 1400)  # of both hidden layers; the smaller goes first, since a peak only rises
ROUNDS = 2
# Holding every reply would make this 1. A connection's buffers are the same for both models.
MAX_COPIES_PER_SITE = 0.1


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int
    model_bytes: int


def run() -> Iterator[Row]:
    if sys.platform != "linux":
        raise Skipped("only Linux tells a running process's peak memory")
    fleets = {sites: measure(sites) for sites in (FEW, MANY)}
    for sites, runs in fleets.items():
        for one in runs:
            yield Row(
                f"{sites} sites, {ROUNDS} rounds, a {one.model_bytes / 1e6:.0f} MB model",
                str(Timing(one.seconds, f"coordinator's peak {one.peak_bytes / 1e6:.0f} MB")),
            )
    small, large = (
        (many.peak_bytes - few.peak_bytes) / (MANY - FEW)
        for few, many in zip(fleets[FEW], fleets[MANY], strict=True)
    )
    copies = (large - small) / (fleets[FEW][1].model_bytes - fleets[FEW][0].model_bytes)
    yield Row(
        "Copies of the model that the coordinator holds for each added site",
        f"{copies:.2f} (a site adds {small / 1e6:.1f} MB, or {large / 1e6:.1f} with the larger)",
        target=f"under {MAX_COPIES_PER_SITE}",
        met=copies < MAX_COPIES_PER_SITE,
    )


def measure(sites: int) -> list[Measured]:
    with processes() as group:
        hub = start_hub(group)
        hub.start_in_threads(hub.invite(sites, ROWS), "central")
        return [_train(hub, sites, width) for width in WIDTHS]


def _train(hub: Hub, sites: int, width: int) -> Measured:
    folder, start = hub.group.folder / f"run-{width}", time.perf_counter()
    hub.train(hub.perceptron(width), "--rounds", ROUNDS, "--out", folder)
    seconds, result = time.perf_counter() - start, load(folder)
    check_attendance(result, sites, ROUNDS)
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{hub.pid}/status").read_text())
    return Measured(seconds, 1024 * int(kilobytes), result.parameters.nbytes)

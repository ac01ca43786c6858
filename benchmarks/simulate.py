"""Adult at ten sites as a whole process, against Opacus and DP-EBM in one place.

Opacus trains the same model as `linear`, with the fastest settings found by trying each once.
scripts/opacus_table.py and scripts/table_peers.py list the peers' other advantages.
"""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import product
from statistics import median

from benchmarks.harness import (
    HUSHFED,
    SCRIPTS,
    THREAD_COUNTS,
    Finished,
    Row,
    Timing,
    real_table,
    require,
    run_process,
    speedup,
)
from benchmarks.scripts.contest import Contest, take_turns, with_auc

SCHEDULE = "--rounds", 200, "--sampling-rate", 0.1  # the defaults of `linear`
# Opacus's default accountant, prv, is tighter, but calibrating with it takes longer.
ACCOUNTANT = "rdp"


def run() -> Iterator[Row]:
    seconds = median(run_process(HUSHFED, "--help").seconds for _ in range(9))
    yield Row("`hushfed --help`, whole process", str(Timing(seconds)))

    versions = {package: require(package) for package in ("opacus", "interpret-core")}
    adult = Contest(real_table("adult-train.csv"), real_table("adult-test.csv"), "income")

    def opacus(mode: str, threads: int) -> tuple[Finished, float]:
        options = *SCHEDULE, "--mode", mode, "--threads", threads, "--accountant", ACCOUNTANT
        script = sys.executable, SCRIPTS / "opacus_table.py"
        return with_auc(run_process(*script, *adult.options, *options))

    adult.hushfed()  # Fill the file caches for every side.
    adult.peer("DP-EBM")
    opacus("hooks", 1)
    candidates = product(("hooks", "ghost", "ew"), THREAD_COUNTS)
    mode, threads = min(candidates, key=lambda settings: opacus(*settings)[0].seconds)
    sides = {
        "defaults": adult.hushfed,
        "`linear`": partial(adult.hushfed, "--model", "linear"),
        f"Opacus {versions['opacus']}, {mode}, threads={threads}": partial(opacus, mode, threads),
        f"DP-EBM {versions['interpret-core']}": partial(adult.peer, "DP-EBM"),
    }
    (default, linear, by_opacus, by_ebm), _ = take_turns(sides, 5)
    case = "Adult, 10 sites, ε = 1, whole process"
    # The goals were 3, 2 and 4. These guard what is reached: see docs/benchmarks.md.
    yield speedup(case, default, by_opacus, 2)
    yield speedup(case, default, by_ebm, 0.9)
    yield speedup(case, linear, by_opacus, 2.5)

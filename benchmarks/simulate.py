"""The main job as a whole process, against Opacus training the same model in one place.

That model is `linear`. A second row has Hushfed's default model, with the rounds and sampling rate
that it picks, against the same Opacus runs. Opacus runs with the fastest settings found by trying
each once; scripts/opacus_table.py lists its other advantages.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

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
    side_by_side,
    speedup,
)

JOB = "--label", "income", "--epsilon", 1, "--delta", 1e-6
SCHEDULE = "--rounds", 200, "--sampling-rate", 0.1
LINEAR = "--model", "linear", *SCHEDULE
# Opacus's default accountant, prv, is tighter, but calibrating with it takes longer.
ACCOUNTANT = "rdp"


def run() -> Iterator[Row]:
    seconds = median(run_process(HUSHFED, "--help").seconds for _ in range(9))
    yield Row("`hushfed --help`, whole process", str(Timing(seconds)))

    version = require("opacus")
    job = ("--data", real_table("adult-train.csv"), "--test", real_table("adult-test.csv"), *JOB)

    def hushfed(*model: str | float) -> Finished:
        with TemporaryDirectory() as folder:
            options = ("--sites", 10, "--json", "--out", Path(folder, "run"))
            return run_process(HUSHFED, "simulate", *job, *model, *options)

    def opacus(mode: str, threads: int) -> Finished:
        options = ("--mode", mode, "--threads", threads, "--accountant", ACCOUNTANT)
        return run_process(sys.executable, SCRIPTS / "opacus_table.py", *job, *SCHEDULE, *options)

    hushfed()  # Fill the file caches for both sides.
    opacus("hooks", 1)
    candidates = product(("hooks", "ghost", "ew"), THREAD_COUNTS)
    mode, threads = min(candidates, key=lambda settings: opacus(*settings).seconds)
    sides: dict[str, Callable[[], Finished]] = {
        "`linear`, 10 sites": partial(hushfed, *LINEAR),
        "defaults, 10 sites": hushfed,
        f"Opacus {version}, {mode}, {ACCOUNTANT}, threads={threads}": partial(
            opacus, mode, threads
        ),
    }
    aucs = defaultdict(list)

    def trial(side: str) -> float:
        finished = sides[side]()
        aucs[side].append(json.loads(finished.output)["metrics"]["test"]["auc"])
        return finished.seconds

    medians = side_by_side({side: partial(trial, side) for side in sides})
    linear, default, peer = (
        Timing(medians[side], f"{side}; AUC {median(aucs[side]):.4f}") for side in sides
    )
    yield speedup("Adult, logistic regression, 200 rounds, ε = 1, whole process", linear, peer, 3)
    yield speedup("Adult, the default model against that, ε = 1, whole process", default, peer)

"""Whole processes that take turns at one table: `hushfed simulate`, and its peers."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.harness import HUSHFED, SCRIPTS, Finished, Timing, run_process, side_by_side

BUDGET = "--epsilon", 1, "--delta", 1e-6
Side = Callable[[], tuple[Finished, float]]  # a process, and its test AUC


@dataclass(frozen=True)
class Contest:
    """A table with a label of two classes, and its test rows."""

    train: Path
    test: Path
    label: str

    @property
    def options(self) -> tuple[str | float | Path, ...]:
        return "--data", self.train, "--test", self.test, "--label", self.label, *BUDGET

    def hushfed(
        self, *options: str | float, sites: int = 10, program: Sequence[str | Path] = (HUSHFED,)
    ) -> tuple[Finished, float]:
        with TemporaryDirectory() as folder:
            own = "--sites", sites, "--json", "--out", Path(folder, "run")
            return with_auc(run_process(*program, "simulate", *self.options, *options, *own))

    def peer(self, model: str) -> tuple[Finished, float]:
        """One of table_peers.py's."""
        with TemporaryDirectory() as folder:
            out = Path(folder, "predictions.npz")
            own = "--task", "classification", "--seed", 0, "--out", out
            done = run_process(
                sys.executable, SCRIPTS / "table_peers.py", model, *self.options, *own
            )
            labels = duckdb.read_csv(self.test, all_varchar=True)[self.label].fetchnumpy()
            with np.load(out) as saved:
                found = labels[self.label] == saved["classes"][1], saved["values"][:, 1]
            return done, roc_auc_score(*found)


def with_auc(done: Finished) -> tuple[Finished, float]:
    return done, json.loads(done.output)["metrics"]["test"]["auc"]


def take_turns(sides: Mapping[str, Side], turns: int) -> tuple[list[Timing], list[int]]:
    """Each side's median time, noted with its AUC; and its largest peak of memory."""
    aucs, peaks = defaultdict(list), defaultdict(list)

    def trial(side: str) -> float:
        done, auc = sides[side]()
        aucs[side].append(auc)
        peaks[side].append(done.peak_bytes)
        return done.seconds

    times = side_by_side({side: partial(trial, side) for side in sides}, turns)
    timings = [Timing(times[side], f"{side}; AUC {median(aucs[side]):.3f}") for side in sides]
    return timings, [max(peaks[side]) for side in sides]

"""One job on a CSV file at several sizes, smallest first: `JOB FOLDER SIZE...`, each as JSON.

It prints each size's CPU seconds and how far the peak memory has risen. A small run goes first, so
that neither figure holds any of the start-up.
"""

import json
import logging
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

import hushfed

LABEL = "y"


@dataclass(frozen=True)
class Size:
    rows: int = 10_000
    columns: int = 12  # every third holds three categories, so `estimate` has 4 terms for 3
    sites: int = 10
    rounds: int = 60  # only `train` lets a study choose


WARM_UP = Size(rows=3000, columns=3, sites=3, rounds=2)


def table(folder: Path, size: Size) -> Path:
    path = folder / f"{size.rows}-{size.columns}.csv"
    if not path.exists():
        generator = np.random.default_rng(0)
        values = generator.normal(size=(size.rows, size.columns))
        logits = 2 * values @ generator.normal(size=size.columns) / np.sqrt(size.columns)
        cells = values.round(2).astype(object)
        cells[:, 2::3] = np.array(["low", "mid", "high"])[np.digitize(values[:, 2::3], [-1, 0])]
        labels = np.where(generator.logistic(size=size.rows) < logits, "yes", "no")
        header = ",".join([*(f"x{n}" for n in range(size.columns)), LABEL])
        np.savetxt(path, np.column_stack([cells, labels]), "%s", ",", header=header, comments="")
    return path


def saved_model(folder: Path, size: Size) -> Path:
    """A run for `evaluate` to score."""
    path = folder / f"model-{size.columns}"
    if not path.exists():
        data = table(folder, replace(Size(), columns=size.columns))
        hushfed.simulate(data, label=LABEL, epsilon=8, rounds=10).save(path)
    return path


def work(job: str, folder: Path, size: Size) -> Callable[[], object]:
    """From reading the file to writing the report. Any input that is not there is made now."""
    settings: dict[str, object] = {"job": job, "label": LABEL, "sites": size.sites}
    if job == "train":
        settings["rounds"] = size.rounds
    if job == "evaluate":
        settings["run"] = saved_model(folder, size)
    simulate = partial(hushfed.simulate, table(folder, size), None, **settings)
    return lambda: simulate().save(Path(mkdtemp(dir=folder), "run"))


def _peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(job: str, folder: str, *sizes: str) -> None:
    logging.disable(logging.WARNING)
    work(job, Path(folder), WARM_UP)()
    before = _peak_bytes()
    for size in sizes:
        call, began = work(job, Path(folder), Size(**json.loads(size))), time.process_time()
        call()
        print(json.dumps([time.process_time() - began, _peak_bytes() - before]))


if __name__ == "__main__":
    main(*sys.argv[1:])

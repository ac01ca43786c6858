"""At ten times the usual size, CPU time and peak memory grow no faster than the work does.

Start-up is left out of every figure, as it would hide a square law.
"""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import CORES, Row, Skipped, Timing, run_process
from benchmarks.scripts.job_growth import WARM_UP, Size, work

USUAL, USUAL_RUNS = Size(), 10
AXES = {
    "train": ("rows", "columns", "sites", "rounds"),
    **dict.fromkeys(("describe", "estimate", "evaluate"), ("rows", "columns", "sites")),
}
LINEAR = 15  # ten, and a margin for caches and a noisy machine
SQUARE = 100  # `estimate` releases a value for each pair of terms
# A smaller rise in a process's peak is partly hidden by what the warm-up left allocated.
LEAST_JOB_BYTES = 10e6

Cost = Sequence[float]  # seconds and bytes


def run() -> Iterator[Row]:
    if sys.platform != "linux":
        raise Skipped("it reads peak memory as Linux gives it")
    logging.getLogger("hushfed").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder, ThreadPoolExecutor(min(CORES, 4)) as pool:
        few = pool.submit(_administration, USUAL.sites, USUAL_RUNS, 10 * USUAL_RUNS)
        many = pool.submit(_administration, 10 * USUAL.sites, USUAL_RUNS)
        cases = [(job, axis) for job, axes in AXES.items() for axis in axes]
        for job, axis in cases:  # here, so that making the inputs is in no process's peak
            for size in (WARM_UP, USUAL, _tenfold(axis)):
                work(job, Path(folder), size)
        yield from pool.map(lambda case: _job_row(folder, *case), cases)
        (usual, more_runs), (more_sites,) = few.result(), many.result()
    for task, cost in usual.items():
        by_sites, by_runs = _ratios(cost, more_sites[task]), _ratios(cost, more_runs[task])
        yield Row(
            f"{task}: 10x the sites; 10x the ended runs",
            f"{Timing(cost[0])} to {Timing(more_sites[task][0])}; {Timing(more_runs[task][0])}",
            ratio=f"{_in_words(by_sites)}; {_in_words(by_runs)}",
            target=f"under {LINEAR}x",
            met=max(*by_sites, *by_runs) < LINEAR,
        )


def _tenfold(axis: str) -> Size:
    return replace(USUAL, **{axis: 10 * getattr(USUAL, axis)})


def _job_row(folder: str, job: str, axis: str) -> Row:
    sizes = [json.dumps(vars(size)) for size in (USUAL, _tenfold(axis))]
    usual, large = map(json.loads, _lines("job_growth", job, folder, *sizes))
    ratios = _ratios((usual[0], max(usual[1], LEAST_JOB_BYTES)), large)
    most = SQUARE if (job, axis) == ("estimate", "columns") else LINEAR
    return Row(
        f"{job}: {getattr(USUAL, axis):,} to {getattr(_tenfold(axis), axis):,} {axis}",
        " to ".join(
            str(Timing(seconds, f"{peak / 1e6:.0f} MB")) for seconds, peak in (usual, large)
        ),
        ratio=_in_words(ratios),
        target=f"under {most}x",
        met=max(ratios) < most,
    )


def _administration(sites: int, *ended_runs: int) -> list[dict[str, Cost]]:
    return list(map(json.loads, _lines("admin_growth", sites, *ended_runs)))


def _lines(script: str, *words: str | int) -> list[str]:
    module = f"benchmarks.scripts.{script}"
    return run_process(sys.executable, "-m", module, *words).output.splitlines()


def _ratios(usual: Cost, large: Cost) -> list[float]:
    return [after / before for before, after in zip(usual, large, strict=True)]


def _in_words(ratios: Sequence[float]) -> str:
    return "time {:.1f}x, memory {:.1f}x".format(*ratios)

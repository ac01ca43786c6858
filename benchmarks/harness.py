"""Timing, whole-process measurement and the table of results."""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from unittest.mock import patch

SCRIPTS = Path(__file__).parent / "scripts"
HUSHFED = Path(sysconfig.get_path("scripts")) / "hushfed"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREAD_COUNTS = sorted({1, min(4, CORES), CORES})


class Skipped(Exception):
    """A benchmark cannot run here. The text says what it lacks."""


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is None where there is no target."""

    case: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Timing:
    """Seconds, and the settings or result to show beside them."""

    seconds: float
    note: str = ""

    def __str__(self) -> str:
        scale, unit = next(
            (step for step in ((1, "s"), (1e-3, "ms")) if self.seconds >= step[0]), (1e-6, "µs")
        )
        return f"{self.seconds / scale:.3g} {unit}" + (f" ({self.note})" if self.note else "")


@dataclass(frozen=True)
class Finished:
    """A process that succeeded."""

    seconds: float
    peak_bytes: int
    output: str


def speedup(case: str, ours: Timing, peer: Timing, target: float | None = None) -> Row:
    """A row whose target is to be at least `target` times as fast as the peer."""
    ratio = peer.seconds / ours.seconds
    shown = (case, str(ours), str(peer), f"{ratio:.2f}x")
    return Row(*shown) if target is None else Row(*shown, f"{target:g}x", ratio >= target)


def require(package: str) -> str:
    """The installed package's version. Skips the benchmark if there is none."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise Skipped(f"{package} is not installed: pip install -e '.[benchmark]'") from None


def real_table(name: str) -> Path:
    """The table of this name in $HUSHFED_TABLES. Skips the benchmark if it is not there."""
    folder = os.environ.get("HUSHFED_TABLES")
    if not folder or not Path(folder, name).is_file():
        raise Skipped(f"set HUSHFED_TABLES to a folder that holds {name}")
    return Path(folder, name).resolve()


def time_call(call: Callable[[], object], seconds: float = 0.15) -> float:
    """The median time of one call, repeated for about `seconds` after as long a warm-up.

    The warm-up also lets another library's idle threads stop spinning.
    """

    def repeat() -> Iterable[float]:
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            call()
            yield time.perf_counter() - start

    median(repeat())
    return median(repeat())


def side_by_side(trials: Mapping[str, Callable[[], float]], turns: int = 5) -> dict[str, float]:
    """Each trial's median result. They take turns, so that drift falls on all of them alike."""
    results = [{name: trial() for name, trial in trials.items()} for _ in range(turns)]
    return {name: median(turn[name] for turn in results) for name in trials}


def as_installed() -> dict[str, str]:
    """The environment for a timed process. An installed package has its bytecode."""
    return {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}


def run_process(*command: str | float | Path) -> Finished:
    """Run a command to its end. Raises RuntimeError, with its error output, if it fails."""
    words = [str(word) for word in command]
    launcher = [sys.executable, str(SCRIPTS / "measure.py")]
    environment = as_installed()
    environment["OPENBLAS_THREAD_TIMEOUT"] = "20"  # as `hushfed` sets, so that peers gain too
    done = subprocess.run(
        [*launcher, *words], capture_output=True, text=True, check=False, env=environment
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr}")
    return Finished(**json.loads(done.stdout))


@contextmanager
def workers() -> Iterator[ProcessPoolExecutor]:
    """A process for each core. They fill every core, so each has one thread."""
    with (
        patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"),
        ProcessPoolExecutor(mp_context=get_context("spawn")) as pool,
    ):
        yield pool


def machine() -> str:
    """What the figures were measured on."""
    settings = [f"{k}={v}" for k, v in os.environ.items() if k.startswith(("OPENBLAS_", "OMP_"))]
    facts = [
        f"{platform.system()} {platform.machine()}",
        f"{CORES} cores",
        f"Python {platform.python_version()}",
        f"NumPy {require('numpy')}",
    ]
    return ", ".join(facts + sorted(settings)) + "."


def table(rows: Iterable[Row]) -> str:
    """The rows as a Markdown table, padded to read well in a terminal too."""
    verdicts = {True: "yes", False: "NO", None: ""}
    lines = [("Case", "Hushfed", "Best peer", "Ratio", "Target", "Met?")]
    lines += [(r.case, r.ours, r.peer, r.ratio, r.target, verdicts[r.met]) for r in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    cells = [list(map(str.ljust, line, widths)) for line in lines]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)

"""What `distributed` trust costs: against `central` trust, and against Flower's SecAgg+."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import (
    Row,
    Timing,
    require,
    run_process,
    side_by_side,
    speedup,
    time_call,
)
from benchmarks.scripts.deployment import Hub, adult_at
from benchmarks.scripts.private_rounds import CENTRAL, ROWS, SITES, WIDTH, joined_hub, private_round
from benchmarks.scripts.secure_sums import flower_round, hushfed_round

ROUNDS = 200  # of the perceptron
MOST_SLOWDOWN = 2
VALUES = 100_000
TOLERANCE = 2e-5  # for each site's rounding


def run() -> Iterator[Row]:
    for sites in (4, 10):
        yield masking(sites)
    yield deployed_rounds(
        f"{SITES} sites of {ROWS:,} rows", lambda hub: hub.perceptron(WIDTH), rounds=ROUNDS
    )
    yield on_adult()


def on_adult() -> Row:
    """The default model, with its default rounds."""
    with TemporaryDirectory() as folder:
        study, tables = Path(folder, "study.toml"), [Path(folder, f"{n}.csv") for n in range(SITES)]
        run_process("hushfed", "init", adult_at(tables), "--label", "income", "--out", study)
        return deployed_rounds(
            f"the default model on Adult at {SITES} sites", lambda _: study, tables
        )


def deployed_rounds(
    case: str, study: Callable[[Hub], Path], tables: Sequence[Path] = (), rounds: int | None = None
) -> Row:
    """Sites with default options, against sites that accept `central`."""
    sizes = set()

    def timed(hub: Hub, trust: str) -> float:
        seconds, run = private_round(hub, study(hub), rounds)
        if run.study.trust != trust:
            raise RuntimeError(f"the run's trust was {run.study.trust}, not {trust}")
        sizes.add(len(run.parameters))
        return seconds

    with joined_hub(*CENTRAL, tables=tables) as trusting, joined_hub(tables=tables) as default:
        hubs = {"central": trusting, "distributed": default}
        times = side_by_side({t: partial(timed, hub, t) for t, hub in hubs.items()}, turns=3)
    central, ours = (
        Timing(times["central"], "`central`"),
        Timing(times["distributed"], "default options"),
    )
    ratio = ours.seconds / central.seconds
    return Row(
        f"A `distributed` round, {case}, {max(sizes):,} parameters",
        str(ours),
        str(central),
        f"{ratio:.2f}x as long",
        f"at most {MOST_SLOWDOWN}x",
        ratio <= MOST_SLOWDOWN,
    )


def masking(sites: int) -> Row:
    values = np.random.default_rng(sites).uniform(-1, 1, (sites, VALUES)).astype(np.float32)
    rounds = {
        "keys agreed once a run": hushfed_round(values),
        f"Flower {require('flwr')} SecAgg+, 3 shares": flower_round(values),
    }
    for name, total in rounds.items():
        error = np.abs(total() - values.sum(axis=0, dtype=np.float64)).max()
        if not error <= sites * TOLERANCE:
            raise RuntimeError(f"the total is wrong by {error:g} ({name})")
    trials = {name: partial(time_call, total) for name, total in rounds.items()}
    times = side_by_side(trials, turns=3)
    ours, peer = (Timing(seconds, name) for name, seconds in times.items())
    return speedup(f"A masked sum in one process, {sites} sites, {VALUES:,} values", ours, peer, 2)

"""Accountants against dp_accounting, Opacus and dp-accelerator, on fresh settings at every call."""

import logging
import math
import os
import random
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from types import ModuleType
from typing import Any

from benchmarks.harness import Row, Timing, require, side_by_side, speedup, time_call
from hushfed import dp
from hushfed.dp.gate import Gate
from hushfed.dp.ledger import Ledger
from hushfed.dp.release import Release

DELTA = 1e-5
# Noise multiplier, sampling rate and steps, typical of DP-SGD.
SETTINGS = [
    (1.1, 0.004, 14_000),
    (0.8, 0.001, 100_000),
    (2, 0.1, 100),
    (1, 0.02, 1000),
    (0.6, 0.001, 5000),
    (9.4, 0.33, 2000),
]
# The ranges of the noise multiplier, sampling rate, steps and δ, each even in its logarithm.
SPREAD = [(0.4, 100), (1e-5, 1), (1, 1e6), (1e-12, 1e-3)]
SPREAD_SEED = int(os.environ.get("HUSHFED_SPREAD_SEED", "1"))
# dp_accounting's PLD takes time and memory in step with ε, so settings above this are left out.
LARGEST_PLD_EPSILON = 50
Query = Callable[[float, float, int], float]
Setting = tuple[float, float, int, float]


def run() -> Iterator[Row]:
    for package in ("dp-accounting", "opacus", "dp-accelerator"):
        require(package)
    import dp_accounting as google
    from dp_accelerator import DPSGDAccountant

    logging.getLogger("absl").setLevel(logging.ERROR)
    pld, rdp = partial(_query, dp, dp.PLDAccountant), partial(_query, dp, dp.RdpAccountant)
    coarse = partial(google.pld.PLDAccountant, value_discretization_interval=1e-3)

    def accelerator(noise: float, rate: float, steps: int) -> float:
        return float(DPSGDAccountant(noise, round(rate * 1e6), 10**6).get_epsilon(steps, DELTA))

    yield _row(
        "PLD query", pld, "dp_accounting", partial(_query, google, google.pld.PLDAccountant), 100
    )
    yield _row("PLD query", pld, "dp_accounting, 1e-3 grid", partial(_query, google, coarse))
    yield _row("PLD query", pld, "Opacus PRV", partial(_opacus, "prv"))
    yield _row(
        "RDP query", rdp, "dp_accounting", partial(_query, google, google.rdp.RdpAccountant), 100
    )
    yield _row("RDP query", rdp, "Opacus", partial(_opacus, "rdp"))
    yield _row("RDP query", rdp, "dp-accelerator", accelerator, 2)
    ours, theirs = partial(_calibrate, dp), partial(_calibrate, google)
    yield _row("PLD calibration to ε = 3", ours, "dp_accounting", theirs, 100, "σ")
    settings = _spread(120)
    yield _worst_row("RDP", rdp, partial(_query, google, google.rdp.RdpAccountant), settings, 50)
    small = [setting for setting in settings[:60] if pld(*setting) <= LARGEST_PLD_EPSILON]
    # 50x is out of reach here. Where ε is tiny, the peer's fixed grid has a handful of points,
    # and it answers in 4 ms with many times the true ε.
    yield _worst_row("PLD", pld, partial(_query, google, google.pld.PLDAccountant), small, 1.5)
    yield _budget_checks()


def _row(
    case: str, ours: Query, name: str, peer: Query, target: float | None = None, unit: str = "ε"
) -> Row:
    """Mean seconds over the settings, and each side's answer for one of them."""
    settings = SETTINGS if unit == "ε" else SETTINGS[2:4]

    def mean_time(query: Query, noise: float, rate: float, steps: int) -> float:
        def call() -> float:
            return query(noise * random.uniform(1, 1.01), rate * random.uniform(1, 1.01), steps)

        return time_call(call, 0.02)

    times = [
        side_by_side(
            {"ours": partial(mean_time, ours, *s), "peer": partial(mean_time, peer, *s)}, 1
        )
        for s in settings
    ]
    worst = min(pair["peer"] / pair["ours"] for pair in times)
    mean = {side: sum(pair[side] for pair in times) / len(times) for side in ("ours", "peer")}
    return speedup(
        case,
        Timing(mean["ours"], f"{unit} {ours(*SETTINGS[3]):.4f}; least ratio {worst:.1f}x"),
        Timing(mean["peer"], f"{name}; {unit} {peer(*SETTINGS[3]):.4f}"),
        target,
    )


def _spread(count: int) -> list[Setting]:
    source = random.Random(SPREAD_SEED)
    draws = [
        [math.exp(source.uniform(*map(math.log, ends))) for ends in SPREAD] for _ in range(count)
    ]
    return [(noise, rate, round(steps), delta) for noise, rate, steps, delta in draws]


def _worst_row(
    method: str,
    ours: Callable[..., float],
    peer: Callable[..., float],
    settings: list[Setting],
    target: float,
) -> Row:
    """The setting at which the lead is least, with each side's ε there."""

    def seconds(query: Callable[..., float], noise: float, *rest: float) -> float:
        return time_call(lambda: query(noise * random.uniform(1, 1.001), *rest), 0.004)

    def times(setting: Setting, turns: int) -> tuple[float, float]:
        sides = {"ours": partial(seconds, ours, *setting), "peer": partial(seconds, peer, *setting)}
        pair = side_by_side(sides, turns)
        return pair["ours"], pair["peer"]

    def ratio(setting: Setting) -> float:
        return timed[setting][1] / timed[setting][0]

    timed = {setting: times(setting, 1) for setting in settings}
    # The least of many single timings is mostly bad luck, so the lowest are taken again.
    lowest = sorted(settings, key=ratio)[:6]
    timed |= {setting: times(setting, 3) for setting in lowest}
    worst = min(lowest, key=ratio)
    where = "σ {:.3g}, rate {:.2g}, {} steps, δ {:.0e}".format(*worst)
    return speedup(
        f"{method} query, the worst of {len(settings)} random settings",
        Timing(
            timed[worst][0],
            f"ε {ours(*worst):.3g} at {where}; median ratio {median(map(ratio, settings)):.0f}x",
        ),
        Timing(timed[worst][1], f"dp_accounting; ε {peer(*worst):.3g}"),
        target,
    )


def _event(library: ModuleType, noise: float, rate: float, steps: int) -> Any:
    step = library.PoissonSampledDpEvent(rate, library.GaussianDpEvent(noise))
    return library.SelfComposedDpEvent(step, steps)


def _query(
    library: ModuleType, kind: Any, noise: float, rate: float, steps: int, delta: float = DELTA
) -> float:
    return float(kind().compose(_event(library, noise, rate, steps)).get_epsilon(delta))


def _calibrate(library: ModuleType, _: float, rate: float, steps: int) -> float:
    event = partial(_event, library, rate=rate, steps=steps)
    return float(library.calibrate_dp_mechanism(library.pld.PLDAccountant, event, 3.0, DELTA))


def _opacus(mechanism: str, noise: float, rate: float, steps: int) -> float:
    from opacus.accountants import create_accountant

    accountant = create_accountant(mechanism)
    accountant.history = [(noise, rate, steps)]
    with warnings.catch_warnings(action="ignore"):
        return float(accountant.get_epsilon(DELTA))


def _budget_checks() -> Row:
    start = time.perf_counter()
    plan = [Release("training", 1.0, 0.01, 10_000)]
    gate = Gate(plan, Ledger(None), run="", accountant=dp.PLDAccountant, epsilon=10, delta=DELTA)
    for _ in range(10_000):
        gate.charge("training")
    seconds = time.perf_counter() - start
    return Row(
        "10,000 budget checks and charges", str(Timing(seconds)), "", "", "under 1 s", seconds < 1
    )

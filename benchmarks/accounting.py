"""Accountants against dp_accounting, Opacus and dp-accelerator, on fresh settings at every call."""

import logging
import math
import os
import random
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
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
SPREAD_SEED = int(os.environ.get("HUSHFED_SPREAD_SEED", "2"))
# dp_accounting's PLD takes time and memory in step with ε, so settings above this are left out.
LARGEST_PLD_EPSILON = 50
Query = Callable[[float, float, int], float]
AnyQuery = Callable[..., float]
Setting = tuple[float, float, int, float]


def run() -> Iterator[Row]:
    for package in ("dp-accounting", "opacus", "dp-accelerator"):
        require(package)
    import dp_accounting as google
    from dp_accelerator import DPSGDAccountant

    logging.getLogger("absl").setLevel(logging.ERROR)
    pld, rdp = partial(_query, dp, dp.PLDAccountant), partial(_query, dp, dp.RdpAccountant)
    google_pld = partial(_query, google, google.pld.PLDAccountant)
    google_rdp = partial(_query, google, google.rdp.RdpAccountant)
    coarse = partial(google.pld.PLDAccountant, value_discretization_interval=1e-3)

    def accelerator(noise: float, rate: float, steps: int) -> float:
        return float(DPSGDAccountant(noise, round(rate * 1e6), 10**6).get_epsilon(steps, DELTA))

    yield _row("PLD query", pld, "dp_accounting", google_pld, 100)
    yield _row("PLD query", pld, "dp_accounting, 1e-3 grid", partial(_query, google, coarse))
    yield _row("PLD query", pld, "Opacus PRV", partial(_opacus, "prv"))
    yield _row("RDP query", rdp, "dp_accounting", google_rdp, 100)
    yield _row("RDP query", rdp, "Opacus", partial(_opacus, "rdp"))
    yield _row("RDP query", rdp, "dp-accelerator", accelerator, 2)
    ours, theirs = partial(_calibrate, dp), partial(_calibrate, google)
    yield _row("PLD calibration to ε = 3", ours, "dp_accounting", theirs, 100, "σ")
    settings = _spread(120)
    yield from _spread_rows("RDP", rdp, google_rdp, settings, worst=50, middle=100)
    # Both sides have a formula here, and 50x would leave less time than making the events takes.
    yield _setting_row("RDP query at rate 1", rdp, google_rdp, (2, 1, 100, DELTA))
    # These targets guard the level reached, as 50x is out of reach. Where ε is tiny, the peer's
    # fixed grid has a handful of points, and it answers in 2 to 4 ms with many times the true ε.
    small = [setting for setting in settings[:60] if pld(*setting) <= LARGEST_PLD_EPSILON]
    yield from _spread_rows("PLD", pld, google_pld, small, worst=1.2, middle=10)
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


def _spread_rows(
    method: str,
    ours: AnyQuery,
    peer: AnyQuery,
    settings: list[Setting],
    worst: float,
    middle: float,
) -> Iterator[Row]:
    """The settings at which the lead is least and at its median, each with its target."""

    def first_look(setting: Setting) -> float:
        start = time.perf_counter()
        peer(*setting)  # once only, as it can take seconds
        return (time.perf_counter() - start) / _seconds(ours, setting)

    def ratio(setting: Setting) -> float:
        times = _times(ours, peer, setting, 3)
        return times["peer"] / times["ours"]

    ranked = sorted(settings, key=first_look)
    # The least of many single timings is partly bad luck, so the lowest few are taken again.
    least = min(ranked[:6], key=ratio)
    among = f"of {len(settings)} random settings"
    yield _setting_row(f"{method} query, the worst {among}", ours, peer, least, worst)
    yield _setting_row(
        f"{method} query, the median {among}", ours, peer, ranked[len(ranked) // 2], middle
    )


def _setting_row(
    case: str, ours: AnyQuery, peer: AnyQuery, setting: Setting, target: float | None = None
) -> Row:
    times = _times(ours, peer, setting, 5)
    where = "σ {:.3g}, rate {:.2g}, {} steps, δ {:.0e}".format(*setting)
    return speedup(
        case,
        Timing(times["ours"], f"ε {ours(*setting):.3g} at {where}"),
        Timing(times["peer"], f"dp_accounting; ε {peer(*setting):.3g}"),
        target,
    )


def _times(ours: AnyQuery, peer: AnyQuery, setting: Setting, turns: int) -> dict[str, float]:
    sides = {"ours": partial(_seconds, ours, setting), "peer": partial(_seconds, peer, setting)}
    return side_by_side(sides, turns)


def _seconds(query: AnyQuery, setting: Setting) -> float:
    noise, *rest = setting
    return time_call(lambda: query(noise * random.uniform(1, 1.001), *rest), 0.004)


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

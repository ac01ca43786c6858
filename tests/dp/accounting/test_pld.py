import itertools
import json
import math
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import mpmath
import numpy as np
import pytest
from harness.accounting_oracles import (
    exact_gaussian_delta,
    exact_laplace_delta,
    exact_sampled_delta,
    inverted_delta,
    peer_accountant,
    sampled,
)
from hypothesis import given
from hypothesis import strategies as st

from hushfed import dp
from hushfed.dp.accounting.gaussian import gaussian_delta, gaussian_epsilon
from hushfed.dp.accounting.normal import log_tail, normal_tails, scaled_tail
from hushfed.dp.accounting.pld import accountant as pld_accountant
from hushfed.dp.accounting.pld import query
from hushfed.dp.accounting.pld.convolution import Arithmetic, Summand, convolve
from hushfed.dp.accounting.pld.loss import GaussianLoss, LaplaceLoss
from hushfed.dp.accounting.pld.query import bound_delta
from hushfed.dp.accounting.pld.tail import TailSums

REFERENCE = json.loads((Path(__file__).parents[1] / "accounting-reference.json").read_text())
NOISES = [
    (dp.GaussianDpEvent, GaussianLoss, exact_gaussian_delta),
    (dp.LaplaceDpEvent, LaplaceLoss, exact_laplace_delta),
]

ARITHMETICS = [Arithmetic(p, parts) for p in (np.float64, np.longdouble) for parts in (False, True)]


def log_uniform(low, high):
    return st.floats(math.log(low), math.log(high)).map(math.exp)


sigmas, rates, deltas = log_uniform(0.4, 30), log_uniform(1e-4, 1), log_uniform(1e-12, 1e-4)
step_counts = log_uniform(1, 1e5).map(round)


def epsilon_of(event, delta):
    return dp.PLDAccountant().compose(event).get_epsilon(delta)


def plan(sigma, rate, rounds):
    side = 5 * sigma / rate / math.sqrt(rounds)
    first, second, last = (sampled(side * share, 1, 3) for share in (1.2, 1, 1.4))
    return dp.ComposedDpEvent([first, second, sampled(sigma, rate, rounds), last])


@pytest.mark.parametrize("case", REFERENCE["cases"])
def test_reference(case):
    event = sampled(case["sigma"], case["q"], case["steps"])
    accountant = dp.PLDAccountant().compose(event)
    assert case["eps_lower"] <= accountant.get_epsilon(case["delta"]) <= case["eps_upper"] * 1.002
    assert accountant.get_delta(case["eps_lower"]) >= case["delta"]
    assert accountant.get_delta(case["eps_upper"] * 1.002) <= case["delta"]


@pytest.mark.parametrize(
    ("sigma", "rate", "steps", "delta", "low", "high"),
    [
        (0.1, 0.02, 1000, 1e-5, 1921.5, 1922 * 1.005),
        (0.001, 1, 1, 1e-5, 504_263, 504_266),
        (1, 0.01, 1000, 1e-14, 4.51, 4.56),
        (0.8, 1e-4, 100_000, 1e-10, 0.5467, 0.5467 * 1.003),
        (20, 1e-4, 100_000, 1e-5, 0.00333, 0.00335),
    ],
)
def test_hard_settings_are_right_quick_and_small(sigma, rate, steps, delta, low, high):
    tracemalloc.start()
    start = time.thread_time()
    epsilon = epsilon_of(sampled(sigma, rate, steps), delta)
    seconds, (_, peak) = time.thread_time() - start, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert low <= epsilon <= high
    assert seconds < 1
    assert peak < 200e6


@given(log_uniform(1e-4, 1e5), log_uniform(1e-200, 1e-6))
def test_closed_form_is_just_above_the_truth(sigma, delta):
    epsilon = gaussian_epsilon(sigma, delta)
    exact = exact_gaussian_delta(sigma, epsilon)
    assert exact <= delta < exact_gaussian_delta(sigma, epsilon * (1 - 1e-6))
    assert exact <= gaussian_delta(sigma, epsilon) <= exact * 1.0001


@given(st.sampled_from(NOISES), sigmas, rates, deltas)
def test_one_release_is_just_above_the_truth(noise, sigma, rate, delta):
    kind, _, exact = noise
    epsilon = epsilon_of(sampled(sigma, rate, kind=kind), delta)
    assert exact_sampled_delta(exact, sigma, rate, epsilon) <= delta
    assert epsilon == 0 or exact_sampled_delta(exact, sigma, rate, epsilon / 1.002) > delta


@given(st.sampled_from(NOISES), log_uniform(0.4, 5), st.floats(0.05, 0.95), st.floats(0, 0.5))
def test_adding_a_unit_is_just_above_the_truth(noise, sigma, rate, share):
    _, loss, exact = noise
    epsilon = -share * math.log1p(rate * math.expm1(-1 / sigma))
    truth = exact_sampled_delta(exact, sigma, rate, epsilon, adding=True)
    assert truth <= bound_delta({loss(1 / sigma, rate, True): 1}, epsilon, 0) <= truth * 1.01


@given(log_uniform(0.02, 100), step_counts, log_uniform(1e-60, 1e-4))
def test_many_releases_on_the_grid_match_the_closed_form(sigma, steps, delta):
    # A rate just below 1 is accounted on the grid, yet is the plain Gaussian to 11 digits.
    epsilon = epsilon_of(sampled(sigma, 1 - 2**-53, steps), delta)
    merged = sigma / math.sqrt(steps)
    assert exact_gaussian_delta(merged, epsilon) <= delta
    assert exact_gaussian_delta(merged, epsilon / 1.002) > delta


@given(
    log_uniform(3, 100),
    log_uniform(1e-5, 0.02),
    log_uniform(1e3, 1e6).map(round),
    log_uniform(1e-12, 1e-8),
)
def test_many_sampled_releases_match_an_inversion_with_no_grid(sigma, rate, steps, delta):
    epsilon = epsilon_of(sampled(sigma, rate, steps), delta)
    assert inverted_delta(sigma, rate, steps, epsilon) <= delta
    assert inverted_delta(sigma, rate, steps, epsilon / 1.002) > delta


@pytest.mark.parametrize(("sigma", "steps"), [(0.8, 30_000), (0.6, 10_000), (1, 1000)])
def test_extended_precision_changes_next_to_nothing(monkeypatch, sigma, steps):
    event = sampled(sigma, 1e-5, steps)
    extended = epsilon_of(event, 1e-12)
    narrow = [arithmetic._replace(precision=np.float64) for arithmetic in query._ARITHMETICS]
    monkeypatch.setattr(query, "_ARITHMETICS", narrow)
    monkeypatch.setattr(
        pld_accountant,
        "_remembered_epsilon",
        lambda counts, delta: query.bound_epsilon(dict(counts), delta),
    )
    assert epsilon_of(event, 1e-12) == pytest.approx(extended, rel=1e-4)


@pytest.mark.parametrize(
    ("sigma", "rate", "delta"), [(0.514, 1.5e-4, 2.5e-11), (1, 0.01, 1e-15), (2, 0.3, 1e-30)]
)
def test_two_releases_match_quadrature_at_tiny_delta(sigma, rate, delta):
    def exact(epsilon):
        def integrand(x):
            ratio = 1 - rate + rate * mpmath.exp((2 * x - 1) / (2 * sigma**2))
            rest = epsilon - mpmath.log(ratio)
            second = exact_sampled_delta(exact_gaussian_delta, sigma, rate, rest)
            return mpmath.npdf(x, 0, sigma) * ratio * second

        # The integrand bends sharply where the first release alone spends all of ε.
        bend = 0.5 + sigma**2 * math.log1p(math.expm1(epsilon) / rate)
        gaps = np.append(0, sigma * np.geomspace(1e-5, 30, 24))
        nodes, weights = np.polynomial.legendre.leggauss(12)
        return sum(
            integrand(bend + side * (low + (high - low) * (node + 1) / 2))
            * weight
            * (high - low)
            / 2
            for side in (-1, 1)
            for low, high in itertools.pairwise(gaps)
            for node, weight in zip(nodes, weights, strict=True)
        )

    epsilon = epsilon_of(sampled(sigma, rate, 2), delta)
    assert exact(epsilon) <= delta < exact(epsilon / 1.002)


@given(st.floats(-30, 37) | log_uniform(1e-9, 1e8))
@mpmath.workdps(60)
def test_normal_tails_match_high_precision(score):
    exact = mpmath.ncdf(-mpmath.mpf(score))
    # Rounding the score itself moves a tail by this share.
    close = {"rel": 2e-15 + 3e-16 * score**2, "abs": 1e-300}
    assert normal_tails(np.array([score]))[0] == pytest.approx(float(exact), **close)
    close["rel"] = 2e-15 + 3e-16 * min(score, 0) ** 2
    scaled = exact * mpmath.exp(mpmath.mpf(score) ** 2 / 2)
    assert scaled_tail(score) == pytest.approx(float(scaled), **close)
    logarithm = mpmath.log(exact) if score > 0 else mpmath.log1p(-mpmath.ncdf(score))
    assert log_tail(score) == pytest.approx(float(logarithm), **close)


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("shape", ["bell", "comb", "spike", "random"])
@pytest.mark.parametrize(("size", "count"), [(256, 3), (256, 1000), (2**14, 100_000)])
def test_coefficients_are_within_their_error_and_dropped_ones_negligible(
    arithmetic, shape, size, count
):
    places = np.arange(40)
    weights = {
        "bell": np.exp(-(((places - 20) / 6) ** 2)),
        "comb": places % 4 == 0,
        "spike": 0.3**places,
        "random": np.random.default_rng(0).uniform(0.5, 1, 40),
    }[shape]
    masses = weights / weights.sum()
    spectrum = convolve([Summand(-7, masses, count)], size, arithmetic)
    dropped = np.delete(np.abs(np.fft.rfft(masses, size)), spectrum.frequencies)
    assert np.all(dropped**count < math.exp(-60))
    with mpmath.workdps(40):
        for k, found, error in list(zip(*spectrum[1:], strict=True))[:20]:
            wave = mpmath.expjpi(mpmath.mpf(-2 * int(k)) / size)
            total = mpmath.fsum(masses) if arithmetic.by_parts else 1
            exact = (mpmath.polyval(masses[::-1].tolist(), wave) / wave**7 / total) ** count
            real, imag = (mpmath.fdiv(*x.as_integer_ratio()) for x in (found.real, found.imag))
            assert (
                abs(mpmath.mpc(real, imag) - exact)
                <= error
                < 1e8 * np.finfo(arithmetic.precision).eps
            )


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("step", [1e-12, 1e-3, 900])
@pytest.mark.parametrize("decay", [0, 1e-9, 0.3, 800])
@pytest.mark.parametrize("size", [64, 75])
@mpmath.workdps(40)
def test_tail_sums_stay_within_their_stated_error(arithmetic, step, decay, size):
    count, masses = 100_000, np.array([1 - 2**-14, 2**-14])
    tails = TailSums(
        convolve([Summand(3, masses, count)], size, arithmetic), 3 * count + size, step, decay
    )
    stay, move = map(mpmath.mpf, masses)
    binomial = [math.comb(count, k) * move**k * stay ** (count - k) for k in range(size)]
    for last in (1, 2, 30, size - 6, size):
        exact = sum(
            mass * -mpmath.expm1(-mpmath.mpf(step) * gap) * mpmath.exp(-mpmath.mpf(decay) * gap)
            for gap, mass in enumerate(binomial[-last:])
        )
        total, error = tails.last(last)
        assert (
            abs(total - exact) - 2e-16 * exact <= error < 1e8 * np.finfo(arithmetic.precision).eps
        )


@pytest.mark.parametrize(
    "events",
    [
        [sampled(10, 1, 30, dp.LaplaceDpEvent)],
        [sampled(1, 0.05, 100, dp.LaplaceDpEvent)],
        [dp.LaplaceDpEvent(3), dp.GaussianDpEvent(6), sampled(2, 0.05, 50)],
        [dp.SelfComposedDpEvent(dp.ComposedDpEvent([sampled(3, 0.1), sampled(2, 0.01, 9)]), 7)],
    ],
)
def test_mixed_events_agree_with_dp_accounting(events):
    event = dp.ComposedDpEvent(events)
    ours, theirs = dp.PLDAccountant().compose(event), peer_accountant(event)
    assert 1 <= ours.get_epsilon(1e-6) / theirs.get_epsilon(1e-6) <= 1.002
    assert 1 <= ours.get_delta(0.5) / theirs.get_delta(0.5) <= 1.02


@pytest.mark.parametrize(
    ("epsilon", "rate", "rounds"),
    [
        (0.1, 0.1, 1),
        (0.1, 0.1, 200),
        (0.1, 0.01, 1200),
        (0.1, 1, 1200),
        (0.2, 0.1, 4500),
        (1, 0.1, 200),
        (1, 1, 1),
        (1, 0.02, 5000),
        (10, 0.1, 200),
    ],
)
@pytest.mark.long(after=2)
def test_dp_accounting_finds_no_more_in_a_calibrated_plan(epsilon, rate, rounds):
    bracket = dp.LowerEndpointAndGuess(0.1, 1)
    sigma = dp.calibrate_dp_mechanism(
        dp.PLDAccountant, lambda sigma: plan(sigma, rate, rounds), epsilon, 1e-6, bracket
    )
    event = plan(sigma, rate, rounds)
    ours = epsilon_of(event, 1e-6)
    assert peer_accountant(event).get_epsilon(1e-6) <= ours <= epsilon
    fine = peer_accountant(event, value_discretization_interval=epsilon * 4e-5)
    assert ours <= fine.get_epsilon(1e-6) * 1.002


@given(st.sampled_from(NOISES), sigmas, rates, step_counts, deltas)
def test_one_more_step_never_costs_less(noise, sigma, rate, steps, delta):
    fewer, more = (epsilon_of(sampled(sigma, rate, n, noise[0]), delta) for n in (steps, steps + 1))
    assert fewer <= more


def test_epsilon_rises_with_every_round_of_a_plan():
    accountant = dp.PLDAccountant().compose(sampled(25, 1, 3)).compose(sampled(20, 1, 3))
    spent = [accountant.compose(sampled(6, 0.1)).get_epsilon(1e-6) for _ in range(300)]
    assert np.all(np.diff(spent) > 0)


@given(sigmas, rates, st.integers(1, 1000), deltas)
def test_queries_change_nothing(sigma, rate, steps, delta):
    event = sampled(sigma, rate, steps)
    accountant = dp.PLDAccountant().compose(event)
    accountant.get_epsilon(0.01)
    accountant.get_delta(0)
    assert accountant.ledger == event
    epsilon = accountant.get_epsilon(delta)
    pld_accountant._remembered_epsilon.cache_clear()
    assert epsilon == epsilon_of(event, delta)


def test_a_rare_but_revealing_sample_costs_its_rate():
    accountant = dp.PLDAccountant().compose(sampled(0.05, 2e-6, 3))
    assert accountant.get_epsilon(1e-5) == 0
    assert 1 - (1 - 2e-6) ** 3 <= accountant.get_delta(0) <= 6.1e-6


def test_only_laplace_has_a_pure_epsilon():
    accountant = dp.PLDAccountant().compose(sampled(2, 0.1, 3, dp.LaplaceDpEvent))
    pure = 3 * math.log1p(0.1 * math.expm1(0.5))
    assert pure <= accountant.get_epsilon(0) <= pure * 1.0001
    assert accountant.get_delta(pure * 1.0001) == 0 < accountant.get_delta(pure * 0.999)
    assert accountant.compose(dp.GaussianDpEvent(100)).get_epsilon(0) == math.inf
    assert epsilon_of(dp.GaussianDpEvent(100), 0) == math.inf


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("sigma", [5e-324, 1e-30, 1e-3, 1e9, 1e308])
@pytest.mark.parametrize("rate", [5e-324, 0.5, 1])
@pytest.mark.parametrize("steps", [2, 10**18])
def test_extreme_settings_cost_at_least_one_exact_release(noise, sigma, rate, steps):
    kind, _, exact = noise
    epsilon = epsilon_of(sampled(sigma, rate, steps, kind), 1e-12)
    assert (
        epsilon == math.inf or exact_sampled_delta(exact, min(sigma, 1e30), rate, epsilon) <= 1e-12
    )


def test_calibration_imports_nothing_slow():
    script = """
import sys
from hushfed import dp
event = lambda sigma: dp.PoissonSampledDpEvent(0.1, dp.GaussianDpEvent(sigma))
dp.calibrate_dp_mechanism(dp.PLDAccountant, event, 1, 1e-5)
print({"scipy", "flwr"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"

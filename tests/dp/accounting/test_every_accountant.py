import json
import math
from pathlib import Path

import dp_accounting
import mpmath
import pytest
from harness.accounting_oracles import (
    exact_gaussian_delta,
    exact_laplace_delta,
    exact_sampled_delta,
    peer_event,
    sampled,
)
from hypothesis import given
from hypothesis import strategies as st

from hushfed import dp
from hushfed.dp.accounting.methods import ACCOUNTANTS
from hushfed.dp.accounting.rdp import renyi_divergence

REFERENCE = json.loads((Path(__file__).parents[1] / "accounting-reference.json").read_text())
Method = dp.FederatedCompositionMethod
every = pytest.mark.parametrize("kind", ACCOUNTANTS.values(), ids=ACCOUNTANTS)


def between(low, high):
    return st.floats(math.log(low), math.log(high)).map(math.exp)


noises, rates, deltas = between(0.2, 50), between(1e-4, 1), between(1e-10, 1e-3)


@every
def test_never_below_the_reference(kind):
    for case in REFERENCE["cases"]:
        accountant = kind().compose(sampled(case["sigma"], case["q"], case["steps"]))
        epsilon = accountant.get_epsilon(case["delta"])
        assert case["eps_lower"] <= epsilon < math.inf
        assert kind is not dp.RdpAccountant or epsilon <= case["rdp_eps"] * 1.001


@every
@given(noises, rates, deltas, st.integers(1, 1000))
def test_never_below_an_exact_oracle(kind, noise, rate, delta, steps):
    epsilon = kind().compose(dp.GaussianDpEvent(noise), steps).get_epsilon(delta)
    assert exact_gaussian_delta(noise / mpmath.sqrt(steps), epsilon) <= delta * (1 + 1e-9)
    for mechanism, curve in (
        (dp.GaussianDpEvent, exact_gaussian_delta),
        (dp.LaplaceDpEvent, exact_laplace_delta),
    ):
        accountant = kind().compose(sampled(noise, rate, kind=mechanism))
        epsilon = accountant.get_epsilon(delta)
        assert exact_sampled_delta(curve, noise, rate, epsilon) <= delta * (1 + 1e-9)
        truth = exact_sampled_delta(curve, noise, rate, epsilon / 2)
        assert truth <= accountant.get_delta(epsilon / 2) * (1 + 1e-9)


@every
@given(noises, rates, deltas, st.integers(1, 1000), st.integers(1, 100))
def test_more_steps_never_cost_less_and_queries_change_nothing(
    kind, noise, rate, delta, steps, more
):
    accountant = kind().compose(sampled(noise, rate), steps)
    ledger, before = accountant.ledger, accountant.get_epsilon(delta)
    accountant.get_delta(1.0)
    assert (accountant.ledger, accountant.get_epsilon(delta)) == (ledger, before)
    assert accountant.compose(sampled(noise, rate), more).get_epsilon(delta) >= before


@every
def test_extremes(kind):
    assert kind().compose(dp.GaussianDpEvent(0)).get_epsilon(1e-5) == math.inf
    assert kind().compose(dp.GaussianDpEvent(1e-3)).get_epsilon(1e-5) >= 504_263
    assert 1921 < kind().compose(sampled(0.1, 0.02, 1000)).get_epsilon(1e-5) < math.inf
    assert kind().compose(sampled(1e-200, 0.5)).get_epsilon(1e-5) > 1e100
    assert kind().compose(sampled(1e200, 0.5)).get_epsilon(1e-5) < 0.01
    with pytest.raises(ValueError, match="target_delta"):
        kind().get_epsilon(math.nan)


@pytest.mark.parametrize(
    ("method", "noise"),
    {
        "basic": 27.62,
        "advanced": 6.98,
        "zcdp": 6.74,
        "moments": 1.337,
        "rdp": 1.216,
        "pld": 1.15,
    }.items(),
)
def test_the_noise_that_each_method_needs(method, noise):
    found = dp.calibrate_dp_mechanism(
        ACCOUNTANTS[method], lambda s: sampled(s, 0.02, 1000), 3, 1e-5
    )
    assert found == pytest.approx(noise, rel=1e-3)


@given(between(0.05, 50), rates, deltas, st.integers(1, 100_000))
def test_rdp_is_as_tight_as_dp_accounting_on_a_mix(noise, rate, delta, steps):
    event = dp.ComposedDpEvent([sampled(noise, rate, steps), dp.LaplaceDpEvent(30 * noise)])
    theirs = dp_accounting.rdp.RdpAccountant().compose(peer_event(event)).get_epsilon(delta)
    assert dp.RdpAccountant().compose(event).get_epsilon(delta) <= theirs * 1.001


@pytest.mark.parametrize("order", [1.01, 1.7, 4, 10.5])
@pytest.mark.parametrize(("noise", "rate"), [(0.1, 0.02), (0.7, 1e-4), (1.2, 0.999), (20, 1e-4)])
@mpmath.workdps(30)
def test_divergences_match_a_high_precision_integral(order, noise, rate):
    shift, rate_ = 1 / mpmath.mpf(noise), mpmath.mpf(rate)

    def integrand(z):
        return mpmath.npdf(z) * (1 + rate_ * mpmath.expm1(shift * z - shift**2 / 2)) ** order

    breaks = sorted([-14, 0, shift / 2, shift, order * shift, order * shift + 14])
    exact = float(mpmath.log(mpmath.quad(integrand, breaks)) / (order - 1))
    assert exact <= renyi_divergence(sampled(noise, rate), order) <= exact * (1 + 1e-5)


@given(between(0.4, 100), between(1e-5, 1), between(1e-12, 1e-3), between(1, 1e6).map(round))
def test_the_search_finds_the_best_whole_order(noise, rate, delta, steps):
    event = sampled(noise, rate, steps)
    orders = [*range(2, 64), *(m << power for power in range(4, 12) for m in (4, 5, 6, 7)), 2**14]
    best = min(renyi_divergence(event, a) - math.log(delta) / (a - 1) for a in orders)
    assert dp.MomentsAccountant().compose(event).get_epsilon(delta) == pytest.approx(best, rel=1e-8)


def test_black_box_composition():
    log = math.log(1e6)
    advanced = 0.1 * math.sqrt(200 * log) + 10 * math.expm1(0.1)
    assert Method.BASIC.compose(0.1, 1e-6, 100) == pytest.approx((10, 1e-4))
    for method in (Method.default(), Method.RENYI_DP, Method.FEDERATED_MOMENTS_ACCOUNTANT):
        assert method.compose(0.1, 1e-8, 100, slack=1e-6) == pytest.approx((advanced, 2e-6))
        assert method.compose(2000, 0, 3) == (6000, 0)
    assert Method.ZCDP.compose(0.1, 1e-6, 100) == pytest.approx((0.5 + math.sqrt(2 * log), 1.01e-4))
    one = 0.02 + 2 * math.sqrt(0.02 * log)
    total = Method.ZCDP.compose(one, 1e-6, 100, converted_from_zcdp=True)
    assert (total.epsilon, total.delta) == pytest.approx((2 + 2 * math.sqrt(2 * log), 1e-6))
    with pytest.raises(ValueError, match="epsilon"):
        Method.BASIC.compose(math.nan, 0, 1)

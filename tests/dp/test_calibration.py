import json
import math
import time
from pathlib import Path

import pytest
from harness.accounting_oracles import sampled
from hypothesis import given
from hypothesis import strategies as st

from hushfed import dp
from hushfed.dp.brent import Trial, find_limit

REFERENCE = json.loads(Path(__file__).with_name("accounting-reference.json").read_text())


def epsilon_of(event, delta=1e-5):
    return dp.PLDAccountant().compose(event).get_epsilon(delta)


def calibrate(make_event, epsilon, delta=1e-5, *options, **named):
    """The result, checked to be a value that was tried and fits, and all the values tried."""
    tried = []

    def record(value):
        tried.append(value)
        return make_event(value)

    result = dp.calibrate_dp_mechanism(dp.PLDAccountant, record, epsilon, delta, *options, **named)
    assert result in tried
    assert epsilon_of(make_event(result), delta) <= epsilon
    return result, tried


@pytest.mark.parametrize("case", REFERENCE["calibrations"])
def test_reference(case):
    sigma, tried = calibrate(
        lambda sigma: sampled(sigma, case["q"], case["steps"]),
        case["target_epsilon"],
        case["delta"],
    )
    assert case["sigma_too_small"] < sigma <= case["sigma_sufficient"] * 1.003
    assert len(tried) <= 15


def test_one_gaussian():
    assert calibrate(dp.GaussianDpEvent, 1)[0] == pytest.approx(3.7306, abs=5e-5)


def test_a_huge_budget_is_quick():
    start = time.thread_time()
    sigma, _ = calibrate(lambda sigma: sampled(sigma, 0.02, 1000), 1000)
    assert time.thread_time() - start < 1
    assert sigma <= 0.1604


@given(st.floats(0.05, 20), st.sampled_from([None, 1e-3, 0.1]))
def test_noise_is_within_tol_of_the_least(epsilon, tol):
    sigma, _ = calibrate(lambda sigma: sampled(sigma, 0.1, 200), epsilon, tol=tol)
    assert epsilon_of(sampled(sigma - (tol or 1e-6), 0.1, 200)) > epsilon


@pytest.mark.parametrize(
    "bracket", [None, dp.ExplicitBracketInterval(0.5, 0.001), dp.LowerEndpointAndGuess(0, 0.001)]
)
def test_rate_is_within_tol_of_the_most(bracket):
    rate, _ = calibrate(lambda rate: sampled(2, rate, 100), 1, 1e-5, bracket)
    assert epsilon_of(sampled(2, rate + 1e-6, 100)) > 1


@given(st.floats(0.01, 8), st.sampled_from([None, 0, 0.5]))
def test_discrete_finds_the_last_step_that_fits(epsilon, tol):
    steps, tried = calibrate(lambda n: sampled(2, 0.05, n), epsilon, discrete=True, tol=tol)
    assert {type(value) for value in [steps, *tried]} == {int}
    assert epsilon_of(sampled(2, 0.05, steps + 1)) > epsilon


def test_discrete_finds_the_first_noise_that_fits():
    bracket = dp.ExplicitBracketInterval(100.0, 1.0)
    assert calibrate(dp.GaussianDpEvent, 1, 1e-5, bracket, discrete=True)[0] == 4


def test_a_budget_of_zero_is_met_exactly():
    # ε is 0 once δ covers the total variation distance, which is about 1 / (σ sqrt(2π)).
    sigma, _ = calibrate(dp.GaussianDpEvent, 0, 0.01)
    assert sigma == pytest.approx(100 / math.sqrt(2 * math.pi), rel=1e-4)


def test_the_search_upward_ends_at_two_to_the_thirty():
    def fits_from(limit):
        return lambda value: dp.NoOpDpEvent() if value >= limit else dp.NonPrivateDpEvent()

    assert calibrate(fits_from(2**30), 1)[0] == 2**30
    with pytest.raises(dp.NoBracketIntervalFoundError):
        calibrate(fits_from(2**30 + 1), 1)


@pytest.mark.parametrize(("ends", "side"), [((1, 2), "above"), ((5, 6), "within")])
def test_an_explicit_bracket_must_hold_the_limit(ends, side):
    with pytest.raises(dp.NoBracketIntervalFoundError, match=side):
        calibrate(dp.GaussianDpEvent, 1, 1e-5, dp.ExplicitBracketInterval(*ends))


def test_a_charged_accountant_is_refused():
    shared = dp.PLDAccountant()
    with pytest.raises(dp.NonEmptyAccountantError):
        dp.calibrate_dp_mechanism(lambda: shared, dp.GaussianDpEvent, 1, 1e-5)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("target_epsilon", lambda value: calibrate(dp.GaussianDpEvent, value)),
        ("target_delta", lambda value: calibrate(dp.GaussianDpEvent, 1, value)),
        ("tol", lambda value: calibrate(dp.GaussianDpEvent, 1, tol=value)),
        ("endpoint", lambda value: dp.ExplicitBracketInterval(0, value)),
        ("initial_guess", lambda value: dp.LowerEndpointAndGuess(0, value)),
    ],
)
def test_a_bad_setting_is_named(name, use, value):
    with pytest.raises(ValueError, match=name):
        use(value)


@given(
    st.floats(0.5, 999),
    st.sampled_from([-1, 1]),
    st.sampled_from([math.atan, lambda x: x**9, lambda x: math.copysign(1, x), math.ceil]),
    st.sampled_from([0, 1e-6, 3]),
)
def test_brent_ends_on_the_safe_side_of_awkward_functions(root, sign, shape, tol):
    def attempt(x):
        return Trial(x, shape(sign * (x - root)))

    limit = find_limit(attempt, attempt(0), attempt(1000), tol)
    assert attempt(limit).fits
    assert abs(limit - root) <= max(tol, 1e-12)

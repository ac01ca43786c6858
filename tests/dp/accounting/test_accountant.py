import math

import numpy as np
import pytest
from harness.accounting_oracles import sampled

from hushfed import dp

GAUSSIAN, LAPLACE = dp.GaussianDpEvent(2), dp.LaplaceDpEvent(2)
SETTINGS = [
    ("noise_multiplier", dp.GaussianDpEvent),
    ("noise_multiplier", dp.LaplaceDpEvent),
    ("rho", dp.ZCDpEvent),
    ("sampling_probability", lambda value: dp.PoissonSampledDpEvent(value, GAUSSIAN)),
    ("count", lambda value: dp.SelfComposedDpEvent(GAUSSIAN, value)),
    ("count", lambda value: dp.PLDAccountant().compose(GAUSSIAN, value)),
    ("target_delta", dp.PLDAccountant().get_epsilon),
    ("target_epsilon", dp.PLDAccountant().get_delta),
]


def epsilon_of(event):
    return dp.PLDAccountant().compose(event).get_epsilon(1e-6)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, -1])
@pytest.mark.parametrize(("name", "use"), SETTINGS)
def test_a_bad_setting_is_named(name, use, value):
    with pytest.raises(ValueError, match=name):
        use(value)


@pytest.mark.parametrize(("name", "use"), SETTINGS[3:7])
def test_probabilities_and_counts_cannot_be_one_and_a_half(name, use):
    with pytest.raises(ValueError, match=name):
        use(1.5)


def test_a_composed_event_keeps_its_own_copy():
    events = [GAUSSIAN]
    composed = dp.ComposedDpEvent(events)
    events.append(LAPLACE)
    assert {composed} == {dp.ComposedDpEvent((GAUSSIAN,))}


@pytest.mark.parametrize(
    "event",
    [
        dp.ZCDpEvent(0.1),
        dp.PoissonSampledDpEvent(0.1, dp.ComposedDpEvent([GAUSSIAN, LAPLACE])),
        dp.PoissonSampledDpEvent(0.1, sampled(2, 0.1, 2)),
        dp.DpEvent(),
        "gaussian",
    ],
)
def test_an_unsupported_event_changes_nothing(event):
    accountant = dp.PLDAccountant().compose(GAUSSIAN)
    mixed = dp.ComposedDpEvent([LAPLACE, event])
    assert accountant.supports(LAPLACE)
    assert not accountant.supports(mixed)
    with pytest.raises(dp.UnsupportedEventError):
        accountant.compose(mixed)
    assert accountant.ledger == GAUSSIAN
    assert accountant.get_epsilon(1e-6) == epsilon_of(GAUSSIAN)


@pytest.mark.parametrize("event", [dp.NoOpDpEvent(), sampled(0, 0), sampled(0, 1, 0)])
def test_releasing_nothing_is_free(event):
    accountant = dp.PLDAccountant().compose(event)
    assert (accountant.get_epsilon(0), accountant.get_delta(0)) == (0, 0)


@pytest.mark.parametrize("event", [dp.NonPrivateDpEvent(), dp.LaplaceDpEvent(0), sampled(0, 1e-9)])
def test_no_noise_is_no_guarantee(event):
    accountant = dp.PLDAccountant().compose(GAUSSIAN).compose(event)
    assert (accountant.get_epsilon(1e-6), accountant.get_delta(100)) == (math.inf, 1)


def test_the_ledger_keeps_order_and_merges_runs():
    accountant = dp.PLDAccountant().compose(dp.NoOpDpEvent()).compose(GAUSSIAN, 0)
    assert accountant.ledger == dp.NoOpDpEvent()
    step = dp.PoissonSampledDpEvent(0.01, GAUSSIAN)
    accountant.compose(LAPLACE)
    for _ in range(10_000):
        accountant.compose(step)
    accountant.compose(LAPLACE)
    expected = dp.ComposedDpEvent([LAPLACE, dp.SelfComposedDpEvent(step, 10_000), LAPLACE])
    assert accountant.ledger == expected
    assert accountant.get_epsilon(1e-6) == epsilon_of(expected)


def test_gaussians_on_one_sample_are_one_mechanism():
    shared = dp.PoissonSampledDpEvent(0.1, dp.SelfComposedDpEvent(GAUSSIAN, 4))
    assert epsilon_of(shared) == epsilon_of(sampled(1, 0.1)) > epsilon_of(sampled(2, 0.1, 4))


def test_nested_rates_multiply():
    nested = dp.PoissonSampledDpEvent(0.5, sampled(2, 0.25))
    assert epsilon_of(nested) == epsilon_of(sampled(2, 0.125))


def test_numpy_scalars_lose_no_precision():
    narrow = sampled(np.float32(1.5), np.float32(0.125), np.int8(100))
    assert epsilon_of(dp.SelfComposedDpEvent(narrow, np.int8(2))) == epsilon_of(
        sampled(1.5, 0.125, 200)
    )
    accountant = dp.PLDAccountant().compose(GAUSSIAN, np.int8(100)).compose(GAUSSIAN, np.int8(100))
    assert accountant.ledger == dp.SelfComposedDpEvent(GAUSSIAN, 200)


def test_nan_from_an_accountant_is_never_read_as_zero():
    class Broken(dp.PLDAccountant):
        def _epsilon(self, leaves, delta):
            return math.nan

        _delta = _epsilon

    accountant = Broken().compose(GAUSSIAN)
    for query in (accountant.get_epsilon, accountant.get_delta):
        with pytest.raises(ArithmeticError):
            query(0.1)

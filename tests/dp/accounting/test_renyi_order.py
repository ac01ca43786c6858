import math

import pytest
from dp_accounting.rdp.rdp_privacy_accountant import compute_epsilon
from hypothesis import given
from hypothesis import strategies as st

from hushfed.dp import GaussianDpEvent
from hushfed.dp.accounting.rdp import renyi_budget, renyi_divergence, renyi_epsilon


@given(st.floats(0.1, 100), st.floats(1e-12, 1e-4), st.floats(1.1, 500))
def test_the_budget_converts_back_to_its_epsilon(epsilon, delta, order):
    budget = renyi_budget(epsilon, delta, order)
    if budget < 0:
        assert renyi_epsilon(0, delta, order) >= epsilon
    else:
        assert renyi_epsilon(budget, delta, order) <= epsilon
        assert compute_epsilon([order], [budget], delta)[0] == pytest.approx(epsilon)


def test_no_guarantee_is_an_infinite_epsilon():
    assert renyi_epsilon(math.inf, 1e-5, 8) == renyi_epsilon(1, 0, 8) == math.inf
    assert renyi_budget(1, 0, 8) == -math.inf


@pytest.mark.parametrize(
    ("function", "arguments", "name"),
    [
        (renyi_epsilon, (math.nan, 1e-5, 8), "divergence"),
        (renyi_epsilon, (1, math.nan, 8), "delta"),
        (renyi_epsilon, (1, 1e-5, 0.5), "order"),
        (renyi_budget, (-1, 1e-5, 8), "epsilon"),
        (renyi_divergence, (GaussianDpEvent(1), 1), "order"),
    ],
)
def test_bad_settings_are_named(function, arguments, name):
    with pytest.raises(ValueError, match=name):
        function(*arguments)

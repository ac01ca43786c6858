"""A published budget gives the answers that the site itself gives."""

import json
from itertools import chain

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hushfed.client.state.policy import Policy
from hushfed.dp.cap import RenyiFilter, Spent, best_order
from hushfed.dp.release import Release
from hushfed.task.protocol.budget import PublishedBudget

PLANS = st.lists(
    st.builds(
        Release, st.just("r"), st.floats(2, 200), st.sampled_from([0.05, 1.0]), st.integers(1, 50)
    ),
    min_size=1,
    max_size=2,
)


@given(st.floats(0.1, 8), st.lists(PLANS, max_size=3), PLANS)
@example(1, [], [Release("r", 4.3, 1.0, 1)])  # fits only alone
@example(1, [[Release("r", 1e200, 1.0, 1)]], [Release("r", 4.3, 1.0, 1)])  # and is not alone
def test_it_agrees_with_the_cap(epsilon, earlier, plan):
    cap = RenyiFilter(epsilon, 1e-6, best_order(epsilon, 1e-6))
    earlier = Spent().plus(chain(*earlier), cap.order) if earlier else Spent()
    told = PublishedBudget.model_validate_json(PublishedBudget.of(cap, earlier).model_dump_json())
    assert told.verdict(plan) is cap.verdict(earlier, plan)
    assert told.share_left == pytest.approx(cap.share_left(earlier), abs=1e-12)


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_policy_without_the_choice_publishes(stored_format):
    stored = {"format": stored_format, "max_epsilon": 1, "order": 20, "secret": "00"}
    assert Policy.model_validate_json(json.dumps(stored)).publish_budget

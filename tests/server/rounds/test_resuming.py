"""A coordinator that restarts from its checkpoint goes on exactly as if it had not stopped."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import Tap, site, study

from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.server import PrivateStrategy
from hushfed.task.protocol.plan import make_plan

ROUNDS = 30
STOPS = 1, 3, 6, 7, 8, 20  # the search for pairs takes rounds 7 and 8
COLUMNS = dict.fromkeys("abcdefg", "number") | {"colour": {"categories": ["red", "blue"]}}
LABELS = {
    "two classes": {"classes": [0, 1]},
    "many classes": {"classes": [0, 1, 2]},
    "regression": {"classes": None, "task": "regression"},
}


def table(classes):
    random = np.random.default_rng(0)
    columns = dict(zip("abcdefg", random.normal(size=(7, 4000)), strict=True))
    y = columns["a"] * columns["b"] + columns["c"]
    return columns | {
        "colour": random.choice(["red", "blue"], len(y)),
        "y": np.digitize(y, range(len(classes) - 1)) if classes else y,
    }


@pytest.mark.long(after=1)
@pytest.mark.parametrize("label", LABELS)
def test_the_additive_model_resumes_before_during_and_after_the_search_for_pairs(label, tmp_path):
    plan = make_plan(study(columns=COLUMNS, rounds=ROUNDS, epsilon=4, **LABELS[label]))

    def states_and_model(path, *, restart):
        grid = Tap([site(table(plan.study.classes), key=b"same", random=SecureRandom(0))])
        ledger, random, strategy, states = Ledger(None), SecureRandom(1), None, []
        for stop in (*STOPS, ROUNDS):
            if restart or not strategy:
                strategy = PrivateStrategy(plan, ledger, checkpoint=path, random=random)
            strategy.start(grid, num_rounds=stop - strategy.rounds_used)
            strategy.save()
            states.append(load_file(path))
        return states, strategy.run().parameters

    steady = states_and_model(tmp_path / "steady", restart=False)
    pairs = [len(state.get("additive.pairs", ())) for state in steady[0]]
    assert pairs == [0, 0, 28, 28, 20, 20, 20]
    np.testing.assert_equal(states_and_model(tmp_path / "restarted", restart=True), steady)

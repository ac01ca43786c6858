"""The strategy keeps the promises of Flower's `Strategy`."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, MetricRecord
from flwr.serverapp.strategy import Strategy
from support import Tap, attempts_before_rounds, people, site, study

import hushfed
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.protos.keys import new_key
from hushfed.server import PrivateStrategy
from hushfed.task.jobs.table import job_for


def seeded(rows=2000, **settings):
    grid = Tap([site(people(rows), random=SecureRandom(1))])
    declared = study(**{"model": "linear"} | settings)  # which can start from given parameters
    return PrivateStrategy(declared, Ledger(None), random=SecureRandom(2)), grid


def test_metrics_belong_to_the_model_that_they_come_with():
    strategy, grid = seeded(20_000, rounds=60, epsilon=8)
    early = strategy.start(grid, ArrayRecord([np.array([-3.0, 0, 0, 0])]), num_rounds=1)
    assert early.evaluate_metrics_clientapp == {}
    assert strategy.run().metrics == {"private": {}}
    (metrics,) = strategy.start(grid).evaluate_metrics_clientapp.values()
    fresh = people(20_000, seed=1)
    accuracy = (strategy.run().predict(fresh) == fresh["y"]).mean()
    assert metrics["accuracy"] == pytest.approx(accuracy, abs=0.04)
    assert accuracy > 0.75


def test_no_rounds_means_no_message():
    strategy, grid = seeded()
    assert not strategy.start(grid, num_rounds=0).arrays
    assert (grid.exchanges, strategy.gate.attempt) == ([], 0)


@pytest.mark.parametrize("rounds", [3, 10, 12])
def test_flower_s_own_loop_gives_the_same_result_as_ours(rounds):
    def carried_out(loop):
        strategy, grid = seeded()
        result = loop(
            strategy,
            grid,
            ArrayRecord([np.full(4, 0.5)]),
            rounds,
            evaluate_fn=lambda n, arrays: (
                MetricRecord({"sum": float(arrays.to_numpy_ndarrays()[0].sum())})
                if n <= 10
                else None
            ),
        )
        run = strategy.run()
        assert (result.arrays.to_numpy_ndarrays()[0] == run.parameters).all()
        facts = run.parameters.tolist(), run.metrics, run.record.stopped, run.record.attempts
        return *facts, vars(result) | {"arrays": None}

    theirs = carried_out(Strategy.start)
    assert theirs == carried_out(PrivateStrategy.start)
    planned = sum(stage.attempts for stage in job_for(study(model="linear")).stages)
    assert theirs[3] == (
        attempts_before_rounds(study(model="linear")) + 3 if rounds == 3 else planned
    )
    assert list(theirs[4]["evaluate_metrics_clientapp"]) == ([] if rounds == 3 else [10])


@pytest.mark.parametrize("loop", [Strategy.start, PrivateStrategy.start])
@pytest.mark.parametrize(
    ("settings", "start", "cause"),
    [
        ({}, np.zeros(5), "has 4 parameters, not 5"),
        ({}, np.full(4, np.nan), "finite"),
        ({"columns": {"x": "number"}}, np.zeros(2), "declare every column"),
        ({"model": "additive"}, np.zeros(4), "learns its own layout"),
    ],
)
def test_unusable_initial_arrays_are_refused_before_anything_is_sent(loop, settings, start, cause):
    strategy, grid = seeded(**settings)
    with pytest.raises(hushfed.InputError, match=cause):
        loop(strategy, grid, ArrayRecord([start]))
    assert grid.exchanges == []


@pytest.mark.parametrize("trust", ["central", "distributed"])
def test_every_message_lives_as_long_as_the_round_s_deadline(trust):
    grid = Tap([site(people(30))])
    PrivateStrategy(study(round_deadline=7, trust=trust), Ledger(None), key=new_key()).start(grid)
    assert {message.metadata.ttl for message, _ in grid.exchanges} == {7}

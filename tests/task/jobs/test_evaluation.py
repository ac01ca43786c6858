import numpy as np
import pytest
from sklearn import metrics as oracle

import hushfed


def rows(kind, size, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=size)
    value = x + generator.normal(0, 0.7, size)
    cuts = {"binary": [0.5], "many": [-1, 0, 1]}
    return {"x": x, "y": np.digitize(value, cuts[kind]) if kind in cuts else 100 + 20 * value}


def test_exact_metrics_agree_with_scikit_learn():
    test = rows("binary", 500, 1)
    test["x"] = test["x"].round(1)  # ties
    run = hushfed.simulate(rows("binary", 3000, 0), label="y", test=test, rounds=20, seed=0)
    assert run.metrics["test"] == pytest.approx(
        {
            "auc": oracle.roc_auc_score(test["y"], run.probabilities(test)[:, 1]),
            "accuracy": oracle.accuracy_score(test["y"], run.predict(test)),
        }
    )
    test = rows("value", 500, 1)
    run = hushfed.simulate(rows("value", 3000, 0), label="y", test=test, rounds=20, seed=0)
    assert run.metrics["test"] == pytest.approx(
        {
            "r2": oracle.r2_score(test["y"], run.predict(test)),
            "rmse": oracle.root_mean_squared_error(test["y"], run.predict(test)),
        }
    )


@pytest.mark.parametrize("kind", ["binary", "many", "value"])
def test_private_intervals_are_narrow_and_cover_the_truth(kind):
    test, covered = rows(kind, 20_000, 99), []
    for seed in range(10):
        run = hushfed.simulate(
            rows(kind, 12_000, seed), label="y", test=test, holdout=0.5, rounds=20, seed=seed
        )
        for name, estimate in run.metrics["private"].items():
            truth = run.metrics["test"][name]
            covered.append(estimate["low"] <= truth <= estimate["high"])
            assert estimate["high"] - estimate["low"] < 0.4 * truth
    assert len(covered) == 20
    assert sum(covered) >= 17

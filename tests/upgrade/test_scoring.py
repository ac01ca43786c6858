"""The job `evaluate` on run folders that 0.1.0 wrote."""

import csv

import numpy as np
import pytest

import hushfed


@pytest.mark.long(after=1)
@pytest.mark.parametrize("name", ["linear", "mlp", "regression", "options"])
def test_an_earlier_run_is_scored_as_it_predicts(old_simulations, name):
    table, folder = old_simulations / "patients.csv", old_simulations / name
    run = hushfed.load(folder)
    with table.open() as file:
        labels = np.array([row[run.study.label] for row in csv.DictReader(file)])
    settings = {"unit": "patient", "epsilon": 1000, "seed": 0}
    scores = hushfed.simulate(table, job="evaluate", run=folder, **settings)
    found, predicted = scores.metrics["private"], run.predict(table)
    if run.study.classes:
        metric, exact = found["accuracy"], np.mean(predicted.astype(str) == labels)
    else:
        metric, exact = found["mae"], np.abs(predicted - labels.astype(float)).mean()
    assert metric["low"] <= exact <= metric["high"] < 1.3 * metric["low"]

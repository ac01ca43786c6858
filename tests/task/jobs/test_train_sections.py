"""A trained model's calibration and weights in a report, against its own predictions."""

import re

import numpy as np
import pytest
from support import people, study

import hushfed
from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.jobs.train.risk_groups import risk_groups


def section(run, title):
    return next(found for found in run.result.display().sections if found.title == title)


@pytest.mark.parametrize("model", ["additive", "linear"])
def test_each_risk_group_has_the_rate_of_new_people_with_those_predictions(model):
    run = hushfed.simulate(people(8000), study(model=model, rounds=30), seed=0)
    new = people(100_000, 1)
    risks, groups = run.probabilities(new)[:, 1], run.result.facts.risk_groups
    assert len(section(run, "Calibration").rows) == len(groups) >= 4
    assert (groups[0].above, groups[-1].up_to) == (0, 1)
    for group in groups:
        rate = np.mean(new["y"][(group.above < risks) & (risks <= group.up_to)] == "yes")
        assert abs(group.observed.value - rate) < group.observed.high - group.observed.low


def test_the_groups_intervals_cover_although_noised_counts_chose_the_groups():
    generator, ends = np.random.default_rng(0), np.linspace(0, 1, 13)
    rows, rates = np.geomspace(900, 30, 12), ends[:-1] + 1 / 24
    covered = []
    for _ in range(300):
        counts = generator.poisson([rows * (1 - rates), rows * rates])
        for group in risk_groups(Noised(counts + generator.normal(0, 12, (2, 12)), 12), ends):
            own = (group.above < rates) & (rates < group.up_to)
            rate = np.average(rates[own], weights=rows[own])
            covered.append(group.observed.low <= rate <= group.observed.high)
    assert 0.93 < np.mean(covered) < 0.98


def test_too_few_people_give_no_plot():
    run = hushfed.simulate(people(150), study(), seed=0)
    assert not section(run, "Calibration").plots


@pytest.mark.parametrize("label", ["two", "three", "number"])
def test_a_linear_models_effects_are_the_changes_in_its_predictions(label):
    table = people(4000)
    signal = table["x"] + (table["colour"] == "red")
    table["x"][::9] = np.nan  # its flag lies between the numbers' weights and the categories'
    settings = {}
    if label == "three":
        table["y"] = np.array(["a", "b", "c"])[np.digitize(signal, [0, 1])]
        settings = {"classes": ["a", "b", "c"]}
    elif label == "number":
        table["y"], settings = 40 * signal, {"classes": None, "task": "regression"}
    run = hushfed.simulate(table, study(model="linear", epsilon=5, **settings), seed=0)
    rows = section(run, "What the model relies on").rows
    assert {row[0] for row in rows} == {"x", "colour"}
    for column, step, effect in rows:
        first, second, name = re.match(
            r"(\S+) (?:more|to (\w+))(?:, for class (.))?", step
        ).groups()
        pair = {"x": [0, 0], "colour": ["red", "red"]}
        pair[column] = [first, second] if second else [-float(first) / 2, float(first) / 2]
        if label == "number":
            scores = run.predict(pair)
        else:
            logs = np.log(run.probabilities(pair))
            scores = logs[:, "abc".index(name)] - logs.mean(axis=1) if name else logs @ [-1, 1]
        assert float(effect) == pytest.approx(scores[1] - scores[0], rel=0.006)

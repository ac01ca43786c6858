"""The quick part of `benchmarks/accuracy.py`, and the kinds of table that invite wrong numbers."""

from pathlib import Path
from statistics import fmean, median

import numpy as np
import pytest
from support import hushfed_json, study

import hushfed
from hushfed.task.study.file import study_toml


@pytest.fixture
def benchmark_code(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])


@pytest.fixture
def tables(benchmark_code):
    from benchmarks.scripts import tables

    return tables


@pytest.fixture
def runs(benchmark_code):
    from benchmarks.scripts.judge import judged

    return lambda name, seeds, **settings: [judged(name, s, **settings) for s in range(seeds)]


def check_coverage(found):
    for metric in found[0].covered:
        assert fmean(run.covered[metric] for run in found) >= 0.75, metric
    assert fmean(inside for run in found for inside in run.covered.values()) >= 0.9


@pytest.mark.long
@pytest.mark.parametrize("model", ["additive", "linear", "mlp"])
@pytest.mark.parametrize("name", ["patients, 3k", "wide, 4k"])
def test_a_rare_outcome_s_risks_are_rates(runs, name, model):
    found = runs(name, 12, model=model)
    assert 0.9 <= median(run.ratio for run in found) <= 1.1
    assert 0.8 <= median(run.slope for run in found) <= 1.25
    check_coverage(found)


@pytest.mark.long(after=1)
@pytest.mark.parametrize("model", ["additive", "linear", "mlp"])
@pytest.mark.parametrize(
    "name", ["clear outcome, 5k", "barely overlapping, 5k", "clear grades, 6k"]
)
def test_risks_are_not_timid_where_classes_barely_overlap(runs, name, model):
    found = runs(name, 8, model=model)
    assert min(run.score for run in found) > 0.95
    assert 0.9 <= median(run.ratio for run in found) <= 1.1
    assert 0.8 <= median(run.slope for run in found) <= 1.25
    # With three classes, a slope that is off by two times is two deviations of the stage's noise.
    low, high = (0.5, 2.5) if "grades" in name and model != "additive" else (0.6, 1.7)
    assert all(low < run.slope < high for run in found)


@pytest.mark.long(after=1)
@pytest.mark.parametrize("epsilon", [3, 50])
def test_many_rare_categories_do_not_flatten_a_linear_model_s_risks(epsilon):
    random = np.random.default_rng(0)
    table = {"age": random.normal(60, 12, 3000), "code": random.integers(300, size=3000)}
    truth = (table["age"] - 85) / 10
    table["y"] = (random.logistic(size=3000) < truth).astype(int)
    columns = {"age": "number", "code": {"categories": list(range(300))}}
    run = hushfed.simulate(
        table, label="y", columns=columns, model="linear", epsilon=epsilon, seed=0
    )
    table["code"] = random.permutation(table["code"])  # as for new people
    scores = np.diff(np.log(run.probabilities(table)))[:, 0]
    assert 0.7 < np.polyfit(scores, truth, 1)[0] < 1.4


@pytest.mark.long
@pytest.mark.parametrize("epsilon", [1, 8])
def test_the_auc_s_interval_is_narrow_and_covers(runs, epsilon):
    found = runs("patients, 5k", 12, epsilon=epsilon)
    assert median(run.widths["auc"] for run in found) <= 0.12
    assert sum(run.warned for run in found) <= 1  # the noise can hide a real gain
    check_coverage(found)


@pytest.mark.long
def test_many_classes_are_calibrated_and_their_intervals_cover(runs):
    found = runs("three grades, 6k", 8)
    assert 0.9 <= median(run.ratio for run in found) <= 1.1
    assert 0.8 <= median(run.slope for run in found) <= 1.25
    check_coverage(found)


@pytest.mark.long
@pytest.mark.parametrize("epsilon", [1, 8])
def test_a_model_that_has_learned_nothing_says_so(runs, epsilon):
    assert all(run.warned for run in runs("no signal, 3k", 6, epsilon=epsilon))


@pytest.mark.long
@pytest.mark.parametrize("name", ["visits, 6k", "costs, 15k"])
def test_a_skewed_label_s_prediction_is_its_mean_and_its_error_is_not_understated(runs, name):
    found = runs(name, 12)
    assert 0.93 <= median(run.ratio for run in found) <= 1.07
    check_coverage(found)


@pytest.mark.long
def test_no_seed_collapses_a_scale(runs):
    found = runs("pressure, 3k", 30)
    assert min(run.score for run in found) > 0.55  # the best possible is 0.59
    assert median(run.widths["r2"] for run in found) < 0.6
    check_coverage(found)


@pytest.mark.long
def test_a_code_for_missing_does_not_spoil_its_column(runs):
    assert min(run.score for run in runs("999 for missing, 3k", 8)) > 0.85


@pytest.mark.long
def test_naming_a_unit_does_not_change_what_is_estimated(runs):
    assert 0.9 <= median(run.ratio for run in runs("person-years, 5k", 3, epsilon=1000)) <= 1.1


@pytest.mark.long
def test_class_weights_move_the_decision_and_not_the_probabilities(tables, tmp_path):
    table = tables.case("patients, 5k", 0)
    plain, balanced = (
        hushfed.simulate(
            table.train, label="target", class_weights=weights, seed=0, test=table.test
        )
        for weights in (None, "balanced")
    )
    assert (plain.probabilities(table.test) == balanced.probabilities(table.test)).all()
    assert plain.metrics["test"]["sensitivity"] < 0.3
    balanced.save(tmp_path / "run")
    table.test[:3000].to_csv(tmp_path / "new.csv", index=False)
    printed = hushfed_json("predict", tmp_path / "run", tmp_path / "new.csv")["prediction"]
    assert printed == balanced.predict(table.test[:3000]).astype(str).tolist()
    for metric in ("sensitivity", "specificity"):
        private, true = balanced.metrics["private"][metric], balanced.metrics["test"][metric]
        assert 0.6 < true < 0.8
        assert private["low"] < true < private["high"]


def test_declaring_a_range_does_not_make_a_model_worse():
    def table(seed):
        z, gone = np.random.default_rng(seed).normal(size=(2, 4000))
        sick = np.random.default_rng(seed + 9).logistic(size=4000) < 2.5 * z * (gone < 0.5) - 2 * (
            gone >= 0.5
        )
        return {"bmi": np.where(gone >= 0.5, np.nan, 27 + 4 * z), "y": sick}

    learned, declared = (
        hushfed.simulate(table(0), label="y", columns={"bmi": column}, test=table(1), seed=0)
        for column in ("number", {"range": [10, 200]})
    )
    assert declared.metrics["test"]["auc"] > learned.metrics["test"]["auc"] - 0.005 > 0.85


def test_a_model_that_always_says_no_does_not_look_good():
    generator = np.random.default_rng(0)
    table = {"x": generator.normal(size=40_000), "y": generator.random(40_000) < 0.01}
    run = hushfed.simulate(table, label="y", seed=0)
    private = run.metrics["private"]
    assert private["accuracy"]["guess"] == pytest.approx(private["accuracy"]["value"], abs=0.003)
    assert private["sensitivity"]["high"] < 0.2
    assert [warning["code"] for warning in run.summary()["warnings"]] == ["may_not_beat_guessing"]
    assert b"no better than guessing" in run.files()["report.html"]


@pytest.mark.long
def test_plan_says_what_precision_to_expect(runs, tmp_path):
    columns = dict.fromkeys("abcde", "number") | {"ward": "category"}
    (tmp_path / "s.toml").write_text(study_toml(study(columns=columns, rounds=60)))
    expected = hushfed_json("plan", tmp_path / "s.toml", "--people", 5000)["precision"]
    width = median(run.widths["auc"] for run in runs("patients, 5k", 5))
    assert 2 * float(expected["AUC, if a tenth do"].lstrip("±")) == pytest.approx(width, rel=0.15)
    assert expected["AUC, if one in a hundred does"] == "too few people to tell"


@pytest.mark.long(after=2)
@pytest.mark.parametrize("columns", [None, {"x": {"range": [0, 20]}}])
@pytest.mark.parametrize("seed", range(3))
def test_far_values_and_blanks_each_get_their_own_risk(columns, seed):
    random = np.random.default_rng(seed)
    group = random.choice(4, 12_000, p=[0.33, 0.33, 0.24, 0.1])
    x, risks = np.array([5, 9, np.nan, 1100]), np.array([0.2, 0.4, 0.15, 0.7])
    table = {
        "x": x[group] * random.lognormal(0, 0.05, len(group)),
        "y": (random.random(len(group)) < risks[group]).astype(int),
    }
    run = hushfed.simulate(table, label="y", columns=columns, seed=seed, sites=1)
    assert run.probabilities({"x": x})[:, 1] == pytest.approx(risks, abs=0.1)

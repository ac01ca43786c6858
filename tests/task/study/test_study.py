import math
from datetime import date

import pytest
from support import independent_epsilon, study

from hushfed import InputError, Study
from hushfed.task.protocol.plan import make_plan
from hushfed.task.study.file import commented_study, read_study, study_toml


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epsilion = 1", "unknown key 'epsilion'; did you mean 'epsilon'"),
        ("[columns]\nage = { rnage = [1, 2] }", "columns.age: .*did you mean 'range'"),
        ("[columns]\nage = { range = [2, 1] }", "columns.age.range"),
        ("epsilon = true", "epsilon"),
        ('classes = ["Yes", "yes "]', "listed twice"),
        ('label = "Age"\n[columns]\nage = "number"', "named twice"),
        ('classes = ["a", "b"]\nclass_weights = { c = 2 }', "'c' is not among"),
        ("format = 2", "format"),
        ("epsilon = ", "not a study"),
        ("a = " + "[" * 5000, "not a study"),
        ("#" * 5_000_000, "too large"),
    ],
    ids=range(11),
)
def test_a_bad_study_names_the_cause(tmp_path, text, cause):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_study(tmp_path / "study.toml")


@pytest.mark.parametrize("key", ["epsilon", "delta", "clip", "sampling_rate", "rounds"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -1, 0])
def test_a_setting_out_of_range_is_named(key, value):
    with pytest.raises(InputError, match=key):
        Study().replace(**{key: value})


def test_studies_survive_being_written(tmp_path):
    odd = 'a "b"\n[c] = é'
    declared = study(columns={odd: "number"}, label="# y", unit="who").model_copy(
        update={"min_sites": None, "trust": None}
    )
    for text in (study_toml(declared), commented_study(declared, ["a\nnote"])):
        (tmp_path / "study.toml").write_text("\ufeff" + text)
        assert read_study(tmp_path / "study.toml") == declared


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [
        ({}, ("additive", 60, 0.2)),
        ({"epsilon": 4}, ("additive", 60, 0.4)),
        ({"accounting": "zcdp"}, ("additive", 60, 1)),
        ({"rounds": 200, "sampling_rate": 0.1}, ("additive", 200, 0.1)),
        ({"model": "mlp"}, ("mlp", 200, 0.1)),
        ({"input_shape": [3]}, ("linear", 200, 0.1)),
        ({"optimizer": "sgd"}, ("linear", 200, 0.1)),
        ({"learning_rate": 0.1}, ("linear", 200, 0.1)),
        ({"momentum": 0}, ("linear", 200, 0.1)),
    ],
)
def test_what_is_left_alone_follows_the_other_settings(settings, chosen):
    found = Study().replace(**settings)
    assert (found.model, found.rounds, found.sampling_rate) == chosen
    assert Study.model_validate_json(found.model_dump_json()) == found


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"input_shape": [3]}, "needs a table"), ({"learning_rate": 0.1}, "learning_rate is for")],
)
def test_the_additive_model_refuses_what_it_cannot_use(settings, cause):
    with pytest.raises(InputError, match=cause):
        Study().replace(model="additive", **settings)


def test_a_range_of_dates_is_in_days():
    declared = study(columns={"d": {"kind": "date", "range": [date(2000, 1, 3), date(2001, 1, 1)]}})
    assert declared.columns["d"].range == (2, 366)


@pytest.mark.parametrize(
    "settings",
    [
        {"rounds": 200},
        {"epsilon": 0.2, "delta": 1e-8, "rounds": 50},
        {"epsilon": 8, "rounds": 1000, "sampling_rate": 0.01},
        {"sampling_rate": 1, "rounds": 1, "holdout": 0},
    ],
)
def test_the_plan_uses_its_budget_and_no_more(settings):
    plan = make_plan(study(columns={"x": "number"}, **settings))
    found = independent_epsilon(map(vars, plan.releases), plan.study.delta)
    assert 0.98 * plan.study.epsilon <= found <= plan.epsilon() * (1 + 1e-6)
    assert plan.epsilon() <= plan.study.epsilon


def test_declared_columns_leave_more_for_training():
    declared, learned = make_plan(study()), make_plan(study(columns={"x": "number"}))
    assert declared.release("survey").noise_multiplier > learned.release("survey").noise_multiplier
    assert (
        declared.release("training").noise_multiplier
        < 0.95 * learned.release("training").noise_multiplier
    )

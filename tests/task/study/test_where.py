"""`where`: what it accepts, which rows it keeps, and that it survives being stored."""

import operator
from datetime import date, datetime

import numpy as np
import pytest
from harness.hostile import write_table
from support import hushfed, hushfed_json, people, study

from hushfed import InputError, Study, simulate
from hushfed.simulation.simulate import prepare
from hushfed.task.data.check import reading
from hushfed.task.data.cohort import cohort_of
from hushfed.task.data.proposal import proposed_mapping
from hushfed.task.data.sources import site_records
from hushfed.task.study.file import commented_study, read_study, study_toml
from hushfed.task.study.where import where_text
from hushfed.task.tables import read_table
from hushfed.task.validation import suggestion

CELLS = {
    "age": ["49", "50", "90.0", "", "999", "old"],
    "Ward": ["Cardiology", " geriatrics ", "ICU", "n/a", "unknown", "CARDIOLOGY"],
    "flag": ["TRUE", "false", "1", "0", "", "yes"],
    "day": ["2019-12-31", "2020-01-01", "31 Dec 2020 23:30", "2021-01-01", "", "soon"],
}


def kept(where, cells=CELLS, **settings):
    declared = Study().replace(where=where, **settings)
    return cohort_of(read_table(cells), declared).rows.nonzero()[0].tolist()


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ({"age": {"at_least": 50, "below": 90}}, [1]),
        ({"age": {"above": 50, "at_most": 90}}, [2]),
        ({"age": {"at_least": 50, "none_of": 999}}, [1, 2]),
        ({"age": [49, 90]}, [0, 2]),
        ({"age": np.array([49, 90])}, [0, 2]),
        ({"ward": ["cardiology", "Geriatrics"]}, [0, 1, 5]),
        ({"ward": "icu"}, [2]),
        ({"ward": {"none_of": ["cardiology"]}}, [1, 2, 4]),
        ({"flag": True}, [0, 2]),
        ({"flag": False}, [1, 3]),
        ({"day": {"at_least": date(2020, 1, 1), "at_most": date(2020, 12, 31)}}, [1, 2]),
        ({"day": {"above": "2020-12-31"}}, [3]),
        ({"day": date(2020, 12, 31)}, [2]),
        ({"ward": "cardiology", "age": {"below": 60}}, [0]),
    ],
)
def test_the_rows_that_meet_the_conditions(where, rows):
    assert kept(where) == rows


def test_declared_codes_for_missing_fail():
    columns = {"AGE": {"missing": [999]}, "ward": {"kind": "category", "missing": ["unknown"]}}
    assert kept({"age": {"at_least": 50}}, columns=columns) == [1, 2]
    assert kept({"age": {"none_of": [50]}}, columns=columns) == [0, 2]
    assert kept({"ward": {"none_of": "icu"}}, columns=columns) == [0, 1, 5]


def test_a_limit_that_is_taken_from_a_float32_column_keeps_its_own_row():
    values = np.float32([0.1, 0.2, 0.7])
    assert kept({"x": {"at_least": values[0], "at_most": values[2]}}, {"x": values}) == [0, 1, 2]


def test_limits_agree_with_plain_comparisons():
    generator = np.random.default_rng(0)
    values = generator.integers(-30, 30, 200) / 10
    compare = {"at_least": "ge", "above": "gt", "at_most": "le", "below": "lt"}
    for end in values[:20]:
        for key, name in compare.items():
            expected = getattr(operator, name)(values, end).nonzero()[0].tolist()
            assert kept({"x": {key: end}}, {"x": values}) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"age": {}}, "is empty"),
        ({"age": []}, "list is empty"),
        ({"age": {"at_least": 90, "below": 90}}, "no value is at least 90 and below 90"),
        ({"age": {"at_least": 5, "at_most": 5, "none_of": 5}}, "no value is"),
        ({"day": {"above": date(2020, 1, 1), "below": date(2020, 1, 2)}}, "no value is after"),
        ({"age": {"at_least": 1, "above": 2}}, "not both"),
        ({"age": {"at_least": 1, "below": date(2020, 1, 1)}}, "a date and the other a number"),
        ({"age": {"one_of": [1], "below": 2}}, "nothing beside it"),
        ({"age": {"below": 2, "none_of": "old"}}, "only numbers"),
        ({"age": {"atleast": 1}}, "did you mean 'at_least'"),
        ({"age": ">= 50"}, "not worked out"),
        ({"age": {"below": True}}, "must be a number"),
        ({"age": {"below": np.True_}}, "must be a number"),
        ({"age": {"below": np.arange(3)}}, "must be a number"),
        ({"day": {"below": "2020-02-30"}}, "no such day"),
        ({"age": 999}, "stands for missing"),
        ({"ward": ["a", "A"]}, "listed twice"),
        ({"ward": "n/a"}, "missing value"),
        ({"ward": "a", "WARD": "b"}, "named twice"),
        ({"Who": "p1"}, "is the unit"),
        ({"day": {"at_least": 2020}}, "holds dates"),
        ({"day": {"none_of": "31 Jan 2020"}}, "not a day as `where` writes them"),
        ({"seen": "31/01/2020"}, "not a day as `where` writes them"),
        ({"seen": ["2020-01-31", "2020-02-30"]}, "not a day as `where` writes them"),
        ({"day": {"below": datetime(2020, 1, 1, 9)}}, "such as 2020-01-01, with no time"),
        ({"age": {"below": "50"}}, "without quotes"),
        ({"age": {"min": 50}}, "a condition has one_of, none_of, at_least"),
    ],
)
def test_a_condition_that_cannot_be_meant_is_refused(where, message):
    with pytest.raises(InputError, match=message):
        Study().replace(where=where, unit="who", columns={"day": "date", "age": {"missing": [999]}})


def test_the_cohort_in_words():
    where = {"day": {"above": date(2020, 1, 1)}, "ward": {"none_of": ["a", "b", "c"]}, "ok": True}
    assert where_text(Study(where=where)) == (
        "day is after 2020-01-01; ward is not a, b or c; ok is true"
    )
    assert where_text(Study()) == ""


def test_init_s_example_is_a_comment_that_works(tmp_path):
    text, path = commented_study(study(), []), tmp_path / "study.toml"
    path.write_text(text)
    assert not read_study(path).where
    for start in ("[where]", "age = { at", "ward = ["):
        text = text.replace(f"# {start}", start)
    path.write_text(text)
    assert list(read_study(path).where) == ["age", "ward"]


def test_a_cohort_gives_the_records_of_an_export_of_its_rows():
    columns = people(300) | {"who": np.arange(300) // 4, "age": np.arange(300) % 7}
    chosen = (columns["age"] < 3) & (columns["y"] == "yes")
    export = read_table({name: values[chosen] for name, values in columns.items()})
    limited = study(unit="who", where={"age": {"below": 3}, "y": "yes"})
    assert limited.columns_used == ["x", "colour", "y", "age"]
    records = site_records(read_table(columns), limited)
    np.testing.assert_equal(vars(records), vars(site_records(export, study(unit="who"))))


def test_simulate_limits_its_sites_and_its_test_rows_but_predicts_for_all(tmp_path):
    data, test = (people(900, seed) | {"age": np.arange(900) % 9} for seed in (0, 1))
    where = {"age": {"below": 3}, "colour": ["red", "blue"]}
    simulation = prepare(data, study(where=where), test=test, seed=0)
    sizes = [len(site.prepared(simulation.plan)[0].records) for site in simulation.sites.values()]
    assert sum(sizes) == len(simulation.test) == 300
    run = simulation.run()
    assert len(run.predict(people(50))) == 50
    run.save(tmp_path / "run")
    hushfed("verify", tmp_path / "run")
    assert read_study(tmp_path / "run" / "study.toml").where == run.study.where


def test_simulate_says_when_a_value_never_occurs_or_no_one_is_left(caplog):
    sites = {"a": people(200), "b": people(200, 1) | {"colour": ["R", "B"] * 100}}
    simulate(sites, study(where={"colour": "red"}, screening="off"), seed=0)
    assert "In 'colour' of b, no row has 'red'" in caplog.text
    assert "The cohort is empty in b" in caplog.text
    assert "Dropped" not in caplog.text
    with pytest.raises(InputError, match="cohort is empty: there is no row where x is above 99"):
        simulate(sites, study(where={"x": {"above": 99}}))


def test_levels_that_are_read_from_data_are_the_cohort_s():
    data = people(300) | {"ward": list("abc") * 100}
    found = prepare(data, label="y", job="estimate", where={"ward": {"none_of": "a"}}).plan.study
    assert found.columns["ward"].categories == ("b", "c")


def test_check_shows_what_each_condition_removes(tmp_path):
    columns = people(100) | {"age": [*range(99), ""], "ward": ["a", "b"] * 50}
    (tmp_path / "s.toml").write_text(
        study_toml(study(where={"age": {"at_least": 20}, "ward": ["a", "z"]}))
    )
    command = "check", tmp_path / "s.toml", "--data", write_table(tmp_path / "a.csv", columns)
    found = hushfed_json(*command)
    assert found["cohort"]["rows"] == found["usable_rows"] == 40
    counts = [
        [c[k] for k in ("fails", "missing", "removes")] for c in found["cohort"]["conditions"]
    ]
    assert counts == [[21, 1, 21], [50, 0, 39]]
    assert found["unused_columns"] == []
    shown = hushfed(*command)
    assert "40 rows are in the cohort" in shown.stdout
    assert "no row has 'z'" in shown.stderr


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({"job": "describe"}, 100),
        ({"job": "describe", "where": {"days": {"below": 10}}}, 10),
        ({"job": "describe", "where": {"days": {"below": -1}}}, 0),
        (
            {
                "job": "describe",
                "by": "colour",
                "time": "days",
                "label": "y",
                "classes": ["no", "yes"],
            },
            100,
        ),
        ({"job": "estimate", "exposure": "days", "label": "x"}, 100),
    ],
)
def test_check_reads_a_table_for_every_job(settings, rows):
    assert reading(people(100) | {"days": range(100)}, Study(**settings))["usable_rows"] == rows


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[("tiem", "time"), ("Epsilon", "epsilon"), ("round", "rounds"), ("class", "classes")],
        *[("sampling-rate", "sampling_rate"), ("lable", "label"), ("optimiser", "optimizer")],
        *[(word, None) for word in ("timeout", "seed", "epochs", "data", "filter")],
    ],
)
def test_only_near_keys_are_suggested(typed, meant):
    assert suggestion(typed, Study.model_fields) == (f"; did you mean {meant!r}?" if meant else "")


def test_rows_outside_the_cohort_are_no_sign_of_another_coding(caplog):
    data = people(300) | {"age": np.arange(300) / 3, "ward": list("abc") * 100}
    data["x"] = [*data["x"][:297], "odd", 0, 0]
    columns = {"age": {"range": [80, 100]}, "ward": {"categories": ["a"]}, "x": "number"}
    limited = study(columns=columns, where={"age": {"at_least": 80}, "ward": "a"})
    problems = [column["problem"] for column in reading(data, limited)["columns"]]
    assert problems == ["", "1 unreadable and so missing, such as 'odd' in row 298", ""]
    assert proposed_mapping(data, limited) is None
    prepare(data, limited)
    assert "most values" not in caplog.text


def test_only_near_columns_are_suggested():
    assert suggestion("time", ["optimizer", "title"]) == ""
    with pytest.raises(InputError, match="The nearest is 'Heart Rate'"):
        read_table({"Heart Rate": [1], "age": [2]}, expect=["heartrates"])
    with pytest.raises(InputError, match=r"no column 'ward'\. It has 'Heart Rate', 'age'"):
        read_table({"Heart Rate": [1], "age": [2]}, expect=["ward"])

"""A site's mapping, and the one that `check` proposes."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from harness.hostile import write_table
from support import hushfed, hushfed_json

from hushfed import InputError, Study
from hushfed.task.data.proposal import proposed_mapping
from hushfed.task.data.sources import site_records
from hushfed.task.study.file import study_toml
from hushfed.task.tables import read_table

RANDOM = np.random.default_rng(0)
ROWS = 2100  # enough to stay in DuckDB
CM, TENTHS = RANDOM.integers(140, 200, ROWS), RANDOM.integers(350, 410, ROWS)
MALE, SICK, LOST = RANDOM.random((3, ROWS)) < [[0.5], [0.3], [0.05]]
CLEAN = {
    "height": [f"{cm / 100}" for cm in CM],
    "temperature": [f"{t / 10}" for t in TENTHS],
    "age": np.where(LOST, "", CM - 120),
    "sex": np.where(MALE, "male", "female"),
    "sick": np.where(SICK, "yes", "no"),
}
OWN = {
    "height_cm": CM,
    "Temperatures": [f"{(t * 18 + 3200) / 100}" for t in TENTHS],
    "Patient Age": np.where(LOST, 999, CM - 120),
    "gender": np.where(MALE, "M", "f"),
    "sick": SICK.astype(int),
}
STUDY = Study(
    label="sick",
    classes=["no", "yes"],
    where={"height": {"at_least": 1.57}},
    columns={
        "height": {"range": [1.2, 2.2]},
        "temperature": {"range": [34, 43]},
        "age": {"range": [18, 100]},
        "sex": {"categories": ["female", "male"]},
    },
)
MAPPING = """
[columns]
height_cm = { name = "height", scale = 0.01 }
temperatures = { name = "temperature", scale = "5/9", offset = "-160/9" }
patient_age = { name = "age", missing = [999] }
gender = { name = "sex", values = { m = "male", F = "female" } }
sick.values = { 0 = "no", 1 = "yes" }
"""


def assert_reads_as_clean(source, mapping):
    mapped = site_records(read_table(source, expect=["sex"], mapping=mapping), STUDY)
    np.testing.assert_equal(vars(mapped), vars(site_records(read_table(CLEAN), STUDY)))


def test_a_mapped_table_gives_exactly_the_clean_one_s_records(tmp_path):
    path = write_table(tmp_path / "own.csv", OWN)
    german = tmp_path / "german.csv"
    german.write_text("Export\n\n" + path.read_text().replace(",", ";").replace(".", ","))
    for source in (OWN, path, german):
        assert_reads_as_clean(source, tomllib.loads(MAPPING))


def test_each_cell_is_mapped_once_and_by_itself():
    entry = {
        "values": {"1": 2, "2": 1, "<5": 2.5, "NA": 7, "x": ""},
        "missing": [9],
        "scale": 0.617,
    }
    cells = ["1", "2,0", "< 5", "na", "", "x", "9.0", "odd", "1e308"]
    expected = [1.234, 0.617, 1.5425, 4.319, np.nan, np.nan, np.nan, np.nan, 6.17e307]

    def numbers(some):
        return read_table({"v": some}, decimal=",", mapping={"columns": {"v": entry}}).numbers("v")

    np.testing.assert_equal(numbers(cells), expected)
    np.testing.assert_equal([numbers([cell])[0] for cell in cells], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('columns.gendre = "sex"', "names 'gendre', but .* did you mean 'gender'"),
        ('columns.sex = "gender"', "put it first and the new name second"),
        ('columns = { gender = "x", sick = "X" }', "would both be named"),
        ('columns.gender = "sick"', "already has a column"),
        ('columns = { gender = "sick", sick = "gender" }', "chain or a swap"),
        ('columns = { gender = "sick", sick = "ill" }', "chain or a swap"),
        ('columns = { gender = "a", Gender = "b" }', "listed twice"),
        ('gender = "sex"', r"goes under \[columns.NAME\]"),
        ("columns.gender.value = {}", "did you mean 'values'"),
        ('columns.gender.values = { M = "a", m = "b" }', "listed twice"),
        ('columns.gender = { missing = ["U"], values.u = "b" }', "listed twice"),
        ('columns.sick.values = { 1.5 = "a" }', "in quotes"),
        ("columns.sick.scale = 0", "scale of 0"),
        ('columns.sick.scale = "1/0"', "or a fraction"),
        ("[columns.Größe]", "Put text in quotes"),
        pytest.param("columns" + ".a" * 9999 + " = 1", "30 dots", id="a deep key"),
        ("[columns", "not a mapping in UTF-8 TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_table({"gender": ["M"], "sick": [1]}, mapping=tmp_path / "m.toml")


def test_check_refuses_a_table_and_proposes_the_mapping_that_mends_it(tmp_path):
    (tmp_path / "s.toml").write_text(study_toml(STUDY))
    command = "check", tmp_path / "s.toml", "--data", write_table(tmp_path / "own.csv", OWN)
    refused = hushfed_json(*command, expect=2)
    assert "no column" in refused["error"]
    assert hushfed(*command, expect=2).stdout == refused["proposed_mapping"]
    (tmp_path / "m.toml").write_text(refused["proposed_mapping"])
    assert_reads_as_clean(OWN, tmp_path / "m.toml")
    found = hushfed_json(*command, "--mapping", tmp_path / "m.toml")
    assert (found["usable_rows"], found["proposed_mapping"]) == ((CM >= 157).sum(), None)


def test_a_proposal_extends_the_mapping_that_was_given():
    partial = {"columns": {"gender": {"name": "sex", "values": {"M": "male"}}}}
    assert_reads_as_clean(OWN, tomllib.loads(proposed_mapping(OWN, STUDY, mapping=partial)))
    assert proposed_mapping(CLEAN, STUDY) is None


@pytest.mark.parametrize(
    ("cells", "column"),
    [
        ({"v": [1, 2]}, {"v": {"categories": ["no", "yes"]}}),
        ({"v": [0, 1, 2]}, {"v": {"categories": ["no", "yes"]}}),
        ({"v": [1, 2]}, {"v": {"categories": [0, 1]}}),
        ({"v": [0, 1]}, {"v": {"categories": ["female", "male"]}}),
        ({"v": ["m", "s"]}, {"v": {"categories": ["mild", "moderate", "severe"]}}),
        ({"v": ["hypotension", "none"]}, {"v": {"categories": ["hypertension", "none"]}}),
        ({"v": [5000, 6000]}, {"v": {"range": [0, 100]}}),
        ({"dbp": [1, 2]}, {"sbp": "number"}),
        ({"glucose12": [1, 2]}, {"glucose1": "number"}),
        ({"hepatitis": [1, 2]}, {"hepatitis_c": "number"}),
        ({"vitamin_d": [1, 2]}, {"vitamin": "number"}),
        ({"mother_age": [1, 2]}, {"age": "number"}),
        ({"age_days": [1, 2], "age_years": [1, 2]}, {"age": "number"}),
    ],
)
def test_what_is_ambiguous_is_only_asked(cells, column):
    text = proposed_mapping(cells, Study(columns=column))
    assert "Which" in text
    assert not any(tomllib.loads(text).get("columns", {}).values())


def test_a_column_of_where_that_is_coded_another_way_gets_a_proposal():
    text = proposed_mapping({"sex": ["M", "F"]}, Study(where={"sex": "female"}))
    assert tomllib.loads(text) == {"columns": {"sex": {"values": {"F": "female"}}}}


def test_a_proposal_is_toml_whatever_the_cells_hold():
    cells = {'a "b"\x1b': ["Y", "N", 'x"\n[y]\x7f\u202e😀']}
    text = proposed_mapping(cells, Study(columns={'a "b"\x1b': {"categories": ["no", "yes"]}}))
    mapped = read_table(cells, mapping=tomllib.loads(text))
    assert mapped.texts(mapped.columns[0]).head(2) == ["yes", "no"]
    assert text.replace("\n", "").isprintable()


def test_the_manual_s_example_is_valid():
    page = (Path(__file__).parents[3] / "docs" / "site.md").read_text()
    (mapping,) = re.findall(r"^```toml\n(.*?)^```", page, re.M | re.S)
    own = {"Alter": [60], "Geschlecht": ["w"], "temp_f": [98.6]}
    assert read_table(own, mapping=tomllib.loads(mapping)).numbers("temperature") == [37]

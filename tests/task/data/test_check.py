"""Codes for missing, and what `check` and `predict` say of a table that is coded another way."""

from datetime import date

import numpy as np
import pytest

from hushfed import InputError, Study
from hushfed.task.data.check import likely_missing_codes, reading, unreadable_notes
from hushfed.task.data.records import table_features
from hushfed.task.data.sources import site_records
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.tables import read_table

RANDOM = np.random.default_rng(0)
BMI = RANDOM.normal(27, 5, 2000).round(1)


def test_codes_for_missing_are_missing_in_every_kind_of_column():
    columns = {
        "x": {"missing": [999, "Refused"]},
        "day": {"kind": "date", "missing": [date(1900, 1, 1)]},
        "ward": {"kind": "category", "missing": [9]},
        "sex": {"categories": ["M", "F"], "missing": ["U"]},
    }
    cells = {
        "x": ["999.0", "refused", "1"],
        "day": ["1900-01-01", "", "2000-01-02"],
        "ward": ["9", "", "a"],
        "sex": ["u", "", "F"],
    }
    records = site_records(read_table(cells), Study(columns=columns))
    assert np.isnan(records.numbers).tolist() == [[True] * 2, [True] * 2, [False] * 2]
    assert records.codes[0].tolist() == records.codes[1].tolist()
    assert not records.unrecognised.any()
    with pytest.raises(ValueError, match="both a category and a code for missing"):
        Study(columns={"sex": {"categories": ["M", "U"], "missing": ["u"]}})


@pytest.mark.parametrize("code", [999, 9999, 99, 999.9, -1, -9, -99])
def test_a_code_is_spotted_if_ten_units_share_it(code):
    values = np.append(BMI, [code] * 10)
    assert likely_missing_codes(values, np.arange(2010)) == [code]
    assert not likely_missing_codes(values, np.arange(2010) // 2)


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.integers(18, 100, 5000),
        RANDOM.normal(0, 3, 5000).round(),
        RANDOM.lognormal(2.5, 1, 200_000).round(),
        RANDOM.choice([-1, 1], 500),
        RANDOM.choice([-1, 0, 1], 500),
        RANDOM.choice([-2, -1, 0, 1, 2], 500),
    ],
)
def test_ordinary_values_are_not_codes(values):
    assert not likely_missing_codes(values.astype(float), np.arange(len(values)))


def test_check_suggests_a_code_until_it_is_declared():
    table = {"bmi": np.append(BMI, [999] * 40), "y": np.arange(2040) % 2}
    study = Study(label="y", classes=[0, 1], columns={"bmi": "number"})
    assert "missing = [999]" in reading(table, study)["notes"][0]
    found = reading(table, study.replace(columns={"bmi": {"missing": [999]}}))
    assert (found["notes"], found["columns"][0]["missing"]) == ([], 40)


STUDY = Study(label="y", classes=[0, 1], columns={"x": "number", "sex": {"categories": ["M", "F"]}})
GOOD = {"x": [1, 2] * 50, "sex": ["M", "F"] * 50, "y": [0, 1] * 50}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sex": ["male", ""] * 50}, "no value of 'sex' is one of .* 'male'"),
        ({"x": ["high", "low"] * 50}, "no value of 'x' is a number"),
        ({"y": [1, 1, 1, 2] * 25}, "25 rows .* 'y', such as '2', and none has the class '0'"),
        ({"y": ["no", "yes"] * 50}, "no row"),
    ],
)
def test_check_refuses_a_coding_that_is_wholly_unusable(change, cause):
    with pytest.raises(InputError, match=cause):
        reading(GOOD | change, STUDY)


@pytest.mark.parametrize(
    "change", [{"x": [""] * 100}, {"y": [0, 1, 2, 2] * 25}, {"y": [0] * 99 + ["typo"]}]
)
def test_check_allows_an_empty_column_and_labels_that_are_left_out(change):
    assert reading(GOOD | change, STUDY)["usable_rows"]


def test_notes_say_when_most_values_are_unrecognised():
    table = read_table(GOOD | {"sex": ["male", "female"] * 50})
    assert not unreadable_notes(read_table(GOOD), STUDY)
    assert "most values are unrecognised" in unreadable_notes(table, STUDY)[0]
    learned = STUDY.replace(columns={"sex": "category"})
    codes = np.unique(table_features(read_table(GOOD), learned).codes).tolist()
    encoding = Encoding(categories={"sex": codes})
    assert not unreadable_notes(read_table(GOOD), learned, encoding)
    assert "'sex'" in unreadable_notes(table, learned, encoding)[0]


def test_other_units_are_named_by_check_and_by_predict():
    study = Study(label="y", classes=[0, 1], columns={"bmi": {"range": [10, 70]}})
    labels = np.arange(len(BMI)) % 2
    assert not unreadable_notes(read_table({"bmi": BMI}), study)
    assert "outside the declared range" in unreadable_notes(read_table({"bmi": 88 * BMI}), study)[0]
    with pytest.raises(InputError, match="every value of 'bmi' is outside"):
        reading({"bmi": 88 * BMI, "y": labels}, study)

"""Stata, SPSS and SAS files: labels, codes for missing and dates carry over."""

import sys
from datetime import date

import numpy as np
import pytest
from harness.formats import write_stats

from hushfed.task.errors import InputError
from hushfed.task.tables import Sample, infer_kind, read_table

NAN = np.nan


def shown(table, column):
    cells = table.categories(column)
    return [cells.spellings[code] if code >= 0 else None for code in cells.codes]


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    columns = {"pain": [0, 4, 10, 99], "sex": [1, 2, 2, None], "dose": [1, 2, 1, 2]}
    labels = {
        "pain": {0: "none", 10: "worst", 99: "Unknown"},
        "sex": {1: "male", 2: "female"},
        "dose": {1: "250", 2: "500"},
    }
    columns = {name: cells * 20 for name, cells in columns.items()}
    return write_stats(tmp_path / f"t.{request.param}", columns, variable_value_labels=labels)


def test_a_labelled_cell_is_its_label_or_its_number(labelled):
    table = read_table(labelled)
    assert shown(table, "pain")[:4] == ["none", "4", "worst", "Unknown"]
    assert shown(table, "sex")[:4] == ["male", "female", "female", None]
    np.testing.assert_array_equal(table.numbers("pain")[:4], [0, 4, 10, NAN])
    np.testing.assert_array_equal(table.numbers("dose")[:2], [250, 500])
    np.testing.assert_array_equal(table.of_rows(np.arange(80) == 2).numbers("pain"), [10])
    assert [infer_kind(Sample([table]), c) for c in ("sex", "dose")] == ["category", "number"]


def test_a_mapping_names_labels_or_codes(labelled):
    columns = {"sex": {"values": {"male": "M", "2": "F"}}, "pain": {"scale": 10, "missing": [0]}}
    table = read_table(labelled, mapping={"columns": columns})
    assert shown(table, "sex")[:4] == ["M", "F", "F", None]
    np.testing.assert_array_equal(table.numbers("pain")[:4], [NAN, 40, 100, NAN])


def test_spss_codes_for_missing_are_missing(tmp_path):
    path = write_stats(
        tmp_path / "t.sav",
        {"bmi": [21.5, -1, 997, 999], "ward": ["A", "X", "B", "X"]},
        missing_ranges={"bmi": [-1, {"lo": 997, "hi": 999}], "ward": ["X"]},
        variable_value_labels={"bmi": {999: "refused"}, "ward": {"A": "Acute"}},
        compress=True,
    )
    np.testing.assert_array_equal(read_table(path).numbers("bmi"), [21.5, NAN, NAN, NAN])
    assert shown(read_table(path), "ward") == ["Acute", None, "B", None]


@pytest.mark.parametrize("version", [114, 118])
def test_stata_files_from_another_writer(tmp_path, version):
    pd, path = pytest.importorskip("pandas"), tmp_path / "t.dta"
    frame = pd.DataFrame(
        {
            "dose": np.float32([0.1, 5.1]),
            "age": np.int8([99, 63]),
            "ward": pd.Categorical(["Gériatrie", "Urgences"]),
            "seen": pd.to_datetime(["2000-01-02 12:00", "1999-12-31 00:00"]),
        }
    )
    frame.to_stata(path, version=version, write_index=False, convert_dates={"seen": "tc"})
    row = np.float32(0.1).tobytes()
    path.write_bytes(path.read_bytes().replace(row + b"\x63", row + b"\x66"))  # the code .a
    table = read_table(path)
    assert table.numbers("dose").tolist() == [0.1, 5.1]
    np.testing.assert_array_equal(table.numbers("age"), [NAN, 63])
    assert shown(table, "ward") == ["Gériatrie", "Urgences"]
    assert table.numbers("seen", "date").tolist() == [1.5, -1]


@pytest.mark.parametrize(
    ("ending", "shown_as", "origin", "per_day"),
    [
        ("dta", "%tdDD/NN/CCYY", date(1960, 1, 1), 1),
        ("sav", "EDATE10", date(1582, 10, 14), 86_400),
        ("sav", "MOYR8", date(1582, 10, 14), 86_400),
        ("xpt", "DDMMYY10.", date(1960, 1, 1), 1),
        ("xpt", "DATETIME20.", date(1960, 1, 1), 86_400),
    ],
)
def test_an_impossible_date_spoils_no_other(tmp_path, ending, shown_as, origin, per_day):
    stored = [(date(2000, 1, 31) - origin).days * float(per_day), 1e15, None]
    columns = {"seen": stored, "n": [1, 2, 3]}
    path = write_stats(tmp_path / f"t.{ending}", columns, variable_format={"seen": shown_as})
    np.testing.assert_array_equal(read_table(path).numbers("seen", "date"), [30, NAN, NAN])


def test_a_damaged_file_or_a_missing_extra_is_named(labelled, monkeypatch):
    labelled.write_bytes(labelled.read_bytes()[:-400])
    with pytest.raises(InputError, match=r"cannot be read as (Stata|SPSS) data"):
        read_table(labelled)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"the extra hushfed\[stats\]"):
        read_table(labelled)


@pytest.mark.parametrize("ending", ["dta", "sav", "sas7bdat"])
def test_files_that_the_programs_wrote_agree_with_fishers_table(real_tables, ending):
    if not (path := real_tables.parent / "cases" / "files" / f"iris.{ending}").exists():
        pytest.skip(f"needs {path} (see docs/benchmarks.md)")
    iris, table = pytest.importorskip("sklearn.datasets").load_iris(), read_table(path)
    *measured, species = table.columns
    np.testing.assert_array_equal(np.transpose([*map(table.numbers, measured)]), iris.data)
    assert [name[:6] for name in shown(table, species)] == [
        name[:6] for name in iris.target_names[iris.target]
    ]


def test_ids_in_statas_default_type_keep_their_digits_and_labels(tmp_path):
    ids = np.array([1234567, 16777216, 2000000, 0.1], np.float32)
    frame = pytest.importorskip("pandas").DataFrame({"id": ids})
    frame.to_stata(tmp_path / "t.dta", value_labels={"id": {2000000: "test patient"}})
    texts = read_table(tmp_path / "t.dta").texts("id")
    assert texts.head(4) == ["1234567", "16777216", "test patient", "0.1"]

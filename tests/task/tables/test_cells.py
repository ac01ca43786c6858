"""Names, categories, ids, numbers and dates, one cell at a time."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushfed.task.tables import Unreadable, category_key, fold, read_table

EPOCH = datetime(2000, 1, 1)


def read(cell, kind="number", **settings):
    return read_table({"x": [cell]}, **settings).numbers("x", kind)[0]


@pytest.mark.parametrize(
    "names",
    [
        ["heart_disease", " Heart  Disease ", "HEART-DISEASE", "HeartDisease", "heart\xa0disease"],
        ["Größe", "GRÖSSE", "gro\u0308sse", "\ufeffgröße"],
        ["weight (kg)", "Weight(kg)", "weight ( kg )"],
    ],
)
def test_spellings_of_a_name_agree(names):
    assert len(set(map(fold, names))) == 1


def test_different_names_stay_apart():
    names = ["cd4", "cd4+", "cd4-", "x1_2", "x12", "_id", "id"]
    assert len(set(map(fold, names))) == len(names)


@pytest.mark.parametrize(
    "values",
    [
        [1, 1.0, "1", " 1.0", "1,0", "+1", "1.000", np.int8(1), np.float32(1), Decimal("1.00")],
        [0, -0.0, "-0", "0,00"],
        [1e-5, "0.00001", "1E-05"],
        [True, np.True_, "TRUE", "true"],
        [">50K", " > 50 k", ">50K."],
        ["Near Bay", "NEAR  BAY", "near\xa0bay\0"],
        ["café", "CAFE\u0301"],
        [date(2024, 1, 2), datetime(2024, 1, 2), "2024-01-02"],
    ],
)
def test_spellings_of_a_category_agree(values):
    (key,) = set(map(category_key, values))
    assert key is not None


def test_different_categories_stay_apart():
    values = ["A+", "A-", "A", "<=50K", ">50K", "+", "-", "None", "unknown", "1 23", "12 3", "007"]
    values += ["7", "12e3", 12000, 2**63 + 1, 2**63 + 2, "1" * 40, "1" * 39 + "2", 10**5000]
    assert len(set(map(category_key, values)) - {None}) == len(values)


@pytest.mark.parametrize("cell", [None, np.nan, "", " ", "NA", "n/a", "?", "NULL", "NaN", "#N/A"])
def test_missing_is_missing_for_every_kind(cell):
    table = read_table({"x": [cell]})
    assert category_key(cell) is None
    assert table.categories("x").codes[0] == table.identifiers("x").codes[0] == -1
    for kind in ("number", "date"):
        assert np.isnan(table.numbers("x", kind)[0])
        assert table.unreadable("x", kind).count == 0


def test_one_person_has_one_code():
    ids = [7, "7", "7.0", " 007", 7.0, "ab 12", "AB12", "none", "NA", 2**60, 2**60 + 1]
    assert read_table({"x": ids}).identifiers("x").codes.tolist() == [2] * 5 + [3, 3, -1, -1, 0, 1]


def test_spellings_do_not_depend_on_row_order():
    cells = ["yes", "No ", "YES", "2,50", "no"]
    for order in (cells, cells[::-1]):
        found = read_table({"x": order}).categories("x")
        assert (found.keys, found.spellings) == (["2.5", "no", "yes"], ["2.5", "No", "YES"])
        assert found.codes.dtype == np.int32


@given(st.text() | st.text("01.,e+- "), st.sampled_from([None, ".", ","]))
def test_a_spelling_can_be_declared(cell, decimal):
    found = read_table({"x": [cell]}, decimal=decimal).categories("x")
    assert list(map(category_key, found.spellings)) == found.keys


@pytest.mark.parametrize("decimal", [None, ".", ","])
@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[(cell, 1234.5) for cell in ["1234,5", "1,234.50", "1.234,5", "1\u202f234,5", "1'234.5"]],
        *[(cell, -12.5) for cell in ["−12,5", "(12.50)", "12.5-", "-$12.5", "$-12.5", "-12,5 €"]],
        *[(cell, 1234567) for cell in ["1,234,567", "1.234.567", "12,34,567", "USD 1234567"]],
        *[(cell, 0.125) for cell in ["0,125", ".125", "1.25E-1", "1,25e-01", "+0.125%"]],
        *[(cell, 1.234) for cell in [1.234, Decimal("1.234"), np.float32(1.234), "1.234e0"]],
        ("\uff11\uff12", 12),
        (True, 1),
    ],
)
def test_a_number_with_one_meaning_needs_no_setting(cell, value, decimal):
    assert read(cell, decimal=decimal) == value


@pytest.mark.parametrize(
    "cell", ["inf", "1e999", "1,2,3", "1.234.56", "1_000", "0x10", "12 34", "--1", "<5", "5 kg"]
)
def test_what_is_no_number_is_missing_and_counted(cell):
    table = read_table({"x": ["1", "none", cell, "2", "oops"]})
    np.testing.assert_array_equal(table.numbers("x"), [1, np.nan, np.nan, 2, np.nan])
    assert table.unreadable("x", "number") == Unreadable(2, cell, 3)
    assert table.unreadable("x", "category").count == 0


@given(
    st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)),
    st.sampled_from(
        [
            *[(form, None) for form in ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d-%b-%y"]],
            *[(form, None) for form in ["%A, %B %d, %Y", "%d %b %Y", "%d%b%Y", "%Y-%m", "%b %Y"]],
            *[(form, "dmy") for form in ["%d/%m/%Y", "%d-%m-%y"]],
            *[(form, "mdy") for form in ["%m/%d/%y", "%m.%d.%Y"]],
        ]
    ),
    st.sampled_from(["", " %H:%M", "T%H:%M:%S.%f", " %I:%M:%S %p"]),
)
def test_dates_agree_with_strptime(moment, form_and_order, time):
    form, order = form_and_order
    text = moment.strftime(form + time)
    days = (datetime.strptime(text, form + time) - EPOCH) / timedelta(days=1)
    assert read(text, "date", date_order=order) == pytest.approx(days, abs=1e-9)


def test_time_zones_are_brought_to_utc():
    noon = ["2000-01-01T12:00Z", "2000-01-01 17:30:00+05:30", "2000-01-01T07:00:00-0500"]
    cells = [*noon, datetime(2000, 1, 1, 12, tzinfo=UTC)]
    assert [read(cell, "date") for cell in cells] == [0.5] * 4


@pytest.mark.parametrize("cell", ["01/02/2024", "2023-02-29", "13/13/2024", "45000", "0000-01-01"])
def test_what_is_no_certain_date_is_missing(cell):
    assert np.isnan(read(cell, "date"))

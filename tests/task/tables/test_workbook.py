"""Workbooks as people keep them."""

import zipfile
from datetime import date, datetime

import numpy as np
import pytest
from harness.formats import write_workbook

from hushfed.task.errors import InputError
from hushfed.task.tables import read_table

VISITS = [["age", "died"], [63, "yes"], [41, "no"]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.xlsx"


def edit(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: change(archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("expect", [[], ["died"]])
def test_titles_margins_and_side_notes_are_passed_over(path, expect):
    rows = [[], ["Visits"], [], VISITS[0], VISITS[1], [None, None, "see me"], [*VISITS[2], "note"]]
    write_workbook(path, Data=[[None, *row] for row in rows])
    table = read_table(path, expect=expect)
    assert (table.columns, table.numbers("age").tolist()) == (("age", "died"), [63, 41])


def test_each_cell_is_read_by_its_own_type(path):
    cells = [1.234, "1.234", True, 1, "#N/A", "007", date(2000, 1, 31), datetime(2000, 1, 2, 12)]
    write_workbook(path, Data=[["n", "x"], *enumerate(cells)])
    table, nan = read_table(path, decimal=","), np.nan
    np.testing.assert_array_equal(table.numbers("x"), [1.234, 1234, 1, 1, nan, 7, nan, nan])
    np.testing.assert_array_equal(table.numbers("x", "date"), [nan] * 6 + [30, 1.5])
    assert {"true", "1", "007"} < set(table.categories("x").keys)


def test_a_formula_is_its_saved_value(path):
    write_workbook(path, Data=[["a", "b"], [21, "=A2*2"]])
    with pytest.raises(InputError, match="never calculated, as in cell B2"):
        read_table(path)
    edit(path, lambda xml: xml.replace(b"</f>", b"</f><v>42</v>", 1).replace(b"<v />", b""))
    edit(path, lambda xml: xml.replace(b"<v></v>", b""))
    assert read_table(path).numbers("b").tolist() == [42]


def test_the_sheet_is_the_only_one_that_fits_or_is_named(path):
    write_workbook(path, Notes=[["Exported on Monday"]], North=VISITS)
    assert len(read_table(path, expect=["died"])) == 2
    write_workbook(path, Notes=[["Exported on Monday"]], North=VISITS, South=VISITS[:2])
    with pytest.raises(InputError, match=r"'North', 'South'\..*'book\.xlsx#North'"):
        read_table(path, expect=["died"])
    assert len(read_table(f"{path}#south")) == 1
    with pytest.raises(InputError, match=r"no sheet 'East', only .*'North'"):
        read_table(f"{path}#East")


def test_a_hidden_sheet_is_not_chosen(path):
    write_workbook(path, Lists=[["a"], [1]], Data=VISITS)
    edit(
        path, lambda xml: xml.replace(b'sheetId="2" state="visible"', b'sheetId="2" state="hidden"')
    )
    assert read_table(path).columns == ("age", "died")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "is empty"),
        (VISITS[:1], "no rows"),
        ([[], [], *VISITS, *VISITS], "row 6 repeats the header"),
        ([*VISITS, ["Total", 2]], "row of totals"),
    ],
)
def test_a_bad_sheet_is_refused_with_its_cause(path, rows, message):
    with pytest.raises(InputError, match=message):
        read_table(write_workbook(path, Data=rows))


def test_a_small_file_cannot_exhaust_memory(path):
    write_workbook(path, Data=VISITS)
    edit(path, lambda xml: xml.replace(b'r="B3"', b'r="XFD1048576"'))
    with pytest.raises(InputError, match="limit exceeded"):
        read_table(path)
    edit(path, lambda xml: xml.replace(b"<sheetData>", b"<sheetData>" + b" " * 30_000_000))
    with pytest.raises(InputError, match="more than 200 times its size"):
        read_table(path)


def test_another_archive_is_refused(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("table.csv", "a,b\n1,2\n")
    with pytest.raises(InputError, match="zip archive"):
        read_table(path)

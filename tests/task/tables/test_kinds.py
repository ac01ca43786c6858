"""The kind that `init` proposes for a column."""

from datetime import date, timedelta

import numpy as np
import pytest

from hushfed.task.tables import LeftOut, Sample, infer_kind, read_table

ROWS = 300
RANDOM = np.random.default_rng(0)
DAYS = [date(2020, 1, 1) + timedelta(i) for i in range(ROWS)]
SPARSE = RANDOM.choice(10**7, ROWS, replace=False)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("weight", RANDOM.normal(size=ROWS), "number"),
        ("amount paid", np.sort(SPARSE), "number"),
        ("body mass index", SPARSE, "number"),
        ("NO", RANDOM.random(ROWS), "number"),
        ("year", range(1990, 2020), "number"),
        ("num", [0, 1, 2] * 100, "number"),
        ("extreme", [-1.7e308, 1.7e308] * 10, "number"),
        ("age", [*RANDOM.integers(20, 80, ROWS), "ask", "n.k.", ">90"], "number"),
        ("flag", [0, 1] * 100 + ["oops"], "number"),
        ("children", ["0", "1", "2", "3+"] * 50, "category"),
        ("ill", [True, False, None] * 100, "category"),
        ("ward_id", [1, 2, 3] * 100, "category"),
        ("complication", ["None", "unknown"] * 100, "category"),
        ("seen", DAYS, "date"),
        ("seen", [day.strftime("%m/%d/%Y") for day in DAYS[:12]], "date"),
    ],
)
def test_useful_columns_get_their_kind(name, cells, kind):
    assert infer_kind(Sample([read_table({name: cells})]), name) == kind


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("id", SPARSE, "an id"),
        ("PatientID", np.repeat(SPARSE, 3), "an id"),
        ("Account No.", SPARSE, "an id"),
        ("x", [f"P{number:x}" for number in SPARSE], "an id"),
        ("x", RANDOM.permutation(ROWS), "row number"),
        ("x", range(5000, 5000 + ROWS), "row number"),
        ("notes", [f"seen {i} times by the nurse" for i in range(ROWS)], "free text"),
        ("x", [None, "NA", ""], "empty"),
        ("", [5, 3, 3], "no name"),
        ("Unnamed: 0", [5, 3, 3], "no name"),
    ],
)
def test_other_columns_are_left_out(name, cells, reason):
    table = read_table({name: cells})
    found = infer_kind(Sample([table]), table.columns[0])
    assert isinstance(found, LeftOut)
    assert reason in found.reason

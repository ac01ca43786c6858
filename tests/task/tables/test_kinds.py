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


CODES = RANDOM.choice([410620009, 50849002, 185347001, 702927004], ROWS)
COUNTS = RANDOM.integers(0, 90, ROWS)
POSTCODES = RANDOM.choice(["02139", "10001", "60614", "94110"], ROWS)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *((name, CODES) for name in ("CODE", "REASONCODE", "procedure", "Product", "snomed_ct")),
        ("primary_diagnosis", CODES),
        ("diag_1", RANDOM.choice([250.01, 428, 414.8], ROWS)),
        ("ICD9", [*RANDOM.integers(100, 999, ROWS), "V57"]),
        ("product_id", np.tile(SPARSE[:60], 20)),
        ("ZIP", RANDOM.integers(10000, 99999, ROWS)),
        ("home postcode", POSTCODES),
        ("area", POSTCODES),
    ],
)
def test_codes_are_categories(name, cells):
    assert infer_kind(Sample([read_table({name: cells})]), name) == "category"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *(
            (name, COUNTS)
            for name in (
                "age_at_diagnosis",
                "age_diagnosis",
                "num_procedures",
                "number_diagnoses",
                "lines_of_code",
                "income_zip",
                "income by postcode",
                "gross domestic product",
                "diag",
                "last",
            )
        ),
        ("product", RANDOM.normal(size=ROWS).round(1)),
        ("icd", [0, 1] * 100),
        ("salary", [f"{count * 1000:06}" for count in COUNTS]),
    ],
)
def test_measurements_with_names_like_codes_stay_numbers(name, cells):
    assert infer_kind(Sample([read_table({name: cells})]), name) == "number"


@pytest.mark.parametrize("people", [30, 300])
@pytest.mark.parametrize("name", ["phone", "phone_home", "x", "LAST", "name_last", "Apellido"])
def test_what_identifies_a_person_is_left_out_however_many_rows_they_have(name, people):
    numbers = np.repeat(SPARSE[:people] + 4_000_000_000, 20)
    surnames = [f"Name{'abcdefghijklmnopqrstuvwxy'[row // 20 % 25]}" for row in range(len(numbers))]
    cells = numbers if name.startswith(("phone", "x")) else surnames
    table = read_table({"who": np.repeat(range(people), 20), name: cells})
    found = infer_kind(Sample([table], "who"), name)
    assert isinstance(found, LeftOut)
    assert found.identifier

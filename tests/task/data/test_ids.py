"""Ids that repeat, and the columns that a site does not offer."""

import base64
import hashlib
import uuid

import numpy as np
import pandas as pd
import pytest
from support import people, study

import hushfed
from hushfed import InputError
from hushfed.client.node import open_site
from hushfed.task.data.declare import declare_tables
from hushfed.task.data.reader import outline_of
from hushfed.task.study import Study
from hushfed.task.tables import read_table, repeated_id

ROWS = 3000  # enough for a file to be held in DuckDB
DIGESTS = [hashlib.sha256(str(i).encode()).digest() for i in range(ROWS)]
TOKENS = {
    "uuid": [str(uuid.UUID(bytes=d[:16])) for d in DIGESTS],
    "counted uuid": [f"urn:uuid:{uuid.UUID(int=i)}" for i in range(ROWS)],
    "sha": [d.hex().upper() for d in DIGESTS],
    "short": [d.hex()[:12] for d in DIGESTS],
    "base64": [base64.b64encode(d).decode() for d in DIGESTS],
    "mail": [f"p{i}@example.org" for i in range(ROWS)],
}
ROW = np.arange(ROWS)
PATTERNS = {"all": ROW // 10, "one": np.maximum(ROW, 1), "few people": ROW % 4}


@pytest.fixture(params=["memory", "file"])
def table_of(request, tmp_path):
    def read(columns):
        frame = pd.DataFrame(people(ROWS) | columns)
        if request.param == "memory":
            return read_table(frame)
        frame.to_csv(tmp_path / "t.csv", index=False)
        return read_table(tmp_path / "t.csv")

    return read


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    "name",
    [
        "patient_id",
        "PatientID",
        "PATIENT.NO",
        "Patient #",
        "MRN",
        "subject",
        "USUBJID",
        "id",
        "ptid",
    ],
)
def test_a_person_s_id_is_known_by_its_name(table_of, name, pattern):
    assert repeated_id(table_of({name: PATTERNS[pattern]})) == name
    assert repeated_id(table_of({name: ROW})) is None


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("kind", TOKENS)
def test_a_person_s_id_is_known_by_its_values_and_is_never_an_input(table_of, kind, pattern):
    table = table_of({"k": np.array(TOKENS[kind])[PATTERNS[pattern]], "who": ROW})
    assert repeated_id(table) == "k"
    for settings in ({"rows_are_people": True}, {"unit": "who"}):
        found, _ = declare_tables(Study(label="y", **settings), [table])
        assert list(found.columns) == ["colour", "x"]


def test_an_id_that_is_spelt_in_two_ways_repeats(table_of):
    assert repeated_id(table_of({"mrn": [f"A{i}" for i in range(ROWS - 1)] + ["a 7"]})) == "mrn"


def test_ordinary_codes_and_missing_ids_are_no_person(table_of):
    codes = dict.fromkeys(
        ["ward", "ward_id", "hospital_id", "site", "doctor_id", "zip", "product_code", "pt"],
        ROW % 300,
    )
    assert not repeated_id(
        table_of(
            codes
            | {
                "provider": np.array(TOKENS["uuid"])[ROW % 40],
                "postcode": [f"AB{i % 90} 1CD" for i in ROW],
                "code": [f"AB{10**7 + i % 90}" for i in ROW],
                "snomed": 410620009 + ROW % 70,
                "seen": [f"2020-01-{1 + i % 28:02}" for i in ROW],
                "patient_age": ROW % 90,
                "patient_type": ROW % 4,
                "patient": ["yes", "no"] * (ROWS // 2),
                "subject": ["history", "biology", "art"] * (ROWS // 3),
                "child": ROW % 6,
                "visit_id": ROW % 5,
                "mrn": [
                    ["", "NA", "unknown", "-1", "0"][i % 5] if i % 2 else f"{i + 9}" for i in ROW
                ],
                "token": [None if i % 2 else TOKENS["uuid"][i] for i in ROW],
            }
        )
    )


@pytest.mark.parametrize("name", ["adult-train.csv", "heart.csv", "housing.csv"])
def test_real_tables_have_no_id_that_repeats(real_tables, name):
    found = outline_of(read_table(real_tables / name), None, False)
    assert found.identifiers == (("id",) if name == "heart.csv" else ())


def test_python_callers_must_say_what_a_unit_is(tmp_path):
    frame = pd.DataFrame(people(ROWS) | {"mrn": ROW // 2})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    for call in (
        lambda **terms: hushfed.simulate([people(50), frame], study(rounds=1), **terms),
        lambda **terms: open_site(tmp_path / "state", path, max_epsilon=1, **terms),
    ):
        with pytest.raises(InputError, match=r"'mrn'.*`unit` and `rows_are_people`"):
            call()
        call(rows_are_people=True)


def test_a_site_offers_what_init_uses_and_no_identifier(table_of):
    random = np.random.default_rng(0)
    identifiers = {
        "record": 5000 + ROW,
        "patient_id": ROW // 3,
        "k": np.array(TOKENS["uuid"])[ROW // 50],
        "Surname": ["Smith", "Jones"] * (ROWS // 2),
        "phone": random.integers(10**6, 10**7, ROWS // 2).repeat(2),
        "reach": random.integers(2 * 10**9, 9 * 10**9, ROWS),
        "write to": TOKENS["mail"],
        "notes": [f"seen {i} times by the nurse" for i in ROW],
    }
    others = {
        "ward_id": ROW % 8,
        "doctor_id": ROW % 60,
        "telephone": ["yes", "no"] * (ROWS // 2),
        "seconds": 1_600_000_000 + 977 * ROW,
        "empty": [None] * ROWS,
        "nearly empty": TOKENS["uuid"][:9] + [None] * (ROWS - 9),
    }
    table = table_of(identifiers | others)
    assert outline_of(table, None, True).identifiers == tuple(identifiers)
    found, _ = declare_tables(Study(label="y", rows_are_people=True), [table])
    assert list(found.columns) == ["colour", "seconds", "telephone", "ward_id", "x"]


def test_a_unit_that_splits_a_person_is_refused(table_of):
    table = table_of({"patient_id": ROW // 5, "visit_id": ROW, "household": ROW // 10})
    assert repeated_id(table, "visit_id") == "patient_id"
    assert repeated_id(table, "household") is repeated_id(table, "Patient_ID") is None


def test_a_hospital_number_is_a_patient_s_only_if_there_are_many(table_of):
    assert repeated_id(table_of({"hospital_number": 7000 + ROW // 5})) == "hospital_number"
    assert repeated_id(table_of({"hospital_number": ROW % 7})) is None

"""A site parses its many distinct texts when it starts, and so not while a study waits."""

from unittest.mock import Mock

import numpy as np
import pytest
from harness.hostile import Target, write_table

from hushfed import Study
from hushfed.client.source import open_source
from hushfed.task.data import readings
from hushfed.task.data.reader import TableFile, read_apart
from hushfed.task.data.sources import site_records
from hushfed.task.tables import keys, read_table, table
from hushfed.task.tables.numerals import Notation

ODD = ["", "n/a", "refused", "1.50", "inf"]
PARSERS = "read_number", "text_key", "identifier_key"
COLUMNS = {
    "dose": [*ODD, *(f"{n / 7:.5f}" for n in range(95))],
    "cost": [*ODD, *(f"${n}.25" for n in range(95))],
    "who": [*(f"p{n // 2}" for n in range(99)), ""],
}
STUDIES = [
    Study(label=label, unit="who", columns={name: column}, **target)
    for name, label in (("dose", "cost"), ("cost", "dose"))
    for column, target in (
        ("category", {"task": "regression"}),
        ({"categories": ["1.5", "$3.25"], "missing": ["refused"]}, {"task": "regression"}),
        ({"missing": ["refused", 1.5]}, {"classes": ["1.5", "$3.25", "1"]}),
    )
]


@pytest.fixture(autouse=True)
def few_texts(monkeypatch):
    monkeypatch.setattr(readings, "_FEW_TEXTS", 20)


def assert_same(records, expected):
    np.testing.assert_equal(vars(records), vars(expected))


@pytest.mark.usefixtures("quick_reading")
@pytest.mark.parametrize("in_memory", [False, True])
def test_no_study_makes_a_site_parse_many_texts(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr("hushfed.client.source._MOST_HELD_CELLS", 0)  # as if it were large
    expected = [site_records(read_table(COLUMNS), study) for study in STUDIES]
    policy = Target(tmp_path / "site", COLUMNS, unit="who").site.policy
    source = open_source(policy, COLUMNS if in_memory else None)
    parsers = {name: Mock(wraps=getattr(table, name)) for name in PARSERS}
    for name, parser in parsers.items():
        monkeypatch.setattr(table, name, parser)
    for study, records in zip(STUDIES, expected, strict=True):
        assert_same(source.read(study), records)
    assert sum(parser.call_count for parser in parsers.values()) <= len(ODD) * len(STUDIES)


def test_many_short_floats_are_parsed_in_advance(monkeypatch):
    held = read_table({"dose": np.arange(100, dtype=np.float32) / 10})  # Stata's usual type
    held.kept = readings.slow_readings(held, None, None)
    monkeypatch.setattr(held, "reading", Mock(side_effect=AssertionError))
    np.testing.assert_equal(readings.read_numbers(held, "dose")[0], np.arange(100) / 10)


def test_kept_readings_pass_to_and_from_the_reader_s_process(tmp_path):
    file = TableFile(data=write_table(tmp_path / "a.csv", COLUMNS), unit="who")
    kept = readings.slow_readings(read_table(COLUMNS), None, "who")
    ((entry, units),) = read_apart(file)[2].items()  # it has too few texts to keep more
    np.testing.assert_equal(units, kept[entry])
    records = read_apart(file.model_copy(update={"study": STUDIES[0]}), kept)[1]
    assert_same(records, site_records(read_table(COLUMNS), STUDIES[0]))


@pytest.mark.parametrize("thousands", [",", ".", ""])
def test_the_shortcut_for_measurements_gives_the_usual_key(thousands):
    notation = Notation(thousands)
    for whole in ("0", "-0", "00", "07", "1", "-10", "+1", "120", "1200", ""):
        for fraction in ("", "0", "00", "50", "05", "000", "250", "0000", "0010", "12345"):
            text = f"{whole}.{fraction}"
            assert keys.text_key(text, notation) == keys.text_key(f" {text}", notation), text

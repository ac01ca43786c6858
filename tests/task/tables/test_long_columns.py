"""A long column is held in one of several forms, and each reads as the same cells do in a list."""

import csv
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushfed.task.tables import Sample, infer_kind, packed, read_table
from hushfed.task.tables.columns import Texts
from hushfed.task.tables.numerals import ambiguous_pattern, evidence_pattern
from hushfed.task.tables.packed import Packed
from hushfed.task.tables.stored_column import FewShapes, ManyTexts

ROWS = 3_000
ODD = [
    "",
    " 7 ",
    "-0",
    "0.250",
    "1.250",
    "1,250",
    "1,5",
    "00501",
    "1e3",
    "9" * 400,
    "n/a",
    "€5",
    "٣",
]
PATTERNS = [f(mark) for f in (ambiguous_pattern, evidence_pattern) for mark in ".,"] + ["0[0-9]{4}"]
# Texts that differ only beyond a word's end, or beyond the bytes that NumPy compares.
STEMS = st.sampled_from([0, 6, 7, 8, 15, 16, 62, 63, 64, 65]).map("a".__mul__)
CELLS = st.lists(st.tuples(STEMS, st.text("a01\0ÿ", max_size=2)).map("".join), max_size=40)


def pack(cells):
    encoded = [cell.encode() for cell in cells]
    return Packed.of(bytearray(b"".join(encoded)), np.array([*map(len, encoded)], np.int32))


@pytest.mark.parametrize("mixer", [packed._MIXER, np.uint64(0)], ids=["hashed", "all collide"])
@given(CELLS)
@settings(derandomize=True, max_examples=150, deadline=None)
def test_no_row_changes_another_s_text_whatever_the_hash(mixer, cells):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packed, "_MIXER", mixer)
        patch.setattr(packed, "_BLOCK", 7)
        texts = pack(cells).texts()
    assert (texts.tolist(), texts.distinct) == (cells, list(dict.fromkeys(cells)))


@given(st.lists(st.text("0019/:.é", max_size=5), min_size=1))
@settings(derandomize=True, deadline=None)
def test_a_shape_keeps_all_but_the_digits_and_a_leading_zero(cells):
    assert pack(cells).shapes().strings() == [re.sub(r"(?<=\d)0|[1-9]", "1", c) for c in cells]


@pytest.fixture(scope="module")
def columns():
    random = np.random.default_rng(0)
    letters = random.choice(list("abcdefgh12"), (ROWS, 12))
    usual = {
        "few": random.integers(9, size=ROWS).astype(str),
        "measured": random.normal(0, 1e3, ROWS).astype(str),
        "commas": np.char.replace(random.normal(0, 9, ROWS).round(3).astype(str), ".", ","),
        "words": np.array([*map("".join, letters)]),
        "day": (np.datetime64("2001-01-01") + np.arange(ROWS)).astype(str),
    }
    found = {name: values.tolist() for name, values in usual.items()}
    for cells in found.values():
        for row, text in zip(random.choice(ROWS, len(ODD), replace=False), ODD, strict=True):
            cells[row] = text
    return found


@pytest.mark.parametrize("decimal", [".", ","])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_each_form_reads_as_a_list_does(tmp_path, columns, name, decimal):
    if name == "a.csv":
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    else:
        pq.write_table(pa.table(columns), tmp_path / name)
    table, listed = (read_table(source, decimal=decimal) for source in (tmp_path / name, columns))
    forms = [type(table._column(column)) for column in columns]
    assert forms == [Texts, FewShapes, FewShapes, ManyTexts, FewShapes]
    for column, cells in columns.items():
        assert table.texts(column).tolist() == cells
        for found, expected in zip(
            *(t.reading(column, "number") for t in (table, listed)), strict=True
        ):
            assert found.tobytes() == expected.tobytes()
        assert table.unreadable(column, "number") == listed.unreadable(column, "number")
        assert infer_kind(Sample([table]), column) == infer_kind(Sample([listed]), column)
        for pattern in PATTERNS:
            assert table._column(column).find(pattern) == listed._column(column).find(pattern)

"""Many rows of predictions are written just as the csv module would write them."""

import csv
import io

import numpy as np

from hushfed.task.results import spreadsheet
from hushfed.task.results.spreadsheet import as_text, write_columns, write_csv
from hushfed.task.tables.columns import Texts

EDGES = [0.0, -0.0, 1.0, 1e-4, 1e-5, 1e15, 1e16, 1e22, 1e100, 5e-324, np.inf, -np.inf, np.nan]
TEXTS = ["", "yes", "007", " a ", "a,b", 'say "no"', "two\nlines", "=1+1", "-1", "Zoë", "nan", "\0"]


def test_columns_are_spelt_as_python_spells_them_and_stay_in_order(monkeypatch):
    monkeypatch.setattr(spreadsheet, "_CELLS_AT_ONCE", 1)
    random, rows = np.random.default_rng(0), 9_000
    columns = {
        "=id": Texts(random.integers(len(TEXTS), size=rows, dtype=np.int32), TEXTS),
        "chance": (random.random(rows) ** 9).round(8),
        "any": random.normal(size=rows) * 10.0 ** random.integers(-30, 30, rows),
        "edge": np.resize(EDGES, rows),
        "short": random.random((rows, 2), np.float32)[:, 0],
        "whole": np.arange(rows),
    }
    first, *others = (column.tolist() for column in columns.values())
    expected, found = io.StringIO(), io.StringIO()
    lines = [map(as_text, columns), *zip(map(as_text, first), *others, strict=True)]
    csv.writer(expected, lineterminator="\n").writerows(lines)
    write_columns(found, columns)
    assert found.getvalue().split("\n") == expected.getvalue().split("\n")


def test_a_carriage_return_cannot_start_a_row_with_a_formula():
    texts, by_rows, by_columns = ["ok\r=1+1", "a\r\nb", "c\r"], io.StringIO(), io.StringIO()
    write_csv(by_rows, ["no\rte", "n"], zip(texts, range(3), strict=True))
    write_columns(by_columns, {"no\rte": Texts.of(texts), "n": np.arange(3)})
    for written in (by_rows, by_columns):
        rows = list(csv.reader(io.StringIO(written.getvalue(), newline="")))
        assert rows == [["no\rte", "n"], *([text, str(n)] for n, text in enumerate(texts))]

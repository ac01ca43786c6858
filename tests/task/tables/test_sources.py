"""Files and data frames: the same data gives the same arrays, or an error that names the cause."""

import csv
import gzip
import io
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushfed.task.errors import InputError
from hushfed.task.tables import category_key, read_table, repeated_id

CLEAN = "age,dose,ward,seen\n63,2.5,North,2000-01-31\n41,,south,2000-01-02\n7,1200.25,north,\n"
LONG = 2_001  # rows that are not all decoded at once


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def write(content, name="table.csv"):
        path = folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def other_forms(text):
    return gzip.compress(text.encode(), mtime=0), text.encode("utf-16")


def keys(categories):
    return [categories.keys[code] if code >= 0 else None for code in categories.codes]


def readings(table, column):
    """Every way to read each row."""
    numbers = [map(repr, table.numbers(column, kind)) for kind in ("number", "date")]
    groups = [keys(table.categories(column)), keys(table.identifiers(column))]
    return list(zip(*numbers, *groups, strict=True))


def as_csv(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("expect", [(), ("Ward",)])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", ").upper(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", "\n\n,,,\n \n,,,,,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n", 1),
        CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
        "Doses\n" + CLEAN,
        "Ward\n" + CLEAN,
        "Doses, by ward\nExported,2024-01-01\n\n" + CLEAN,
        "Patient,,Stay,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("1200.25", '"$1,200.25"').replace("2000-01-31", "31 Jan 2000"),
        "seen,x,ward,dose,age\n1/31/2000,,North,2.5,63\n2.1.2000,,south,?,41\nNA,,north,1200.25,7",
    ],
)
def test_untidy_files_read_alike(write, text, expect):
    for form in (text, *other_forms(text)):
        table = read_table(write(form), expect=expect)
        np.testing.assert_array_equal(table.numbers("age"), [63, 41, 7])
        np.testing.assert_array_equal(table.numbers("dose"), [2.5, np.nan, 1200.25])
        np.testing.assert_array_equal(table.numbers("seen", "date"), [30, 1, np.nan])
        assert keys(table.categories("ward")) == ["north", "south", "north"]


@settings(max_examples=150)
@given(st.data())
def test_no_row_is_lost_or_shifted(write, data):
    def some(items, most):
        return data.draw(st.lists(st.sampled_from(items), max_size=most))

    lines = [
        *some(["", "Title", '"a\nb"', '"Big" study', '5" pipe', ",,,", "t,u,v,w"], 3),
        "n,text",
    ]
    cells = some(["x", "", "a,b", "l\nm", "l\r\n2,m", 'q"r', "#"], 5) or ["x"]
    for row in enumerate(cells):
        lines += [as_csv([row]).removesuffix("\r\n"), *some(["", " ", ",", ",,,,"], 1)]
    ends = st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"])
    text = "".join(line + data.draw(ends) for line in lines)
    form = data.draw(st.sampled_from([text, *other_forms(text)]))
    table = read_table(write(form), expect=["text"])
    assert table.numbers("n").tolist() == list(range(len(cells)))
    assert keys(table.categories("text")) == list(map(category_key, cells))


@pytest.mark.parametrize("rest", ['"a\n1,b"\r\n', "long text\n", "x" + "\r\n" * 5])
def test_a_file_of_several_buffers_keeps_its_order(write, rest):
    table = read_table(write("n,text\r\n" + "".join(f"{i},{rest}" for i in range(600_000))))
    np.testing.assert_array_equal(table.numbers("n"), np.arange(600_000))


CELLS = (
    st.sampled_from(["1.234", "1,234", "1,5", "2.5", "01/02/2024", "13/02/2024", "02/13/2024"])
    | st.sampled_from(["NA", "007", "7", "1e999", "1e-999", "-0", " 1 ", "9" * 400, '"', "a;b;c;d"])
    | st.floats().map(repr)
    | st.text("0123456789.,-e ")
    | st.text()
)
SETTINGS = st.fixed_dictionaries(
    {"decimal": st.sampled_from([None, ".", ","]), "date_order": st.sampled_from([None, "mdy"])}
)


@settings(max_examples=100)
@given(st.lists(CELLS, min_size=1), CELLS, st.integers(0, 9), st.sampled_from(",;\t"), SETTINGS)
def test_a_new_row_changes_no_other_row_of_a_file(write, cells, new, at, separator, options):
    def read(cells):
        text = as_csv([["k", "x"], *[[1, cell] for cell in cells]], separator)
        return readings(read_table(write(text), expect=["x"], **options), "x")

    at %= len(cells) + 1
    after = read([*cells[:at], new, *cells[at:]])
    assert after[:at] + after[at + 1 :] == read(cells)


@given(st.lists(CELLS, min_size=5, max_size=30), st.sampled_from(",;"), SETTINGS)
def test_the_row_that_makes_a_file_long_changes_no_other(write, cells, separator, options):
    rows = [["k", "x"], *[[1, cell] for cell in (cells * LONG)[:LONG]]]
    short = read_table(write(as_csv(rows[:-1], separator)), **options)
    long = read_table(write(as_csv(rows, separator)), **options)
    assert readings(long, "x")[:-1] == readings(short, "x")


@given(
    st.lists(st.floats() | st.none(), min_size=1) | st.lists(st.integers() | CELLS, min_size=1),
    CELLS | st.floats() | st.integers() | st.binary() | st.decimals() | st.dates(),
    SETTINGS,
)
def test_a_new_row_changes_no_other_row_in_memory(cells, new, options):
    before, after = (
        read_table({"x": x}, **options) for x in ([*cells, 1.234], [*cells, 1.234, new])
    )
    assert readings(after, "x")[:-1] == readings(before, "x")


@pytest.mark.parametrize("copies", [1, LONG])
def test_every_source_gives_the_same_arrays(write, copies):
    pd, pl, pa, pq = map(pytest.importorskip, ["pandas", "polars", "pyarrow", "pyarrow.parquet"])
    columns = {
        "id": [2**60, None, 2**60 + 1],
        "count": [3, 20240131, -1],
        "dose": [1.234, None, 2.0],
        "single": [0.1, 2.5, None],
        "price": [Decimal("1.234"), None, Decimal("2.000")],
        "ward": ["North", None, "a,b"],
        "ill": [True, None, False],
        "born": [date(1950, 1, 2), None, date(2000, 1, 1)],
        "seen": [datetime(2024, 1, 2, 3, 4, 5), None, datetime(2024, 1, 2)],
    }
    columns = {name: cells * copies for name, cells in columns.items()}
    rows = list(zip(*columns.values(), strict=True))
    expected = read_table(write(as_csv([columns, *rows])))
    arrow = pa.table(columns | {"single": pa.array(columns["single"], pa.float32())})
    pq.write_table(arrow, parquet := write("", "table.parquet"))
    pandas = pd.DataFrame(columns | {"id": pd.array(columns["id"], "Int64")})
    pandas = pandas.astype({"ward": "category", "single": "float32"})
    dicts = [dict(zip(columns, row, strict=True)) for row in rows]
    wanted = [readings(expected, name) for name in columns]
    for source in (columns, dicts, arrow, parquet, pandas, pl.from_arrow(arrow)):
        table = read_table(source, decimal=",")  # which typed numbers must ignore
        assert table.columns == tuple(columns)
        assert [readings(table, name) for name in columns] == wanted


def test_parquet_names_come_from_its_schema(write):
    pa, pq = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])
    path = write("", "nested.parquet")
    pq.write_table(pa.table({"a": [{"b": [1], "c": 2}], "b": [5]}), path)
    assert read_table(path).numbers("b").tolist() == [5]
    pq.write_table(pa.table({"a": [1], "A": [5]}), path)
    with pytest.raises(InputError, match="same name: 'a' and 'A'"):
        read_table(path)


def test_long_numbers_keep_every_digit(write, monkeypatch):
    pl, pa, pq = map(pytest.importorskip, ["polars", "pyarrow", "pyarrow.parquet"])
    ids, path = [2**100, 2**100 + 1, None, -5], write("", "long.parquet")
    frame = pl.DataFrame({"id": pl.Series(ids, dtype=pl.Int128), "n": [1, 2, 3, 4]})
    wanted = readings(read_table(write(as_csv([["id", "n"], *frame.rows()]))), "id")
    assert readings(read_table(frame), "id") == wanted
    frame.write_parquet(path)
    assert readings(read_table(path), "id") == wanted
    for kind in (pa.decimal128(38, 3), pa.decimal256(76, 38)):
        pq.write_table(pa.table({"id": pa.array(ids, kind), "n": [1, 2, 3, 4]}), path)
        assert readings(read_table(path), "id") == wanted
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match=r"in 'id'.*hushfed\[long-numbers\]"):
        read_table(path)


@pytest.mark.parametrize(
    ("written", "given"),
    [("cp1252", "Windows-1252"), ("utf-16-be", None), ("utf-16", "utf-16-le"), ("utf-32", None)],
)
def test_text_is_decoded(write, written, given):
    content = '"temp °C",ward\n37,Gériatrie €\n'.encode(written)
    for form in (content, gzip.compress(content)):
        table = read_table(write(form), encoding=given)
        assert table.columns == ("temp °C", "ward")
        assert table.texts("ward").distinct == ["Gériatrie €"]


@pytest.mark.parametrize("encoding", ["klingon", "base64", "", 1252, "a\0", "utf-7", "iso2022_jp"])
def test_an_unusable_encoding_is_refused(write, encoding):
    with pytest.raises(InputError, match=r"no text encoding|one row can change how others"):
        read_table(write(CLEAN), encoding=encoding)


def test_a_repeated_name_blocks_only_its_own_columns(write):
    rows = [["patient_id", "age", "Patient ID"], *([n, 60, n // 2] for n in range(1, 99))]
    table = read_table(write(as_csv(rows)), expect=["age"])
    assert (table.columns, table.numbers("age")[0]) == (("age",), 60)
    assert repeated_id(table) == "Patient ID"  # or a join's two copies would hide an id
    with pytest.raises(InputError, match="same name: 'patient_id' and 'Patient ID'"):
        table.identifiers("patient_id")


@pytest.mark.parametrize(
    "name", ["it's.csv", "t*.csv", "t[1].csv", "t?.csv", "{t1}.csv", "é 表.gz", "a\\b.csv"]
)
def test_paths_and_names_are_only_text(write, name):
    write("a,b\n9,9\n", "t1.csv")
    title = "x'); DROP TABLE cells; --"
    assert read_table(write(f'a,"{title}"\n1,2\n', name)).numbers(title).tolist() == [2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ("a,b\n,\n", "no rows"),
        ("Age,age \n1,2\n", "same name: 'Age' and 'age'"),
        ("63,f,1,1\n41,m,0,1\n", "same name: '1' and '1'.* add a header"),
        ("a,b\n1,2\n\n3\n", "line 4: the header has 2 cells and this row has 1"),
        ("a,b\n1,2\n3,4,5\n", "line 3: .* this row has 3"),
        ("a,b\n1,2\n3,4,\n", "line 3: .* this row has 3"),
        ("a,b\n3,4,,5\n", "line 2: .* this row has 4"),
        ('a,b\n1,"2\n3,4\n', "line 2: a quote is not closed"),
        ('a,b\n1,"2\n3,"4"\n5,6\n', "line 2: a quote is not closed"),
        ("age,sex\n1,f\n\ufeffage,sex\n2,m\n", "line 3 repeats the header"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "row of totals"),
        ("a,b\né,1\n".encode("latin-1"), "not UTF-8.*--encoding cp1252"),
        (b"a,b\n" + b"1,2\n" * 600_000 + b"\xe9,1\n", "not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16")[:-1], "not UTF-16"),
        (gzip.compress(b"a,b\n1,2\n")[:-6], "cut short"),
        (gzip.compress(b"a,b\n1,2\n")[:-8] + bytes(8), "damaged"),
        (gzip.compress(b"a,b\n" + b"0" * 2_000_000) * 3_000, "more than 200 times its size"),
        (b"PK\x03\x04\x14\0", "workbook"),
        (b"PAR1\x15\0 cut short", "cannot be read"),
        ("a,b\n1," + "x" * 200_000, "more than 131,072 characters"),
        ("a,b\n1," + "x" * 5_000_000, "more than 131,072 characters"),
        (",".join(f"c{i}" for i in range(10_001)), "more than 10,000 columns"),
    ],
    ids=lambda value: repr(value[:4] if value[:1] == b"\x1f" else value[:20]),
)
def test_a_bad_file_is_refused_with_its_cause(write, content, message):
    forms = [content, *other_forms(content)] if isinstance(content, str) else [content]
    for form in forms:
        with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
            read_table(write(form))


def test_rows_that_only_resemble_a_header_or_totals_are_kept(write):
    assert len(read_table(write("0,1\n0,1\n1,1\n"))) == 2
    assert len(read_table(write("surgery,age\ntotal,1\npartial,2\ntotal,3\n"))) == 3


def test_other_bad_sources_are_refused(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(4_000_000_001)
    for source, message in [
        (tmp_path, "is a folder"),
        (tmp_path / "absent.csv", "does not exist"),
        (tmp_path / "huge.csv", "larger than 4 GB"),
        ({"a": [1], "b": [1, 2]}, "'b' has 2 values"),
        ({"a": 1}, "must be a list"),
        ({"a": range(20_000_001)}, "more than 20,000,000 rows"),
        ([], "no rows"),
        (np.zeros((2, 2)), "Give a path"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(source)


@pytest.mark.parametrize("expect", [["dosis"], ["age", "dosis"]])
def test_a_missing_column_names_the_nearest(write, expect):
    with pytest.raises(InputError, match=r"table\.csv has no column 'dosis'.*'dose'"):
        read_table(write("Title\n\n" + CLEAN), expect=expect)


@pytest.mark.parametrize("padding", [0, LONG])
@pytest.mark.parametrize(
    ("separator", "cells", "other", "decimal", "outcome"),
    [
        (",", ["1.234"], "0", None, 1.234),
        (",", ["1,234"], "0", None, 1234),
        (";", ["1,234"], "0", None, 1.234),
        (";", ["1.234", "0.5"], "0", None, 1.234),
        (";", ["1.234"], "0.5", None, 1.234),
        (";", ["1.234"], "0", ",", 1234),
        ("\t", ["1,234", "0,5"], "0", None, 1.234),
        ("\t", ["1,234"], "0", ".", 1234),
        (";", ["1.234"], "0", None, "does not show"),
        ("\t", ["1,234"], "0", None, "does not show"),
        (",", ["1,234", "2,5"], "0", None, "row 2 has '2,5'"),
        (",", ["1,234"], "2,5", None, "row 1 has '2,5'"),
        (";", ["$1,234", "1,234,567"], "0", None, "row 2 has"),
        (";", ["1.234", "0.5"], "0", ",", "row 2 has '0.5'"),
    ],
)
def test_two_meanings_are_settled_or_refused(
    write, padding, separator, cells, other, decimal, outcome
):
    rows = [["x", "y"], *[[cell, other] for cell in cells + ["1"] * padding]]
    table = read_table(read_table(write(as_csv(rows, separator))), decimal=decimal)
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=f"'x', row 1: '.?1.234' .*{outcome}.*--decimal"):
            table.check("x", "number")
    else:
        table.check("x", "number")
        assert table.numbers("x")[0] == outcome


def test_the_order_of_day_and_month_is_asked_for():
    dates = {"x": ["13/01/2000", "02/01/2000"]}
    with pytest.raises(InputError, match=r"row 2: '02/01/2000'.*--date-order"):
        read_table(dates).check("x", "date")
    with pytest.raises(InputError, match=r"row 1: '13/01/2000' is no date in the order mdy"):
        read_table(dates, date_order="mdy").check("x", "date")
    with pytest.raises(InputError, match=r"row 2: '01\.13\.2000'"):
        read_table({"x": ["01.02.2000", "01.13.2000"]}).check("x", "date")
    table = read_table(dates, date_order="dmy")
    table.check("x", "date")
    assert table.numbers("x", "date").tolist() == [12, 1]


def test_reading_imports_no_data_frame_library(write):
    pa, pq = map(pytest.importorskip, ["pyarrow", "pyarrow.parquet"])
    pq.write_table(pa.table({"x": [1, None], "y": ["a", None]}), parquet := write("", "t.parquet"))
    script = """if True:
        import sys
        from hushfed.task.tables import Sample, infer_kind, read_table
        print("duckdb" in sys.modules)
        for table in map(read_table, sys.argv[1:]):
            for column in table.columns:
                infer_kind(Sample([table]), column)
                table.check(column, "number"), table.categories(column)
        print({"pandas", "pyarrow", "polars", "python_calamine", "pyreadstat"} & set(sys.modules))
    """
    files = [write("x,y\n" + "1.234,a\n,b\n" * LONG), parquet]
    output = subprocess.check_output([sys.executable, "-c", script, *files], text=True)
    assert output.split() == ["False", "set()"]


@pytest.mark.parametrize("name", ["adult-train.csv", "heart.csv", "housing.csv"])
def test_real_tables_agree_with_pandas(real_tables, name):
    pd = pytest.importorskip("pandas")
    frame = pd.read_csv(real_tables / name, na_values="?")
    table = read_table(real_tables / name)
    for column, cells in frame.items():
        if cells.dtype.kind in "if":
            np.testing.assert_allclose(table.numbers(column), cells, rtol=1e-15)
        else:
            codes = table.categories(column).codes
            np.testing.assert_array_equal(codes < 0, cells.isna())
            np.testing.assert_array_equal(
                pd.factorize(codes)[0], cells.factorize(use_na_sentinel=False)[0]
            )


@pytest.mark.parametrize("start", ['<html xmlns:x="excel">', "\n<TABLE>", '<?xml version="1.0"?>'])
def test_a_web_page_under_a_workbook_s_name_is_named(write, start):
    page = f"{start}\n<tr><td>age</td></tr>\n<tr><td>63</td></tr>"
    for content in page, *other_forms(page):
        with pytest.raises(InputError, match="is a web page or XML"):
            read_table(write(content, "export.xls"))

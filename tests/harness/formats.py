"""One table, as different programs save it."""

import csv
import gzip
import io
from datetime import date, timedelta

import numpy as np
import pytest

SEXES = {1: "male", 2: "female"}


def patients(rows=240):
    random = np.random.default_rng(0)
    age = random.integers(30, 90, rows)
    return {
        "age": [None if n % 17 == 0 else int(years) for n, years in enumerate(age)],
        "temp": random.normal(37, 1, rows).round(3).tolist(),
        "sex": random.choice(list(SEXES.values()), rows).tolist(),
        "ward": random.choice(["Gériatrie", "Urgences"], rows).tolist(),
        "seen": [date(2020, 1, 1) + timedelta(int(n)) for n in random.integers(0, 900, rows)],
        "died": np.where(random.random(rows) < age / 120, "yes", "no").tolist(),
    }


def rows_of(columns):
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def write_workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for title, rows in sheets.items():  # beside the empty one that a new workbook has
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def write_stats(path, columns, **options):
    readstat, pl = map(pytest.importorskip, ["pyreadstat", "polars"])
    writer = {".dta": "write_dta", ".sav": "write_sav", ".xpt": "write_xport"}[path.suffix]
    getattr(readstat, writer)(pl.DataFrame(columns), path, **options)
    return path


def _write_old_workbook(path, rows):
    xlwt = pytest.importorskip("xlwt")
    book, day = xlwt.Workbook(), xlwt.easyxf(num_format_str="DD/MM/YY")
    sheet = book.add_sheet("Data")
    for r, row in enumerate(rows):
        for c, cell in enumerate(row):
            sheet.write(r, c, cell, *[day] * isinstance(cell, date))
    book.save(path)


def save(path, columns, encoding="utf-8"):
    """Write `patients` in the format that the path's ending names."""
    if path.suffix == ".xlsx":
        write_workbook(path, Data=[["Admissions"], [], *rows_of(columns)])
    elif path.suffix == ".xls":
        _write_old_workbook(path, rows_of(columns))
    elif path.suffix == ".xpt":
        write_stats(path, columns)
    elif path.suffix in (".dta", ".sav"):
        coded, options = {"sex": [1 + (sex == "female") for sex in columns["sex"]]}, {}
        if path.suffix == ".sav":
            coded["age"] = [age or 999 for age in columns["age"]]
            options["missing_ranges"] = {"age": [999]}
        write_stats(path, columns | coded, variable_value_labels={"sex": SEXES}, **options)
    else:
        csv.writer(text := io.StringIO()).writerows(rows_of(columns))
        content = text.getvalue().encode(encoding)
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path

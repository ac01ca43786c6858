"""Stata, SPSS and SAS files. Types, labels and codes for missing come from the file's header."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from hushfed.task.errors import InputError
from hushfed.task.tables.columns import Cells, Labelled, Numbers, Sheet, Texts
from hushfed.task.tables.extras import library
from hushfed.task.tables.keys import category_key, cell_text, normalized
from hushfed.task.tables.limits import MAX_CELLS, check_cells, check_shape
from hushfed.task.tables.numerals import Notation, plain_number

_SECOND, _DAY = timedelta(seconds=1), timedelta(days=1)


@dataclass(frozen=True)
class Program:
    """How a program's files begin, and how it counts dates.

    `steps` gives the unit of a column whose display format matches. The library's own conversion
    knows fewer formats, and fails the whole file on one date that is out of range.
    """

    name: str
    magic: bytes
    reader: str
    origin: datetime
    steps: dict[str, timedelta]


_SAS_STEPS = {
    r"(DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|NLDATM[A-Z]*|([BE]|IS)8601D[NTXZ])[\d.]*": _SECOND,
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|JULIAN"
    r"|NLDATE[A-Z]*|[A-Z]{3}DF(DD|DE|MY|WDX|WKX)|([BE]|IS)8601DA)[\d.]*": _DAY,
}
_1960 = datetime(1960, 1, 1)
_PROGRAMS = (
    Program(
        "Stata",
        rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
        "read_dta",
        _1960,
        {r"%-?t?d.*": _DAY, r"%-?t[cC].*": _SECOND / 1000},
    ),
    Program(
        "SPSS",
        rb"\$FL[23]@\(#\)",
        "read_sav",
        datetime(1582, 10, 14),
        {r"([AEJS]?DATE|DATETIME|YMDHMS|[MQW]K?O?YR)[\d.]*": _SECOND},
    ),
    Program("SAS", rb"\0{12}\xc2\xea\x81\x60", "read_sas7bdat", _1960, _SAS_STEPS),
    Program("SAS", rb"HEADER RECORD\*{7}LIB", "read_xport", _1960, _SAS_STEPS),
)


def program_of(magic: bytes) -> Program | None:
    """The program whose files begin with these bytes, if there is one."""
    return next((program for program in _PROGRAMS if re.match(program.magic, magic)), None)


def read_stats_file(path: Path, name: str, program: Program) -> Sheet:
    readstat = library("pyreadstat", "stats", f"{name} is {program.name} data")

    def read(**options: Any) -> Any:
        with path.open("rb") as file:
            return getattr(readstat, program.reader)(
                file, output_format="dict", disable_datetime_conversion=True, **options
            )

    _check_whole(path, name)
    try:
        declared = read(metadataonly=True)[1]
        width = declared.number_columns
        check_shape(name, 1, width)
        check_cells(name, declared.number_rows or 0, width)
        data, about = read(row_limit=MAX_CELLS // width + 1)  # some files declare no length
    except (readstat.ReadstatError, readstat.PyreadstatError, ValueError, OverflowError) as error:
        raise InputError(
            f"{name} cannot be read as {program.name} data. Save it again. ({error})"
        ) from error
    titles = list(data)
    check_cells(name, rows := len(data[titles[0]]), width)
    check_shape(name, rows, width)
    columns = [_column(data.pop(title), title, about, program) for title in titles]
    return Sheet(list(map(str, titles)), columns, rows, slow=True)


def _check_whole(path: Path, name: str) -> None:
    """Stata's value labels come last, and the library does not miss them."""
    with path.open("rb") as file:
        if file.read(11) == b"<stata_dta>":
            file.seek(max(file.seek(0, os.SEEK_END) - 100, 0))
            if b"</stata_dta>" not in file.read():
                raise InputError(f"{name} cannot be read as Stata data, as it is cut short.")


def _column(values: list[Any], title: str, about: Any, program: Program) -> Cells:
    """A value is `None` wherever the file declares it missing."""
    kind, labels = about.readstat_variable_types[title], about.variable_value_labels.get(title)
    if kind == "string":
        return _labelled(Texts.of([value or "" for value in values]), labels or {}, cell_text)
    floats = np.array(values, np.float32 if kind == "float" else np.float64)
    shown_as = about.original_variable_types[title] or ""
    for pattern, step in program.steps.items():
        if re.fullmatch(pattern, shown_as, re.IGNORECASE):
            distinct, codes = np.unique(floats, return_inverse=True)
            dates = Texts.of([_date(n, program.origin, step) for n in distinct.tolist()])
            return Texts(dates.codes[codes], dates.distinct)
    numbers = Numbers(floats, np.isnan(floats))
    if not labels:
        return numbers
    # A letter labels one of Stata's codes for missing.
    labels = {code: label for code, label in labels.items() if not isinstance(code, str)}
    return _labelled(numbers.texts(), labels, lambda code: _code_text(code, floats.dtype))


def _code_text(code: float, kind: np.dtype[Any]) -> str:
    return Numbers(np.array([code + 0], kind), np.array([False])).head(1)[0]


def _date(steps: float, origin: datetime, step: timedelta) -> str:
    try:
        return str(origin + steps * step).removesuffix(" 00:00:00")
    except (OverflowError, ValueError):  # no date is that far off, or it is NaN
        return ""


def _labelled(stored: Texts, labels: dict[Any, str], spelt: Callable[[Any], str]) -> Texts:
    by_text = {spelt(code): label for code, label in labels.items() if label.strip()}
    if not by_text:
        return stored
    shown = [by_text.get(text, text) for text in stored.distinct]
    numbers = [
        label if label == text or _speaks_for_itself(label) else text
        for label, text in zip(shown, stored.distinct, strict=True)
    ]
    return Labelled(stored.codes, shown, numbers)


def _speaks_for_itself(label: str) -> bool:
    """Whether a label is a number, or says that there is none. Its code is then only a code."""
    is_number = plain_number(normalized(label), Notation()) is not None
    return is_number or category_key(label) in (None, "unknown", "missing")

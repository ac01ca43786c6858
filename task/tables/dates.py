"""Dates as people write them."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Literal

DateOrder = Literal["dmy", "mdy"]

_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}

_D, _M, _Y = "(?P<d>[0-9]{1,2})", "(?P<m>[0-9]{1,2})", "(?P<y>[0-9]{4})"
_NAME, _ORDINAL, _YY = "(?P<m>[a-z]{3,9})", "(?:st|nd|rd|th)?", "(?P<y>[0-9]{4}|[0-9]{2})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
_TIME = (
    r"(?:(?:t|,? | at |:)(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))? ?(?:(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)?"
    r"(?:(?P<east>[+-])(?P<hours>[01][0-9]):?(?P<minutes>[0-5][0-9])?)?)?"
)
_DATES = (
    rf"{_Y}(?P<mark>[-/.]){_M}(?P=mark){_D}",
    rf"{_D}(?P<either>[-/]){_M}(?P=either){_YY}",
    rf"{_D}(?P<either>\.) ?{_M}\. ?{_YY}",
    rf"{_D}{_ORDINAL}(?: of |[-/. ]{{0,2}}){_NAME}[-/., ]{{0,3}}{_YY}",
    rf"{_NAME}[-/. ]{{1,2}}{_D}{_ORDINAL}[-/, ]{{1,2}}{_YY}",
    rf"{_Y}[-/ ]{_NAME}[-/ ]{_D}",
    rf"{_Y} ?年 ?{_M} ?月 ?{_D} ?日",
    rf"{_Y}(?P<m>[0-9]{{2}})(?P<d>[0-9]{{2}})",
    rf"{_Y}[-/](?P<m>[0-9]{{2}})",
    rf"{_NAME}[-. ]{{1,2}}{_Y}",
)
_YEAR_DIGITS = re.compile(r"[0-9]{4}|[0-9].{1,16}[-/., a-z][0-9]{2}")


@cache
def _form(date: str) -> re.Pattern[str]:
    return re.compile(_WEEKDAY + date + _TIME)


def is_date(text: str) -> bool:
    """Whether normalized text is a date in either order."""
    return not (math.isnan(read_date(text, "dmy")) and math.isnan(read_date(text, "mdy")))


def read_date(text: str, order: DateOrder | None) -> float:
    """Days from 2000-01-01 to the date in normalized text, or NaN.

    With no order, 01.02.2024 has its day first, and 01/02/2024 is not read.
    """
    if not _YEAR_DIGITS.search(text):  # spares most tables the compiling of the forms
        return math.nan
    found = next(filter(None, (_form(date).fullmatch(text) for date in _DATES)), None)
    if found is None:
        return math.nan
    parts = found.groupdict()
    day = int(parts.get("d", 1))
    month = int(parts["m"]) if parts["m"].isdigit() else _MONTHS.get(parts["m"], 0)
    if "either" in parts:
        if order == "mdy" or (order is None and month > 12):
            day, month = month, day
        elif order is None and parts["either"] != "." and day <= 12 and day != month:
            return math.nan
    year = int(parts["y"])
    if len(parts["y"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX strptime
    hour = int(parts["hour"] or 0)
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    try:
        moment = datetime(year, month, day, hour, int(parts["minute"] or 0), tzinfo=UTC)
    except ValueError:
        return math.nan
    seconds = float((parts["second"] or "0").replace(",", "."))
    offset = 3600 * int(parts["hours"] or 0) + 60 * int(parts["minutes"] or 0)
    seconds += offset if parts["east"] == "-" else -offset
    return (moment - _EPOCH + timedelta(seconds=seconds)) / _DAY

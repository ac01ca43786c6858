"""Cells' values, as a person lists them in a study's `where` or in a site's mapping."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, StringConstraints

from hushfed.task.given import is_too_long, shown
from hushfed.task.tables.keys import category_key


def finite_number(given: object) -> float | None:
    """A number of any type as Python's own, or `None` for anything else."""
    if isinstance(given, bool | np.timedelta64) or not isinstance(given, Real | Decimal):
        return None  # those two are integers only by descent
    if isinstance(given, Integral):
        return None if is_too_long(int(given)) else int(given)
    with suppress(OverflowError, ValueError):
        # A float32 of 0.1 stands for 0.1, as it does in a table's cell.
        number = float(str(given) if isinstance(given, np.floating) else given)
        return number if math.isfinite(number) else None
    return None


def _as_text(given: Any) -> str:
    if isinstance(given, str):
        return given
    if isinstance(given, bool | np.bool_):
        return str(given).lower()
    if isinstance(given, date) and not isinstance(given, datetime):
        return given.isoformat()
    if (number := finite_number(given)) is not None:
        return str(number)
    raise ValueError(f"must be text, a number, true, false or a day, not {shown(given)}")


Listed = Annotated[str, StringConstraints(max_length=1000), BeforeValidator(_as_text)]


def check_distinct(values: Iterable[str], key: Callable[[str], object] = category_key) -> None:
    seen = set()
    for value in values:
        if key(value) in seen:
            raise ValueError(f"{shown(value)} is listed twice")
        seen.add(key(value))

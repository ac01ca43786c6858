"""Cells' values, as a person lists them in a study's `where` or in a site's mapping."""

from collections.abc import Callable, Iterable
from datetime import date, datetime
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, StringConstraints

from hushfed.task.given import is_too_long, shown
from hushfed.task.tables.keys import category_key


def _as_text(given: Any) -> str:
    if isinstance(given, str):
        return given
    if isinstance(given, bool | np.bool_):
        return str(given).lower()
    if isinstance(given, date) and not isinstance(given, datetime):
        return given.isoformat()
    if isinstance(given, Real) and not is_too_long(given) and np.isfinite(float(given)):
        return str(given)
    raise ValueError(f"must be text, a number, true, false or a day, not {shown(given)}")


Listed = Annotated[str, StringConstraints(max_length=1000), BeforeValidator(_as_text)]


def check_distinct(values: Iterable[str], key: Callable[[str], object] = category_key) -> None:
    seen = set()
    for value in values:
        if key(value) in seen:
            raise ValueError(f"{shown(value)} is listed twice")
        seen.add(key(value))

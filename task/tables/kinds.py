"""Guessing a column's kind from its values, for `init` and a bare `simulate` only."""

import re
from dataclasses import dataclass

import numpy as np

from hushfed.task.tables.columns import Floats
from hushfed.task.tables.header import is_unnamed
from hushfed.task.tables.keys import words
from hushfed.task.tables.table import Categories, Kind, Table

# Words that make a name such as "patient no." an id.
_NOUNS = (
    "patient|subject|participant|person|member|user|customer|cust|client|employee|student|account"
    "|record|row|case|encounter|visit|sample|serial|order|loan|policy|transaction|passenger|phone"
)
_ID_NAME = re.compile(
    rf"(.* )?(id|uuid|guid|identifier|mrn|ssn|({_NOUNS}) ?(id|no\.?|nr|nbr|num|number|key|code|#))"
    "|id .*"
)
_COUNTER_NAME = re.compile(r"index|idx|row|key|no\.?|nr\.?|#")
_CAMEL_CASE_BREAK = re.compile("(?<=[a-z])(?=[A-Z])")
# Rules of thumb, like the other thresholds here. They only propose a kind, which a study overrides.
_FEW_VALUES = 10  # distinct values that may be the levels of a scale
_MANY_VALUES = 50  # distinct values that are too many for a list of codes


@dataclass(frozen=True)
class LeftOut:
    """A column that a model should not use. The reason completes "left out because ..."."""

    reason: str


_ID = LeftOut("it looks like an id")


def infer_kind(table: Table, column: str) -> Kind | LeftOut:
    """The kind that suits the column. It depends on every row, so it is never private."""
    if is_unnamed(column):
        return LeftOut("it has no name, like a row index")
    values = table.numbers(column)
    name = words(_CAMEL_CASE_BREAK.sub(" ", column))
    numbers = values[~np.isnan(values)]
    distinct = np.unique(numbers)
    unreadable = table.unreadable(column, "number").count if 0 < len(numbers) < len(table) else 0
    # Among a few levels, a text that keeps coming back ("3+") is one more level.
    tolerated = len(numbers) if len(distinct) > _FEW_VALUES else max(2, len(numbers) // 100)
    if unreadable < len(numbers) and unreadable <= tolerated:
        if set(distinct[:3]) <= {0, 1} and {"true", "false"} & set(table.categories(column).keys):
            return "category"
        return _kind_of_numbers(name, distinct, len(numbers))
    if table.share_of_dates(column) > 0.5:
        return "date"
    return _kind_of_texts(name, table.categories(column))


def _kind_of_numbers(name: str, distinct: Floats, count: int) -> Kind | LeftOut:
    if (distinct != np.round(distinct)).any():
        return "number"
    if _ID_NAME.fullmatch(name):
        return _ID if _are_ids(name, len(distinct), count) else "category"
    if len(distinct) == count:
        span = float(distinct[-1]) - float(distinct[0]) + 1
        counts_rows = count >= _FEW_VALUES and span == count and distinct[0] in (0, 1)
        # Measurements packed this densely would repeat.
        if counts_rows or (count >= 200 and span <= 2 * count) or _COUNTER_NAME.fullmatch(name):
            return LeftOut("it looks like a row number")
    return "number"


def _kind_of_texts(name: str, categories: Categories) -> Kind | LeftOut:
    count, distinct = int((categories.codes >= 0).sum()), len(categories.keys)
    if not count:
        return LeftOut("it is empty")
    if _ID_NAME.fullmatch(name) and _are_ids(name, distinct, count):
        return _ID
    if count < 2 * _FEW_VALUES or distinct <= count / 2:
        return "category"
    if sum(text.count(" ") for text in categories.spellings) >= 2 * distinct:
        return LeftOut("it looks like free text")
    return _ID if distinct >= 0.9 * count else "category"


def _are_ids(name: str, distinct: int, count: int) -> bool:
    """Whether a column named like an id tells records apart, as `ward_id` does not."""
    return name == "id" or distinct > min(_MANY_VALUES, count / 2)

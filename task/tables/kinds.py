"""Guessing a column's kind, or that it is an identifier, from its name and values.

The guess is made public, so what only a few units hold does not sway it.
"""

import re
from dataclasses import dataclass

import numpy as np

from hushfed.task.model import Floats
from hushfed.task.tables import id_names
from hushfed.task.tables.dates import is_date
from hushfed.task.tables.header import is_unnamed
from hushfed.task.tables.keys import normalized
from hushfed.task.tables.people import MANY_VALUES, holds_tokens, mostly, named_as_person_id
from hushfed.task.tables.sample import MANY_UNITS, Sample
from hushfed.task.tables.table import Kind

# Rules of thumb, like the other thresholds here. They only propose a kind, which a study overrides.
_FEW_VALUES = 10  # distinct values that may be the levels of a scale
_LEAST_PHONE_NUMBER = 100_000  # below it, `phone` may be minutes of use
_PADDED_CODE = " *0[0-9]{4,} *"  # as in a postcode; a time such as 0830 is shorter
_NEARLY_ALL = 0.9  # the share of values that are distinct in an id
_LONG_NUMBER = 9  # digits in a social security number; few measurements have as many


@dataclass(frozen=True)
class LeftOut:
    """A column that a model should not use. The reason completes "left out because ...".

    A site does not offer an `identifier` to studies, unless its operator lists it.
    """

    reason: str
    identifier: bool = True


EMPTY = LeftOut("it is empty, or nearly so", identifier=False)
_ID = LeftOut("it looks like an id")
_NAME = LeftOut("it looks like a person's name")
_CODES = LeftOut(_ID.reason, identifier=False)


def infer_kind(sample: Sample, column: str) -> Kind | LeftOut:
    """The kind that suits the column. It depends on every row, so it is never private."""
    name = id_names.name_words(column)
    if is_unnamed(column):
        return LeftOut("it has no name, like a row index")
    if id_names.FULL_NAME.fullmatch(name) or id_names.PART_OF_NAME.fullmatch(name):
        return _NAME
    if named_as_person_id(sample, column) or holds_tokens(sample, column):
        return _ID
    values = sample.numbers(column)
    if _are_numbers(sample, column, values):
        return _kind_of_numbers(sample, column, values)
    if mostly(sample.examples(column), lambda text: is_date(normalized(text))):
        return "date"
    return _kind_of_texts(sample, column)


def _are_numbers(sample: Sample, column: str, values: Floats) -> bool:
    numeric = ~np.isnan(values)
    numbers = sample.count(numeric)
    if numbers < MANY_UNITS:
        return False
    texts = 0 if numeric.all() else sample.count(sample.not_numbers(column))
    if texts < MANY_UNITS or texts <= numbers // 100:
        return True
    # Among a few levels, a text that keeps coming back ("3+") is one more level.
    return texts < numbers and len(sample.usual_values(values, numeric)) > _FEW_VALUES


def _kind_of_numbers(sample: Sample, column: str, values: Floats) -> Kind | LeftOut:
    numeric, name = ~np.isnan(values), id_names.name_words(column)
    if not sample.many(numeric & (values != 0) & (values != 1)):
        keys = sample.keys(column)
        if sample.many(keys.where(lambda key: key in ("true", "false"))):
            return "category"
    whole = values == np.round(values)
    # A flag means the same as a number, and costs less noise.
    may_be_code = not id_names.MEASURED.fullmatch(name) and sample.many(
        numeric & (values != 0) & (values != 1)
    )
    code = may_be_code and id_names.CODE.fullmatch(name)
    if sample.many(numeric & ~whole) or not sample.many(whole):
        return "category" if code and _repeat(sample.once_per_unit(values, numeric)) else "number"
    # Each table may number its own rows from 1.
    numbers = sample.once_per_unit(values, sample.in_fullest_table(whole))
    distinct, count = np.unique(numbers), len(numbers)
    phones = id_names.CONTACT.fullmatch(name) and np.median(numbers) >= _LEAST_PHONE_NUMBER
    if phones or id_names.ANY_ID.fullmatch(name):
        kind = _kind_of_ids(len(distinct), count)
        return "category" if code and kind == _CODES else kind
    if code:
        return "category"
    if may_be_code and (id_names.MAYBE_CODE.fullmatch(name) or _are_padded(sample, column)):
        return "category" if _repeat(numbers) else _ID
    odd = min(
        MANY_UNITS - 1, count // 20
    )  # values to overlook; more would mislead in a short table
    if count - len(distinct) > odd:
        return "number"
    middle = distinct[odd : len(distinct) - odd]
    low, high = float(middle[0]), float(middle[-1])
    counts_rows = high - low + 1 == len(middle) and 0 <= low <= odd + 1
    dense = count >= 200 and high - low < 2 * len(middle)  # such measurements would repeat
    if counts_rows or dense or id_names.COUNTER.fullmatch(name):
        return LeftOut("it looks like a row number")
    return _ID if _are_long_ids(low, high) else "number"


def _repeat(values: Floats) -> bool:
    return len(np.unique(values)) < _NEARLY_ALL * len(values)


def _are_padded(sample: Sample, column: str) -> bool:
    """Whether some long numbers begin with a zero, as postcodes do."""
    if not any(table.has_text(column, _PADDED_CODE) for table in sample.tables):
        return False
    padded = sample.texts(column).where(lambda text: bool(re.fullmatch(_PADDED_CODE, text)))
    # If most are padded, that is a fixed-width export of a measurement.
    return MANY_UNITS <= sample.count(padded) <= sample.count(np.ones(len(sample), bool)) / 2


def _are_long_ids(low: float, high: float) -> bool:
    """Whether numbers that never repeat are all of one great length, as phone numbers are."""
    first, last = f"{low:.0f}", f"{high:.0f}"
    # Times that count from 1970, or that begin with the year.
    timestamps = last < "21" and len(last) in (10, 12, 13, 14, 16, 19)
    return low > 0 and len(first) == len(last) >= _LONG_NUMBER and not timestamps


def _kind_of_texts(sample: Sample, column: str) -> Kind | LeftOut:
    keys = sample.keys(column)
    filled = keys.where(bool)
    if not sample.many(filled):
        return EMPTY
    filled = sample.in_fullest_table(filled)
    name = id_names.name_words(column)
    if id_names.ANY_ID.fullmatch(name) or id_names.CONTACT.fullmatch(name):
        held = sample.once_per_unit(keys.codes, filled)
        kind = _kind_of_ids(len(np.unique(held)), len(held))
        return "category" if kind == _CODES and id_names.CODE.fullmatch(name) else kind
    if id_names.MAYBE_PART_OF_NAME.fullmatch(name) and (
        len(sample.usual_values(keys.codes, filled)) > _FEW_VALUES
    ):
        return _NAME
    rows = sample.one_per_unit(filled)
    distinct = np.bincount(keys.codes.take(rows)).nonzero()[0]
    if len(rows) < 2 * _FEW_VALUES or len(distinct) <= len(rows) / 2:
        return "category"
    if sum(keys.distinct[code].count(" ") for code in distinct.tolist()) >= 2 * len(distinct):
        return LeftOut("it looks like free text")
    return _ID if len(distinct) >= _NEARLY_ALL * len(rows) else "category"


def _kind_of_ids(distinct: int, count: int) -> Kind | LeftOut:
    """For a column named like an id, which may tell records apart or be a code like `ward_id`."""
    if distinct <= min(MANY_VALUES, count / 2):
        return "category"
    # A site offers codes that many rows share, as a smaller sample would show fewer of them.
    return _ID if distinct > count / MANY_UNITS else _CODES

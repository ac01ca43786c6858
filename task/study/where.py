"""A study's cohort: conditions on single rows. They are data, and never code."""

import math
import re
from collections.abc import Collection, Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from hushfed.task.given import shown
from hushfed.task.tables import Kind, category_key, fold
from hushfed.task.tables.values import Listed, check_distinct, finite_number
from hushfed.task.validation import Document, suggestion

if TYPE_CHECKING:
    from hushfed.task.study.keys import Column, Study

MAX_CONDITIONS, MAX_VALUES = 100, 10_000
TRUTH = {"false": "0", "true": "1"}
_DAY = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")
_OTHER_DAY = re.compile(
    r"[0-9]{1,2}([-/.])[0-9]{1,2}\1[0-9]{4}|[0-9]{4}([-/.])[0-9]{1,2}\2[0-9]{1,2}"
)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_COMPARISON = re.compile(r"\s*(>|<|==|!=|≥|≤)")
_OF_NUMBERS = {"at_least": "at least", "above": "above", "at_most": "at most", "below": "below"}
_OF_DATES = {
    "at_least": "on or after",
    "above": "after",
    "at_most": "on or before",
    "below": "before",
}
_SHOWN = 20


def _end(given: Any) -> float | date:
    if isinstance(given, str) and _DAY.fullmatch(given):  # as JSON holds it
        if _day(given) is None:
            raise ValueError(f"there is no such day as {given}")
        return date.fromisoformat(given)
    if isinstance(given, str) and _NUMBER.fullmatch(given):
        raise ValueError(f"write {shown(given)} without quotes")
    if isinstance(given, datetime):
        if given == given:  # which pandas' NaT is not
            raise ValueError(f"a limit is a whole day, such as {given:%Y-%m-%d}, with no time")
    elif isinstance(given, date):
        return given
    if (number := finite_number(given)) is not None:
        return float(number)
    raise ValueError(f"must be a number, or a day such as 2024-01-31, not {shown(given)}")


def _as_list(given: Any) -> Any:
    """An array or a series is a list too."""
    single = isinstance(given, str | bytes | Mapping) or not getattr(given, "ndim", 1)
    return given if isinstance(given, Collection) and not single else [given]


def _usable(values: tuple[str, ...]) -> tuple[str, ...]:
    if not values:
        raise ValueError("the list is empty; list some values, or remove the condition")
    for value in values:
        if category_key(value) is None:
            raise ValueError(f"{shown(value)} is read as a missing value, which always fails")
    check_distinct(values)
    return values


End = Annotated[float | date, BeforeValidator(_end)]
Values = Annotated[
    tuple[Listed, ...],
    Field(max_length=MAX_VALUES),
    BeforeValidator(_as_list),
    AfterValidator(_usable),
]


class Condition(Document):
    """What a row's cell must be. A missing value fails. A date stands for its whole day."""

    one_of: Values | None = None
    none_of: Values | None = None
    at_least: End | None = None
    above: End | None = None
    at_most: End | None = None
    below: End | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, str) and _COMPARISON.match(given):
            raise ValueError(
                f"{shown(given)} is not worked out. Write a limit as {{ at_least = 50 }}, with "
                "at_least, above, at_most or below; or put a category of that name in a list"
            )
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields and not suggestion(shown(key), cls.model_fields):
                keys = ", ".join(cls.model_fields)
                raise ValueError(f"unknown key {shown(key)}; a condition has {keys}")
        return given if isinstance(given, dict | Condition) else {"one_of": given}

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        ends = self.ends
        if not (ends or self.listed):
            raise ValueError(f"the condition is empty; give {', '.join(Condition.model_fields)}")
        if self.one_of and (ends or self.none_of):
            raise ValueError("one_of already says which values count, so give nothing beside it")
        for one, other in (("at_least", "above"), ("at_most", "below")):
            if one in ends and other in ends:
                raise ValueError(f"give {one} or {other}, not both")
        if len({type(end) for end in ends.values()}) > 1:
            raise ValueError("one limit is a date and the other a number")
        low, high = self.span
        if low > high:
            raise ValueError(f"no value is {self.words()}")
        if ends:
            kind = self.kind(None)
            if None in (left_out := self.listed_as(kind)):
                raise ValueError(f"beside these limits, none_of can list only {kind}s")
            if low == high and low in left_out:
                raise ValueError(f"no value is {self.words()}")
        return self

    @property
    def listed(self) -> tuple[str, ...]:
        return self.one_of or self.none_of or ()

    @property
    def ends(self) -> dict[str, float | date]:
        return {key: end for key in _OF_NUMBERS if (end := getattr(self, key)) is not None}

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest value that pass. Days count from the start of 2000."""
        ends = {"at_least": -math.inf, "at_most": math.inf}
        inward = {"above": ("at_least", 1), "below": ("at_most", -1)}
        for key, end in self.ends.items():
            closed, step = inward.get(key, (key, 0))
            if isinstance(end, date):
                ends[closed] = _days(end) + step
            else:
                ends[closed] = math.nextafter(end, step * math.inf) if step else end
        return ends["at_least"], ends["at_most"]

    def kind(self, declared: "Column | None") -> Kind:
        """How the cells are compared. It follows from the study alone, and never from them."""
        if ends := list(self.ends.values()):
            return "date" if isinstance(ends[0], date) else "number"
        kind = declared.kind if declared else "date"
        return kind if kind != "category" and None not in self.listed_as(kind) else "category"

    def listed_as(self, kind: Kind) -> list[float | None]:
        """Each listed value as a day or else a number, with `None` for one that is not."""
        return [(_day if kind == "date" else _number)(value) for value in self.listed]

    def words(self, most: int | None = None) -> str:
        """What completes "the column is ...", naming at `most` so many values."""
        parts = [
            f"{_OF_DATES[key]} {end}"
            if isinstance(end, date)
            else f"{_OF_NUMBERS[key]} {repr(end).removesuffix('.0')}"
            for key, end in self.ends.items()
        ]
        if values := list(self.listed[:most]):
            if rest := len(self.listed) - len(values):
                values.append(f"{rest:,} more")
            listed = " or ".join(filter(None, [", ".join(values[:-1]), values[-1]]))
            parts.append(listed if self.one_of else f"not {listed}")
        return " and ".join(parts)


def _days(day: date) -> float:
    return float((day - date(2000, 1, 1)).days)


def _day(text: str) -> float | None:
    try:
        return _days(date.fromisoformat(text)) if _DAY.fullmatch(text) else None
    except ValueError:
        return None


def _number(text: str) -> float | None:
    key = category_key(text) or ""
    return float(key) if _NUMBER.fullmatch(key := TRUTH.get(key, key)) else None


def _check_days(name: str, condition: Condition, declared: "Column | None") -> None:
    """A day in another spelling would be compared as text, and so match at some sites only."""
    if declared and declared.kind == "category":
        return
    for value in condition.listed:
        of_dates = (declared and declared.kind == "date") or _OTHER_DAY.fullmatch(value.strip())
        if of_dates and _day(value) is None:
            raise ValueError(
                f"{shown(value)} is not a day as `where` writes them, such as 2024-01-31. If "
                f"{shown(name)} holds text, declare it as a category"
            )


def _fits_study(where: dict[str, Condition], info: ValidationInfo) -> dict[str, Condition]:
    """`info` holds the study's keys that come before `where`."""
    if where and (info.data.get("input_shape") or info.data.get("inputs")):
        raise ValueError("arrays have no columns to set conditions on")
    columns: Mapping[str, Column] = {fold(n): c for n, c in info.data.get("columns", {}).items()}
    seen = set()
    for name, condition in where.items():
        if not (key := fold(name)) or key in seen:
            raise ValueError(f"{shown(name)} is {'named twice' if key else 'not a name'}")
        seen.add(key)
        if key == fold(info.data.get("unit") or ""):
            raise ValueError(f"{shown(name)} is the unit, which only ties rows together")
        _check_days(name, condition, column := columns.get(key))
        if not column:
            continue
        if column.kind == "date" and condition.kind(column) == "number":
            raise ValueError(f"{shown(name)} holds dates, so its limits are days, as 2024-01-31")
        coded = set(map(category_key, column.missing or ()))
        for value in condition.one_of or ():
            if category_key(value) in coded:
                raise ValueError(
                    f"{shown(value)} stands for missing in {name!r}, so it always fails"
                )
    return where


Where = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=1000)], Condition],
    Field(max_length=MAX_CONDITIONS),
    AfterValidator(_fits_study),
]


def condition_text(name: str, condition: Condition) -> str:
    """One condition for a message, with a long list cut short."""
    return f"{name} is {condition.words(_SHOWN)}"


def where_text(study: "Study") -> str:
    """The whole cohort in plain words, or "" if the study has no `where`.

    Example:
        >>> from hushfed import Study
        >>> where_text(Study(where={"age": {"at_least": 50, "below": 90}, "ward": ["A", "B"]}))
        'age is at least 50 and below 90; ward is A or B'
    """
    return "; ".join(f"{name} is {condition.words()}" for name, condition in study.where.items())

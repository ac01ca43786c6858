"""What a study asks to have described, and for which groups."""

import math
from dataclasses import dataclass

from hushfed.task.data.cells import label_column
from hushfed.task.encoding.survey import LABEL
from hushfed.task.errors import InputError
from hushfed.task.study import Column, Study
from hushfed.task.tables import fold


@dataclass(frozen=True)
class Subject:
    """A column, at `position` in `Records.numbers` or `Records.codes`; or the label, at `LABEL`.

    `span` is the least and the greatest value that the study's `where` admits.
    """

    name: str
    column: Column
    position: int
    span: tuple[float, float]

    @property
    def limits(self) -> tuple[float, float]:
        """What both `where` and any declared range allow."""
        low, high = self.column.range or self.span
        return max(low, self.span[0]), min(high, self.span[1])

    @property
    def levels(self) -> tuple[str, ...]:
        return self.column.categories or ()


class Subjects:
    """A study's columns and its label. Making one raises `InputError` if they do not fit the job.

    Attributes:
        every: All of them, in the study's order.
        numbers: The numbers and dates, by position.
        by: The category whose levels are the groups.
        categories: The other categories.
        time: The follow-up time.
    """

    def __init__(self, study: Study) -> None:
        places = {n: i for kind in (study.numbers, study.categories) for i, n in enumerate(kind)}
        named = {n: _subject(study, n, column, places[n]) for n, column in study.columns.items()}
        if study.takes_arrays:
            raise InputError("the job describe needs a table, not arrays")
        if study.label:
            if not (study.classes or study.regression):
                raise InputError(
                    f'list the classes of {study.label!r} in the study, or set task = "regression"'
                )
            named[study.label] = _subject(study, study.label, label_column(study), LABEL)
        if study.time and len(study.classes or ()) != 2:
            raise InputError(
                "time needs a label with two classes, of which the second is the event"
            )
        by = named.get(study.column_named(study.by) or study.label or "")
        if study.by and not (by and by.levels):
            raise InputError(f"{study.by!r} cannot give the groups, as it has no classes")
        self.every = list(named.values())
        self.numbers = {s.position: s for s in self.every if not s.levels}
        self.by = by if by and by.levels else None
        self.categories = [s for s in self.every if s.levels and s is not self.by]
        self.time = named.get(study.column_named(study.time) or "")
        self.groups = self.by.levels if self.by else ()


def _subject(study: Study, name: str, column: Column, position: int) -> Subject:
    low, high = -math.inf, math.inf
    for own, condition in study.where.items():
        if fold(own) == fold(name) and condition.kind(column) == column.kind:
            low, high = condition.span
    if column.kind == "date" and high < math.inf:
        high = math.nextafter(high + 1, -math.inf)  # the end of that day
    return Subject(name, column, position, (low, high))

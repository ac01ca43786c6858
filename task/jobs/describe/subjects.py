"""What a study asks to have described, and for which groups."""

from dataclasses import dataclass

from hushfed.task.data.cells import label_column
from hushfed.task.encoding.survey import LABEL
from hushfed.task.errors import InputError
from hushfed.task.study import Column, Study


@dataclass(frozen=True)
class Subject:
    """A column, at `position` in `Records.numbers` or `Records.codes`; or the label, at `LABEL`."""

    name: str
    column: Column
    position: int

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
        named = {n: Subject(n, column, places[n]) for n, column in study.columns.items()}
        if study.input_shape:
            raise InputError("the job describe needs a table, not arrays")
        if study.label:
            if not (study.classes or study.regression):
                raise InputError(
                    f'list the classes of {study.label!r} in the study, or set task = "regression"'
                )
            named[study.label] = Subject(study.label, label_column(study), LABEL)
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

"""Opening a table at the place where it is kept."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hushfed.task.data.arrays import is_pair
from hushfed.task.data.cohort import cohort_of, compared_as
from hushfed.task.data.records import Records, array_records, labelled, table_records
from hushfed.task.errors import InputError
from hushfed.task.study import Study
from hushfed.task.tables import Table, read_table


def check_takes_table(study: Study) -> None:
    if study.takes_arrays:
        raise InputError("this study takes arrays, not a table")


def study_table(
    source: Any, study: Study, *, labelled: bool = True, units: bool = False, **spelling: Any
) -> Table:
    """The table, if its header has the study's columns. No cell of an open table can fail this.

    Rows that need no label are for predictions, and need no column of `where` either.
    """
    check_takes_table(study)
    wanted = [*(study.columns_used if labelled else study.columns), study.unit if units else None]
    return read_table(source, expect=[column for column in wanted if column], **spelling)


def open_table(
    source: Any, study: Study, *, labelled: bool = True, units: bool = False, **spelling: Any
) -> Table:
    """`study_table`, refusing too a cell that could be misread. Only for the data's holder."""
    table = study_table(source, study, labelled=labelled, units=units, **spelling)
    table.check_encoding()
    table.check_first_row()
    for title, column in study.numbers.items():
        table.check(title, column.kind)
    if labelled and study.label and study.regression:
        table.check(study.label, "number")
    for title in study.where if labelled else ():
        table.check(title, compared_as(study, title).kind)
    return table


def source_reader(source: Any, *, at_site: bool = False) -> tuple[int, Callable[[Study], Records]]:
    """The size of a table or of `(inputs, targets)`, and its records for any study."""
    if is_pair(source):
        inputs, targets = np.asarray(source[0]), source[1]
        if targets is None or np.shape(targets)[:1] != inputs.shape[:1]:
            raise InputError("there must be one target for each input")
        return len(inputs), lambda study: array_records(inputs, targets, study, at_site=at_site)
    table = read_table(source)
    return len(table), lambda study: site_records(table, study)


def site_records(table: Table, study: Study) -> Records:
    """All that a site holds for a study, with the rows that only screening may see."""
    return site_reading(table, study)[0]


def site_reading(table: Table, study: Study) -> tuple[Records, list[str]]:
    """`site_records`, and notes for the site's own log. They must never decide anything."""
    table = study_table(table, study, units=True)
    cohort = cohort_of(table, study)
    records = table_records(table, study, to_screen=True, cohort=cohort)[0]
    notes = cohort.notes(table.name)
    if dropped := int(cohort.rows.sum() - labelled(records, study).sum()):
        notes.append(f"{dropped} rows have no usable label or unit in this study")
    return records, notes

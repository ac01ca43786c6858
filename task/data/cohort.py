"""Which rows meet a study's `where`. Each is judged by its own cells, and no cell can fail this.

A coordinator can write conditions that pick one person. So every condition is worked out for every
row, from the readings that a site keeps, however few rows the others have left.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.cells import column_digests, column_numbers, label_column
from hushfed.task.data.readings import MISSING, key_digests
from hushfed.task.errors import InputError
from hushfed.task.study import Column, Study
from hushfed.task.study.where import TRUTH, Condition, condition_text
from hushfed.task.tables import Table, category_key, fold, read_table

Mask = NDArray[np.bool_]
_SHOWN = 5


@dataclass(frozen=True)
class ConditionResult:
    """How one condition fares in a table. It is exact, and for the data's holder alone."""

    column: str
    text: str
    passes: Mask
    missing: int
    absent: list[str]  # the listed values that no row has


@dataclass(frozen=True)
class Cohort:
    rows: Mask
    outcomes: list[ConditionResult]

    def to_check(self, table: Table) -> Table:
        """Its rows, which declared ranges and categories speak of; or all, if it has none."""
        return table.of_rows(self.rows) if self.rows.any() and not self.rows.all() else table

    def notes(self, table: str) -> list[str]:
        """For the data's holder: the signs that a column is not coded as `where` expects."""
        notes = []
        for outcome in self.outcomes:
            place, missing = f"{outcome.column!r:.60} of {table}", outcome.missing
            if 2 * missing > len(self.rows):
                notes.append(
                    f"In {place}, {missing:,} of {len(self.rows):,} cells are missing or "
                    "unreadable, so `where` leaves their rows out."
                )
            elif outcome.absent:
                values = ", ".join(f"{value!r:.60}" for value in outcome.absent[:_SHOWN])
                notes.append(
                    f"In {place}, no row has {values}{', ...' * (len(outcome.absent) > _SHOWN)}, "
                    "which `where` lists. If it is coded another way there, the cohort is wrong."
                )
        if self.outcomes and not self.rows.any():
            none = [outcome.text for outcome in self.outcomes if not outcome.passes.any()]
            cause = f'"{none[0]:.200}"' if none else "all of the conditions"
            notes.append(f"The cohort is empty in {table}: no row meets {cause}.")
        return notes


def cohort_of(table: Table, study: Study) -> Cohort:
    outcomes = [_judged(table, name, study) for name in study.where]
    rows = np.ones(len(table), bool)
    for outcome in outcomes:
        rows &= outcome.passes
    return Cohort(rows, outcomes)


def compared_as(study: Study, name: str) -> Column:
    """How a column of `where` is read, with the codes for missing that the study declares."""
    declared = study.columns.get(study.column_named(name) or "")
    if fold(name) == fold(study.label or "") and (study.classes or study.regression):
        declared = label_column(study)
    return Column(
        kind=study.where[name].kind(declared), missing=declared.missing if declared else None
    )


def narrowed(completed: Study, typed: Study) -> Study:
    """Of the categories and classes that were read from whole tables, those that `where` admits.

    A level that no row of the cohort can have would be an empty group, or even the reference.
    """
    changes: dict[str, Any] = {"columns": dict(completed.columns)}
    for name in completed.where:
        known = completed.column_named(name) or ""
        column, declared = (
            completed.columns.get(known),
            typed.columns.get(typed.column_named(name) or ""),
        )
        if declared and declared.missing and not column:
            raise InputError(f"{name!r} cannot be ignored: `where` needs its codes for missing")
        if column and column.categories and not (declared and declared.categories):
            kept = _admitted(completed, name, column.categories) or column.categories
            changes["columns"][known] = column.model_copy(update={"categories": kept})
        if fold(name) == fold(completed.label or "") and completed.classes and not typed.classes:
            kept = _admitted(completed, name, completed.classes)
            changes["classes"] = kept if len(kept) > 1 else None
    return completed.replace(**changes) if completed.where else completed


def _admitted(study: Study, name: str, values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(compress(values, _judged(read_table({name: list(values)}), name, study).passes))


def _judged(table: Table, name: str, study: Study) -> ConditionResult:
    condition, column = study.where[name], compared_as(study, name)
    compare = _as_categories if column.kind == "category" else _as_numbers
    filled, passes, found = compare(table, name, column, condition)
    absent = [value for value, occurs in zip(condition.listed, found, strict=True) if not occurs]
    return ConditionResult(
        name, condition_text(name, condition), filled & passes, int((~filled).sum()), absent
    )


def _as_categories(
    table: Table, name: str, column: Column, condition: Condition
) -> tuple[Mask, Mask, Mask]:
    """Which rows have a value, which of them pass, and which listed values occur."""
    digests, places = column_digests(table, name, column)
    keys = [category_key(value) or "" for value in condition.listed]
    # A flag is as often written 1 as true.
    listed = np.stack([key_digests(keys), key_digests(TRUTH.get(key, key) for key in keys)])
    passes = np.isin(digests, listed) == bool(condition.one_of)
    found = np.asarray(np.isin(listed, digests).any(axis=0))
    return (digests != MISSING)[places], passes[places], found


def _as_numbers(
    table: Table, name: str, column: Column, condition: Condition
) -> tuple[Mask, Mask, Mask]:
    values = column_numbers(table, name, column)
    values = np.floor(values) if column.kind == "date" else values
    listed, (low, high) = np.array(condition.listed_as(column.kind), np.float64), condition.span
    passes = (
        (np.isin(values, listed) == bool(condition.one_of)) & (low <= values) & (values <= high)
    )
    return ~np.isnan(values), passes, np.isin(listed, values)

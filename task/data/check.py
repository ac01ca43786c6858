"""How a site's table will be read. These figures are exact: they are for its operator alone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.arrays import loaded
from hushfed.task.data.cells import (
    code_count,
    column_categories,
    column_numbers,
    label_column,
    read_column,
    unrecognised_cells,
)
from hushfed.task.data.cohort import Cohort, cohort_of
from hushfed.task.data.reader import check_people
from hushfed.task.data.records import (
    Records,
    labelled,
    table_features,
    table_records,
)
from hushfed.task.data.sources import open_table, source_reader
from hushfed.task.errors import InputError
from hushfed.task.study import Column, Study
from hushfed.task.tables import MANY_UNITS, Sample, Table, fold
from hushfed.task.tables.mapping import as_mapping

# What codes for missing look like: 99, 9999, 999.9, 998, 888, 777, their negatives, -1 and -9.
_CODE = re.compile(r"-?(9+[789]|8{2,}|7{2,})(\.9+)?|-[1-9]")
_NEIGHBOURS = 0.2  # of a code's own rows: with more values near it, it is just the column's tail
_LEAST_CLASS = 0.01  # of the rows: fewer unusable labels are stray entries, and not a class


class LearnedCategories(Protocol):
    """An `Encoding`, as far as this module needs it."""

    @property
    def known_codes(self) -> Mapping[str, Sequence[int]]: ...


@dataclass(frozen=True)
class ColumnReading:
    name: str
    kind: str
    missing: int
    problem: str = ""


def check_labels(records: Records, study: Study, source: str) -> None:
    if not labelled(records, study).any():
        kind = f"one of {list(study.classes)}" if study.classes else "a number"
        wanted = [f"a label that is {kind}"] * bool(study.classes or study.regression)
        wanted += [f"a value for {study.unit!r}"] * bool(study.unit)
        raise InputError(f"no row of {source} has {', and '.join(wanted) or 'any value'}")


def check_cohort_labels(records: Records, cohort: Cohort, study: Study, source: str) -> None:
    """`check_labels`, but a site may rightly have no one in the cohort."""
    if cohort.rows.any():
        check_labels(records, study, f"the cohort in {source}" if study.where else source)


def unreadable_notes(
    table: Table, study: Study, encoding: LearnedCategories | None = None
) -> list[str]:
    """Notes on cells that will count as missing though they hold something.

    Given a run's `encoding`, that includes the categories for which its model has no input.
    """
    found = {}
    for name, column in study.numbers.items():
        values, unknown = read_column(table, name, column)
        found[name] = _unreadable(table, name, column) if unknown.any() else ""
        read = np.count_nonzero(~np.isnan(values))
        if unknown.sum() > read:
            found[name] = f"most values are unrecognised: {found[name]}"
        elif 2 * (out := _out_of_range(values, column)) > read:
            found[name] = (
                f"most values ({out:,} of {read:,}) are outside the declared range. Check the units"
            )
    known = encoding.known_codes if encoding else {}
    for name, column in study.categories.items():
        codes, unknown = read_column(table, name, column)
        filled = unknown | (codes < code_count(column) - 1)
        if name in known:
            unknown = filled & ~np.isin(codes, known[name])
        # A quarter of listed categories is a miscoding. Learned ones often have a long, rare tail.
        if (4 if column.categories else 2) * unknown.sum() > filled.sum():
            share = "most" if 2 * unknown.sum() > filled.sum() else "many"
            found[name] = (
                f"{share} values are unrecognised ({unknown.sum():,} of {filled.sum():,}), such as "
                f"{_commonest(table, name, unknown)}. Code them as the study's other tables do"
            )
            if not column.categories:
                found[name] += ". If they already are, list them as the column's `categories`"
    return [f"In {name!r} of {table.name}: {text}." for name, text in found.items() if text]


def _out_of_range(values: NDArray[np.float64], column: Column) -> int:
    if not column.range:
        return 0
    return int(((values < column.range[0]) | (values > column.range[1])).sum())


def _unreadable(table: Table, name: str, column: Column) -> str:
    if not len(rows := unrecognised_cells(table, name, column).nonzero()[0]):
        return ""
    texts = table.texts(name)
    example = texts.distinct[texts.codes[rows[0]]].strip()
    row = table.row_number(rows[0])
    return f"{len(rows):,} unreadable and so missing, such as {example!r:.60} in row {row}"


def _commonest(table: Table, name: str, rows: NDArray[np.bool_]) -> str:
    texts = table.texts(name)
    return f"{texts.distinct[np.bincount(texts.codes[rows]).argmax()].strip()!r:.60}"


def missing_code_notes(table: Table, study: Study) -> list[str]:
    """Suggestions of `missing`, for the columns that seem to have a code which it does not list."""
    units, notes = Sample([table], study.unit).units, []
    for name, column in study.numbers.items():
        if column.kind == "number" and (
            codes := likely_missing_codes(column_numbers(table, name, column), units)
        ):
            shown = [f"{code:.15g}" for code in codes]
            listed = [c if _CODE.fullmatch(c) else f'"{c}"' for c in column.missing or ()] + shown
            notes.append(
                f"In {name!r}, many rows hold {' or '.join(shown)}, far from the other values. If "
                f"that stands for missing, give the column missing = [{', '.join(listed)}]."
            )
    return notes


def likely_missing_codes(values: NDArray[np.float64], units: NDArray[np.int64]) -> list[float]:
    """The values that look like codes, lie far from the rest, and are shared by many units.

    `units` numbers each row's unit, as `Sample.units` does.
    """
    filled = ~np.isnan(values) & (units >= 0)
    values, units = values[filled], units[filled]
    distinct, counts = np.unique(values, return_counts=True)
    codes = [v for v in distinct[counts >= MANY_UNITS].tolist() if _CODE.fullmatch(f"{v:.15g}")]
    if not codes or not len(rest := values[~np.isin(values, codes)]):
        return []
    low, high = np.quantile(rest, [0.01, 0.99])

    def is_far(code: float) -> bool:
        if -10 < code < 0 and {code - 1, code + 1} & {value for value in codes if value < 0}:
            return False  # a step on a scale that goes below zero
        if code < 0 <= low and high > -code:  # the only negative value, and not as in -1, 0, 1
            return True
        gap = max(code - high, low - code)
        near = np.count_nonzero(np.abs(rest - code) < gap / 2)
        return bool(gap > max(high - low, 4) / 2 and near < _NEIGHBOURS * (values == code).sum())

    return [c for c in codes if is_far(c) and len(np.unique(units[values == c])) >= MANY_UNITS]


def _check_usable(table: Table, study: Study, features: Records) -> None:
    """Refuse a column in which no value is recognised, and a label that is coded another way."""
    read = [~np.isnan(values) for values in features.numbers.T] + [
        codes < code_count(column) - 1
        for codes, column in zip(features.codes.T, study.categories.values(), strict=True)
    ]
    problems = []
    for (name, column), good in zip((study.numbers | study.categories).items(), read, strict=True):
        if not good.any() and (unknown := unrecognised_cells(table, name, column)).any():
            wanted = f"one of {list(column.categories)}" if column.categories else None
            problems.append(
                f"no value of {name!r} is {wanted or f'a {column.kind}':.200}: it holds values "
                f"such as {_commonest(table, name, unknown)}"
            )
    for (name, column), values in zip(study.numbers.items(), features.numbers.T, strict=True):
        if MANY_UNITS <= _out_of_range(values, column) == np.count_nonzero(~np.isnan(values)):
            problems.append(f"every value of {name!r} is outside its declared range")
    if study.label and (problem := _label_problem(table, study.label, label_column(study))):
        problems.append(problem)
    if problems:
        raise InputError(f"in {table.name}, {'; '.join(problems)}. Recode it, or change the study")


def _label_problem(table: Table, name: str, column: Column) -> str:
    unknown = unrecognised_cells(table, name, column)
    if not 0 < (lost := int(unknown.sum())) < len(table):  # `check_labels` tells of all of them
        return ""
    example = _commonest(table, name, unknown)
    held = f"{lost:,} rows have an unusable label {name!r}, such as {example}"
    if not column.categories:
        read = np.count_nonzero(~np.isnan(table.numbers(name)))
        return f"{held}, which is not a number" if lost > read else ""
    codes = table_features(table, Study(columns={name: column})).codes[:, 0]
    counts = np.bincount(codes, minlength=code_count(column))[:-1]
    enough = max(_LEAST_CLASS * len(table), min(MANY_UNITS, len(table) / 10))
    if len(counts) > 2 and counts.any():  # among many classes, a site may rightly lack one
        enough = max(enough, counts[counts > 0].min())
    # With every class there, the study just leaves another out.
    if counts.all() or lost < enough:
        return ""
    return f"{held}, and none has the class {column.categories[counts.argmin()]!r}"


def reading(data: Any, study: Study, *, check_ids: bool = False, **spelling: Any) -> dict[str, Any]:
    """How a site's data reads under a study: its usable rows, classes and columns.

    It is an `InputError` if a column or the label's coding is wholly unusable.
    `check_ids` refuses an id that repeats. A site that has joined has settled that in its policy.
    """
    if study.takes_arrays:
        if as_mapping(spelling.get("mapping")).columns:
            raise InputError("a mapping is for a table, and this study takes arrays")
        return _array_reading(loaded(data), study, str(data))
    table = open_table(loaded(data), study, units=True, **spelling)
    if check_ids:
        check_people(table, study.unit, study.rows_are_people)
    return _table_reading(table, study)


def _array_reading(pair: Any, study: Study, name: str) -> dict[str, Any]:
    rows, read = source_reader(pair)
    records = read(study)
    check_labels(records, study, name)
    return {
        "rows": rows,
        "usable_rows": len(records),
        "units": len(records),
        "classes": _class_counts(records, study),
        "columns": [],
        "unused_columns": [],
        "cohort": None,
        "notes": [],
    }


def _class_counts(records: Records, study: Study) -> dict[str, int]:
    return {name: int((records.labels == k).sum()) for k, name in enumerate(study.classes or ())}


def _table_reading(whole: Table, study: Study) -> dict[str, Any]:
    cohort = cohort_of(whole, study)
    records, table = table_records(whole, study, cohort=cohort)[0], cohort.to_check(whole)
    features = table_features(table, study)
    _check_usable(table, study, features)
    check_cohort_labels(records, cohort, study, table.name)
    columns = []
    for (name, column), values in zip(study.numbers.items(), features.numbers.T, strict=True):
        problems = [_unreadable(table, name, column)]
        if out := _out_of_range(values, column):
            problems.append(f"{out:,} outside the range, clamped")
        missing = int(np.isnan(values).sum())
        columns.append(ColumnReading(name, column.kind, missing, "; ".join(filter(None, problems))))
    for (name, column), codes in zip(study.categories.items(), features.codes.T, strict=True):
        cells, unknown = column_categories(table, name, column), codes == code_count(column) - 1
        unlisted = cells.codes[unknown & (cells.codes >= 0)]
        problem = ""
        if len(unlisted):
            problem = f"{len(unlisted):,} not listed, such as {cells.spellings[unlisted[0]]!r}"
        columns.append(ColumnReading(name, column.kind, int(unknown.sum()), problem))
    used = {fold(name) for name in (study.unit, *study.columns_used) if name}
    return {
        "rows": len(whole),
        "usable_rows": len(records),
        "units": len(records if records.units is None else np.unique(records.units)),
        "classes": _class_counts(records, study),
        "columns": [vars(column) for column in columns],
        "unused_columns": [name for name in table.columns if fold(name) not in used]
        + [name for spellings in table.repeated.values() for name in spellings],
        "cohort": _cohort_reading(cohort) if study.where else None,
        "notes": cohort.notes(table.name) + missing_code_notes(table, study),
    }


def _cohort_reading(cohort: Cohort) -> dict[str, Any]:
    """Each condition `removes` rows from those that the ones before it left."""
    left, conditions = np.ones(len(cohort.rows), bool), []
    for outcome in cohort.outcomes:
        conditions.append(
            {
                "column": outcome.column,
                "condition": outcome.text,
                "fails": int((~outcome.passes).sum()),
                "missing": outcome.missing,
                "removes": int((left & ~outcome.passes).sum()),
                "left": int((left := left & outcome.passes).sum()),
            }
        )
    return {"rows": int(cohort.rows.sum()), "conditions": conditions}

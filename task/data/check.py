"""How a site's table will be read. These figures are exact: they are for its operator alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hushfed.task.data.arrays import loaded
from hushfed.task.data.records import Records, code_count, table_features, table_records
from hushfed.task.data.repeats import check_rows_are_people
from hushfed.task.data.sources import open_table, source_reader
from hushfed.task.errors import InputError
from hushfed.task.study import Study
from hushfed.task.tables import Kind, Table, fold


@dataclass(frozen=True)
class ColumnReading:
    name: str
    kind: str
    missing: int
    problem: str = ""


def check_labels(records: Records, study: Study, source: str) -> None:
    if not len(records):
        kind = f"one of {list(study.classes)}" if study.classes else "a number"
        wanted = [f"a label that is {kind}"] * bool(study.classes or study.regression)
        wanted += [f"a value for {study.unit!r}"] * bool(study.unit)
        raise InputError(f"no row of {source} has {', and '.join(wanted) or 'any value'}")


def unreadable_notes(table: Table, study: Study) -> list[str]:
    found = {name: _unreadable(table, name, c.kind) for name, c in study.numbers.items()}
    return [f"In {name!r} of {table.name}: {text}." for name, text in found.items() if text]


def _unreadable(table: Table, name: str, kind: Kind) -> str:
    bad = table.unreadable(name, kind)
    if not bad.count:
        return ""
    return f"{bad.count:,} unreadable and so missing, such as {bad.example!r:.60} in row {bad.row}"


def reading(data: Any, study: Study, *, check_ids: bool = False, **spelling: Any) -> dict[str, Any]:
    """How a site's data reads under a study: its usable rows, classes and columns.

    `check_ids` refuses an id that repeats. A site that has joined has settled that in its policy.
    """
    if study.input_shape:
        return _array_reading(loaded(data), study, str(data))
    table = open_table(loaded(data), study, units=True, **spelling)
    if check_ids:
        check_rows_are_people(table, study.unit, study.rows_are_people)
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
    }


def _class_counts(records: Records, study: Study) -> dict[str, int]:
    return {name: int((records.labels == k).sum()) for k, name in enumerate(study.classes or ())}


def _table_reading(table: Table, study: Study) -> dict[str, Any]:
    features, (records, _) = table_features(table, study), table_records(table, study)
    check_labels(records, study, table.name)
    columns = []
    for (name, column), values in zip(study.numbers.items(), features.numbers.T, strict=True):
        problems = [_unreadable(table, name, column.kind)]
        if column.range and (
            out := ((values < column.range[0]) | (values > column.range[1])).sum()
        ):
            problems.append(f"{out:,} outside the range, clamped")
        missing = int(np.isnan(values).sum())
        columns.append(ColumnReading(name, column.kind, missing, "; ".join(filter(None, problems))))
    for (name, column), codes in zip(study.categories.items(), features.codes.T, strict=True):
        cells, unknown = table.categories(name), codes == code_count(column) - 1
        unlisted = cells.codes[unknown & (cells.codes >= 0)]
        problem = ""
        if len(unlisted):
            problem = f"{len(unlisted):,} not listed, such as {cells.spellings[unlisted[0]]!r}"
        columns.append(ColumnReading(name, column.kind, int(unknown.sum()), problem))
    used = {fold(name) for name in (study.label, study.unit, *study.columns) if name}
    return {
        "rows": len(table),
        "usable_rows": len(records),
        "units": len(records if records.units is None else np.unique(records.units)),
        "classes": _class_counts(records, study),
        "columns": [vars(column) for column in columns],
        "unused_columns": [name for name in table.columns if fold(name) not in used],
    }

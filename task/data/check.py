"""How a site's table will be read. These figures are exact: they are for its operator alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hushfed.task.data.records import Records, code_count, table_features, table_records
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


def describe(table: Table, study: Study) -> dict[str, Any]:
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
    counts = (
        np.bincount(records.labels.astype(int), minlength=len(study.classes)).tolist()
        if study.classes
        else []
    )
    return {
        "rows": len(table),
        "usable_rows": len(records),
        "units": len(records if records.units is None else np.unique(records.units)),
        "classes": dict(zip(study.classes or (), counts, strict=True)),
        "columns": [vars(column) for column in columns],
        "unused_columns": [name for name in table.columns if fold(name) not in used],
    }

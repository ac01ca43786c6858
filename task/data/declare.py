"""Completing a study from sample data. Whatever is read here is treated as public."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.records import target_table
from hushfed.task.errors import InputError
from hushfed.task.study.keys import MAX_CLASSES, Study
from hushfed.task.tables import Kind, LeftOut, Table, fold, infer_kind, read_table

_MOST_NUMERIC_CLASSES = 10


def declare_tables(
    study: Study, tables: Sequence[Table], ignore: Sequence[str] = (), *, needs_label: bool = True
) -> tuple[Study, list[str]]:
    """The study with its columns and classes filled in, and notes that say what was done."""
    first = tables[0]
    if study.label is None and needs_label:
        raise InputError(
            f"name the label, the column to predict: one of {', '.join(first.columns)}"
        )
    for table in tables:
        read_table(table, expect=[name for name in (study.label, study.unit) if name])
    declared = {fold(name) for name in study.columns}
    read_table(first, expect=[name for name in ignore if fold(name) not in declared])
    skipped = {fold(name) for name in (study.label, study.unit, *ignore) if name}
    columns: dict[str, Any] = {n: c for n, c in study.columns.items() if fold(n) not in skipped}
    notes, read = [], []
    if not study.columns:
        read.append("column names and kinds")
        # In a fixed order, so that the file's own order changes nothing.
        for name in sorted((n for n in first.columns if fold(n) not in skipped), key=fold):
            kind = _kind([read_table(table, expect=[name]) for table in tables], name)
            if isinstance(kind, LeftOut):
                notes.append(f"Left out {name!r}: {kind.reason}.")
            else:
                columns[name] = kind
    if not columns:
        raise InputError(" ".join([f"{first.name} has no column to learn from.", *notes]))
    if study.label and not (study.classes or study.regression):
        study = _with_label(study, tables, study.label)
        read.append("the label's classes" if study.classes else "the label's kind")
        if study.regression:
            notes.append("The label is read as a number. For classes, set task to classification.")
    if read:
        notes.insert(0, f"Read from the data and treated as public: {', and '.join(read)}.")
    return study.replace(columns=columns), notes


def declare_arrays(
    study: Study, pairs: Sequence[tuple[NDArray[Any], NDArray[Any]]]
) -> tuple[Study, list[str]]:
    if study.columns or study.unit:
        raise InputError("columns and unit are for tables; pass data frames, not arrays")
    if not study.input_shape:
        if pairs[0][0].ndim < 2:
            raise InputError("inputs must have a row for each example: shape (examples, features)")
        study = study.replace(input_shape=pairs[0][0].shape[1:])
    targets = np.concatenate([targets for _, targets in pairs])
    if study.classes or study.regression or (study.raw_targets and targets.size > len(targets)):
        return study, []
    values = np.unique(targets)
    indices = (
        targets.dtype.kind in "iu" and len(values) > 1 and 0 <= values[0] < values[-1] < MAX_CLASSES
    )
    # A custom model's scores are indexed by its targets, even if some class never occurs.
    if indices and (study.raw_targets or values[-1] == len(values) - 1):
        study = study.replace(classes=list(range(values[-1] + 1)))
    else:
        study = _with_label(study, [target_table(targets)], "target")
    return study, ["Read from the data and treated as public: the shape, and the label's classes."]


def _kind(tables: Sequence[Table], name: str) -> Kind | LeftOut:
    """The largest table that has any values in the column decides."""
    by_size = sorted(tables, key=len, reverse=True)
    filled = (t for t in by_size if len(tables) == 1 or t.categories(name).keys)
    return infer_kind(next(filled, by_size[0]), name)


def _with_label(study: Study, tables: Sequence[Table], label: str) -> Study:
    wants_classes = study.task == "classification" or study.class_weights
    numbers = np.concatenate([table.numbers(label) for table in tables])
    numbers = numbers[~np.isnan(numbers)]
    texts = sum(table.unreadable(label, "number").count for table in tables)
    values = np.unique(numbers)
    measured = len(values) > _MOST_NUMERIC_CLASSES or (len(values) > 2 and (values % 1).any())
    if measured and texts < len(numbers) and not wants_classes:
        return study.replace(task="regression")

    classes: dict[str, str] = {}
    for table in tables:
        cells = table.categories(label)
        classes = dict(zip(cells.keys, cells.spellings, strict=True)) | classes
    if len(classes) < 2:
        found = f"only one class, {next(iter(classes.values()))!r}" if classes else "no values"
        raise InputError(f"the label {label!r} has {found}; there is nothing to tell apart")
    if len(classes) > min(MAX_CLASSES, max(20, sum(map(len, tables)) / 2)):
        raise InputError(
            f"the label {label!r} has {len(classes):,} different values, too many to be classes"
        )
    return study.replace(classes=[classes[key] for key in sorted(classes, key=_natural)])


def _natural(key: str) -> tuple[float, str]:
    return (int(key) if key.removeprefix("-").isdecimal() and len(key) < 20 else math.inf), key

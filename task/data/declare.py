"""Completing a study from sample data. What is read becomes public, so many units must share it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.classes import natural_order, rare_class_notes, with_label, with_targets
from hushfed.task.data.inputs import declaration, described, single
from hushfed.task.data.repeats import check_rows_are_people
from hushfed.task.errors import InputError
from hushfed.task.study.keys import Column, Study
from hushfed.task.tables import (
    EMPTY,
    MANY_UNITS,
    Kind,
    LeftOut,
    Sample,
    Table,
    category_key,
    fold,
    infer_kind,
    read_table,
)

_MOST_LEVELS = 50


@dataclass(frozen=True)
class Notes:
    """What was done to complete a study. Only `public` notes may be written into it."""

    public: list[str] = field(default_factory=list)
    local: list[str] = field(default_factory=list)

    @property
    def all(self) -> list[str]:
        """Every note, for the data's holder."""
        return self.public + self.local


@dataclass(frozen=True)
class Needs:
    """What a job needs a study to declare.

    Attributes:
        label: Whether it must have a label.
        columns: Whether it must have a column. If not, an empty `columns` is taken at its word.
        levels: Whether categories must be listed, as the result names each of them.
        unlabelled: Whether its figures are also about the rows whose label is missing.
    """

    label: bool = True
    columns: bool = True
    levels: bool = False
    unlabelled: bool = False


def declare_tables(
    study: Study, tables: Sequence[Table], ignore: Sequence[str] = (), needs: Needs | None = None
) -> tuple[Study, Notes]:
    """The study with its columns and classes filled in, and notes that say what was done."""
    first, needs = tables[0], needs or Needs()
    if study.label is None and needs.label:
        raise InputError(
            f"name the label, the column to predict: one of {', '.join(first.columns)}"
        )
    declared = {fold(name) for name in study.columns}
    read_table(
        first, expect=[name for name in ignore if fold(name) not in {*declared, *first.repeated}]
    )
    for table in tables:
        read_table(table, expect=[name for name in (study.label, study.unit) if name])
        table.check_encoding()
        table.check_first_row()
        check_rows_are_people(table, study.unit, study.rows_are_people)
    skipped = {fold(name) for name in (study.label, study.unit, *ignore) if name}
    columns: dict[str, Any] = {n: c for n, c in study.columns.items() if fold(n) not in skipped}
    sample, notes, read = Sample(tables, study.unit), Notes(), {}
    named = {fold(name) for name in (study.time, study.exposure, study.by) if name}
    as_given = "columns" in study.model_fields_set and not needs.columns
    if not (declared - named or as_given):
        others = [name for name in first.columns if fold(name) not in skipped | named]
        columns = _columns(sample, others, notes) | columns
        notes.local.extend(
            f"Left out {spellings[0]!r}: several columns have that name."
            for key, spellings in first.repeated.items()
            if key not in skipped
        )
        read["columns"] = "column names and kinds"
    if needs.columns and not columns:
        raise InputError(" ".join([f"{first.name} has no column to learn from.", *notes.all]))
    for table in tables:
        read_table(table, expect=[name for name in columns if fold(name) in named])
    for name in filter(None, (study.time, study.exposure)):
        if infer_kind(sample, name) in ("date", "category"):
            raise InputError(
                f"{name!r} must hold a length of time as a number, such as days; not dates or text"
            )
    if levels := _levels(study.replace(columns=columns), sample, notes, needs):
        columns = {n: c for n, c in (columns | levels).items() if c is not None}
        read["categories"] = "the categories that many share"
    if (label := study.label) and not (study.classes or study.regression):
        study = with_label(study, sample, label)
        read["label"] = "the label's classes" if study.classes else "the label's kind"
        notes.local.extend(rare_class_notes(study, sample, label))
        if study.regression:
            notes.public.append(
                "The label is read as a number. For classes, set task to classification."
            )
    if read:
        notes.public.insert(
            0, f"Read from the data and treated as public: {', and '.join(read.values())}."
        )
    return marked_as_read(study.replace(columns=columns), *read), notes


def declare_arrays(
    study: Study, pairs: Sequence[tuple[NDArray[Any], NDArray[Any]]]
) -> tuple[Study, list[str]]:
    """The study with its shape and classes filled in, and notes for the data's holder."""
    if study.columns or study.unit:
        raise InputError("columns and unit are for tables; pass data frames, not arrays")
    first, read = single(pairs[0][0]), []
    if not study.takes_arrays and (inputs := declaration(first)):
        study = marked_as_read(study.replace(inputs=inputs), "columns")
        read = [f"Read from the data and treated as public: the inputs {described(first)}."]
    elif not study.takes_arrays:
        if first.ndim < 2:
            raise InputError("inputs must have a row for each example: shape (examples, features)")
        study = study.replace(input_shape=first.shape[1:])
    targets = np.concatenate([targets for _, targets in pairs])
    if study.classes or study.regression or (study.raw_targets and targets.size > len(targets)):
        return study, read
    study, notes = with_targets(study, targets)
    public = "Read from the data and treated as public: the shape, and the label's classes."
    return marked_as_read(study, "label"), [*read, public, *notes]


def marked_as_read(study: Study, *names: str) -> Study:
    """The study with these added to its `read_from_data`."""
    return study.replace(read_from_data=sorted({*study.read_from_data, *names}))


def _levels(study: Study, sample: Sample, notes: Notes, needs: Needs) -> dict[str, Column | None]:
    """Each column whose categories have yet to be listed: with them, or `None` to drop it."""
    found: dict[str, Column | None] = {}
    by = study.column_named(study.by)
    for name, column in study.categories.items():
        groups = name == by
        if column.categories or not (needs.levels or groups):
            continue
        for table in sample.tables:
            read_table(table, expect=[name])
        coded = set(map(category_key, column.missing or ()))
        shared = {key: text for key, text in sample.shared_names(name).items() if key not in coded}
        if 0 < len(shared) <= _MOST_LEVELS:
            listed = tuple(shared[key] for key in sorted(shared, key=natural_order))
            found[name] = Column(kind="category", categories=listed, missing=column.missing)
            continue
        how = f"over {_MOST_LEVELS}" if shared else "no"
        cause = f"it has {how} categories that {MANY_UNITS} or more units share"
        if groups:
            raise InputError(f"{name!r} cannot give the groups: {cause}")
        notes.public.append(f"Left out {name!r}: {cause}.")
        found[name] = None
    return found


def _columns(sample: Sample, names: Sequence[str], notes: Notes) -> dict[str, Kind]:
    if not sample.many(np.ones(len(sample), bool)):
        raise InputError(
            f"the data has fewer than {MANY_UNITS} units, too few to read columns from, as their "
            "names and kinds become public. Use more data, or declare them in a study."
        )
    columns = {}
    # In a fixed order, so that the file's own order changes nothing.
    for name in sorted(names, key=fold):
        if isinstance(kind := infer_kind(sample, name), LeftOut):
            # A column may be there for one person's sake, so even its name stays out of the study.
            (notes.local if kind == EMPTY else notes.public).append(
                f"Left out {name!r}: {kind.reason}."
            )
        else:
            columns[name] = kind
    return columns

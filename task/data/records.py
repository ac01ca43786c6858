"""A site's data as arrays, read as the study declares and never as the data suggests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.cells import label_column, read_column
from hushfed.task.data.cohort import Cohort, cohort_of
from hushfed.task.data.inputs import NUMBER_KINDS, as_declared, described, single
from hushfed.task.data.readings import read_units
from hushfed.task.errors import InputError
from hushfed.task.study import Study
from hushfed.task.tables import Table, read_table

RowIndices = NDArray[np.intp]


@dataclass(frozen=True)
class Records:
    """One entry per row in every array."""

    numbers: NDArray[np.float64]  # a column for each of `study.numbers`; NaN is missing
    codes: NDArray[np.int16]  # a column for each of `study.categories`; see `code_count`
    labels: NDArray[np.float64]  # a number, or a class's position; NaN is missing
    units: NDArray[np.void] | None = None  # a digest of the unit's id
    inputs: NDArray[Any] | None = None  # arrays that are used as given; see `inputs.py`
    targets: NDArray[Any] | None = None
    unit_rows: NDArray[np.intp] | None = None  # how many rows the row's unit has
    present: NDArray[np.bool_] | None = None  # in a fixed batch, the rows that are not padding
    # For screening: the cells that hold something, but nothing that the study can read. It has a
    # column for each number, then for each category, then for the label.
    unrecognised: NDArray[np.bool_] | None = None
    # From `Statistic.prepared`: the row's place among inputs that are kept, or a model's outputs.
    kept_at: RowIndices | None = None
    outputs: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def made_up(self, rows: int) -> "Records":
        """Zeros, with nothing of these records but their arrays' shapes and types."""
        arrays = vars(self).values()
        zeros: list[Any] = [
            a if a is None else np.zeros((rows, *a.shape[1:]), a.dtype) for a in arrays
        ]
        return Records(*zeros)

    def take(self, rows: RowIndices) -> "Records":
        arrays = vars(self).values()
        taken: list[Any] = [None if array is None else array.take(rows, 0) for array in arrays]
        return Records(*taken)

    def between(self, start: int, stop: int) -> "Records":
        """Those rows, without a copy."""
        cut: list[Any] = [a if a is None else a[start:stop] for a in vars(self).values()]
        return Records(*cut)

    @staticmethod
    def joined(parts: Sequence["Records"]) -> "Records":
        """The parts' rows, end to end."""
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        whole: list[Any] = [None if own[0] is None else np.concatenate(own) for own in fields]
        return Records(*whole)

    def in_slots(self, rows: RowIndices) -> "Records":
        """A fixed batch of these rows, with made-up padding wherever `rows` is negative."""
        batch, present = self.made_up(len(rows)), rows >= 0
        for slots, array in zip(vars(batch).values(), vars(self).values(), strict=True):
            if array is not None:
                slots[present] = array[rows[present]]
        return replace(batch, present=present)

    def padding(self, rows: int) -> "Records":
        """A fixed batch with no record in it."""
        return self.in_slots(np.full(rows, -1))

    def unmarked(self) -> "Records":
        """The same rows, with padding that counts like a record."""
        return replace(self, present=None)

    @property
    def weights(self) -> NDArray[np.float64]:
        """1 for each record, and 0 for padding."""
        return np.ones(len(self)) if self.present is None else self.present.astype(np.float64)


def table_features(table: Table, study: Study) -> Records:
    """Every row of `table`, without its label."""
    return _features(table, study)[0]


def table_records(
    table: Table,
    study: Study,
    *,
    units: bool = True,
    to_screen: bool = False,
    cohort: Cohort | None = None,
) -> tuple[Records, RowIndices]:
    """The cohort's rows that have whatever label and unit the study names; and where they stood.

    With `to_screen`, if the study screens or describes, the rows without a usable label are there
    too and `unrecognised` is filled in. `labelled` tells them apart.
    A caller that has the study's `cohort` gives it, so that no cell is read twice.
    """
    if study.classes and not study.label:  # no row would have a class to be counted in
        raise InputError("the study has `classes` but no label; name the label, or remove them")
    to_screen = to_screen and (study.screening != "off" or study.covers_unlabelled)
    features, unrecognised = _features(table, study)
    labels = features.labels
    if study.label:
        labels, unrecognised[:, -1] = _labels(table, study.label, study)
    has_label = ~np.isnan(labels) if study.label else np.ones(len(table), bool)
    usable, digests = (has_label | to_screen) & (cohort or cohort_of(table, study)).rows, None
    if study.unit and units:
        unit_numbers, digests = read_units(table, study.unit)
        usable &= unit_numbers >= 0
    records, rows = Records(features.numbers, features.codes, labels, digests), usable.nonzero()[0]
    if to_screen:
        records = replace(records, unrecognised=unrecognised)
    records = records if usable.all() else records.take(rows)
    if digests is not None:
        unit_of_row = unit_numbers[rows]
        covered = has_label[rows] | study.covers_unlabelled
        counts = np.bincount(unit_of_row[covered], minlength=len(table))
        records = replace(records, unit_rows=counts[unit_of_row])
    return records, rows


def labelled(records: Records, study: Study) -> NDArray[np.bool_]:
    """Which rows every stage may see. The others are only screened or described."""
    if records.unrecognised is None or not study.label:
        return np.ones(len(records), bool)
    return np.asarray(~np.isnan(records.labels))


def rows_covered(records: Records, study: Study) -> int:
    """How many rows the study's figures are about."""
    return len(records) if study.covers_unlabelled else int(labelled(records, study).sum())


def array_records(inputs: Any, targets: Any, study: Study, *, at_site: bool = False) -> Records:
    """Examples that are already model inputs. With `targets=None`, all of them, unlabelled.

    An example that a declared type cannot hold is an error, but `at_site` it is only left out.
    """
    inputs, fits = _array_inputs(np.asarray(inputs), study, at_site)
    size = len(inputs)
    numbers, codes = np.empty((size, 0)), np.empty((size, 0), np.int16)
    labels = np.full(size, np.nan)
    if targets is None:
        return Records(numbers, codes, labels, inputs=inputs)
    targets = np.asarray(targets)
    if targets.shape[:1] != (size,):
        raise InputError(f"there are {size} inputs, but the targets have shape {targets.shape}")
    if study.raw_targets:
        check_raw_targets(targets)
    labelled = bool(study.classes or study.regression)
    if labelled and math.prod(targets.shape[1:]) != 1:
        raise InputError(f"expected one target for each example, not shape {targets.shape}")
    if labelled and size:
        labels = _labels(target_table(targets), "target", study)[0]
    records = Records(numbers, codes, labels, None, inputs, targets if study.raw_targets else None)
    usable = fits & ~np.isnan(labels) if labelled else fits
    return records if usable.all() else records.take(usable.nonzero()[0])


def _array_inputs(
    inputs: NDArray[Any], study: Study, at_site: bool
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The inputs as the study declares them, and the rows that its types can hold."""
    if not study.takes_arrays:
        raise InputError("this study takes a table, not arrays")
    if study.inputs:
        return as_declared(inputs, study, at_site)
    inputs = single(inputs)
    if inputs.dtype.names:
        raise InputError(
            f"the study has one input, and the data has several ({described(inputs)}): declare "
            "them as `inputs`, in place of `input_shape`"
        )
    if inputs.dtype.kind not in NUMBER_KINDS or inputs.shape[1:] != study.input_shape:
        raise InputError(
            f"inputs must be numbers of shape (examples, {', '.join(map(str, study.input_shape))})"
            f", not {inputs.dtype} of shape {inputs.shape}"
        )
    return inputs, np.ones(len(inputs), bool)


def check_raw_targets(targets: NDArray[Any]) -> None:
    if targets.dtype.hasobject:
        raise InputError("a custom model's targets must be numbers or strings, not Python objects")


def target_table(targets: NDArray[Any]) -> Table:
    if targets.size != len(targets):
        raise InputError(f"expected one target for each example, not shape {targets.shape}")
    return read_table({"target": targets.reshape(-1)}, name="targets")


def _features(table: Table, study: Study) -> tuple[Records, NDArray[np.bool_]]:
    """`table_features`, and `Records.unrecognised` with nothing yet in the label's column."""
    numbers = np.empty((len(table), len(study.numbers)))
    codes = np.empty((len(table), len(study.categories)), np.int16)
    unrecognised = np.zeros((len(table), len(study.columns) + 1), bool)
    columns = zip((study.numbers | study.categories).items(), [*numbers.T, *codes.T], strict=True)
    for position, ((name, column), values) in enumerate(columns):
        values[:], unrecognised[:, position] = read_column(table, name, column)
    return Records(numbers, codes, np.full(len(table), np.nan)), unrecognised


def _labels(table: Table, name: str, study: Study) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    labels, unrecognised = read_column(table, name, label_column(study))
    if study.classes:
        labels = np.where(labels < len(study.classes), labels, np.nan)
    return labels, unrecognised

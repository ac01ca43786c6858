"""A site's data as arrays, read as the study declares and never as the data suggests."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.errors import InputError
from hushfed.task.study import Column, Study
from hushfed.task.tables import Categories, Table, category_key, read_table

BUCKETS = 512  # among a few dozen categories few collide, and each bucket brings its own noise
RowIndices = NDArray[np.intp]


@dataclass(frozen=True)
class Records:
    """One entry per row in every array."""

    numbers: NDArray[np.float64]  # a column for each of `study.numbers`; NaN is missing
    codes: NDArray[np.int16]  # a column for each of `study.categories`; see `code_count`
    labels: NDArray[np.float64]  # a number, or a class's position; NaN is missing
    units: NDArray[np.void] | None = None  # a digest of the unit's id
    inputs: NDArray[Any] | None = None  # arrays that are used as given
    targets: NDArray[Any] | None = None
    unit_rows: NDArray[np.intp] | None = None  # how many rows the row's unit has
    present: NDArray[np.bool_] | None = None  # in a fixed batch, the rows that are not padding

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


def code_count(column: Column) -> int:
    """Declared categories in order, or hash buckets; then one code for missing or unlisted."""
    return (len(column.categories) if column.categories else BUCKETS) + 1


def table_features(table: Table, study: Study) -> Records:
    """Every row of `table`, without its label."""
    numbers = np.empty((len(table), len(study.numbers)))
    for position, (name, column) in enumerate(study.numbers.items()):
        numbers[:, position] = table.numbers(name, "date" if column.kind == "date" else "number")
    codes = np.empty((len(table), len(study.categories)), np.int16)
    for position, (name, column) in enumerate(study.categories.items()):
        codes[:, position] = _codes(table.categories(name), column.categories)
    return Records(numbers, codes, np.full(len(table), np.nan))


def table_records(table: Table, study: Study, *, units: bool = True) -> tuple[Records, RowIndices]:
    """The rows that have whatever label and unit the study names; and where they stood."""
    features = table_features(table, study)
    labels = _labels(table, study.label, study) if study.label else features.labels
    usable, digests = ~np.isnan(labels) if study.label else np.ones(len(table), bool), None
    if study.unit and units:
        ids = table.identifiers(study.unit)
        usable &= ids.codes >= 0
        # The last entry serves the rows without an id, which are dropped.
        digests = np.frombuffer(b"".join(map(_digest, [*ids.keys, ""])), "V16")[ids.codes]
    records, rows = Records(features.numbers, features.codes, labels, digests), usable.nonzero()[0]
    records = records if usable.all() else records.take(rows)
    if digests is not None:
        unit_of_row = ids.codes[rows]
        records = replace(records, unit_rows=np.bincount(unit_of_row)[unit_of_row])
    return records, rows


def array_records(inputs: Any, targets: Any, study: Study) -> Records:
    """Examples that are already model inputs. With `targets=None`, all of them, unlabelled."""
    inputs = np.asarray(inputs)
    if not study.input_shape:
        raise InputError("this study takes a table, not arrays")
    if inputs.dtype.kind not in "biuf" or inputs.shape[1:] != study.input_shape:
        raise InputError(
            f"inputs must be numbers of shape (examples, {', '.join(map(str, study.input_shape))})"
            f", not {inputs.dtype} of shape {inputs.shape}"
        )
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
        labels = _labels(target_table(targets), "target", study)
    records = Records(numbers, codes, labels, None, inputs, targets if study.raw_targets else None)
    usable = ~np.isnan(labels)
    return records.take(usable.nonzero()[0]) if labelled and not usable.all() else records


def check_raw_targets(targets: NDArray[Any]) -> None:
    if targets.dtype.hasobject:
        raise InputError("a custom model's targets must be numbers or strings, not Python objects")


def target_table(targets: NDArray[Any]) -> Table:
    if targets.size != len(targets):
        raise InputError(f"expected one target for each example, not shape {targets.shape}")
    return read_table({"target": targets.reshape(-1)}, name="targets")


def _labels(table: Table, name: str, study: Study) -> NDArray[np.float64]:
    if not study.classes:
        return table.numbers(name)
    positions = _codes(table.categories(name), study.classes)
    return np.where(positions < len(study.classes), positions, np.nan)


def _codes(cells: Categories, declared: Sequence[str] | None) -> NDArray[np.int16]:
    if declared:
        position = {category_key(value): index for index, value in enumerate(declared)}
        codes = [position.get(key, len(declared)) for key in [*cells.keys, None]]
    else:
        codes = [int.from_bytes(_digest(key)[:4]) % BUCKETS for key in cells.keys] + [BUCKETS]
    return np.array(codes, np.int16)[cells.codes]


def _digest(key: str) -> bytes:
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=16).digest()

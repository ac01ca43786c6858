"""A statistic, and the one wrapper through which a site computes any of them.

No record's content or presence can make a sum fail or stop being finite: such a record adds zero.
"""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.data.records import Records, RowIndices
from hushfed.task.model import Vector
from hushfed.task.threads import even_blocks, in_threads

Computed = TypeVar("Computed")
Control = Callable[[Exception], object]

_PADDING = -1
# Small enough to stay in the cache, and large enough that starting a sum costs little.
_BLOCK_CELLS, _BLOCK_ROWS = 2**18, (1000, 8500)
_ROUNDING = float(np.finfo(np.float64).eps)


class Statistic(ABC):
    """A sum of `size` values, to which one row adds a vector no longer than `bound`.

    The site computes the sum and the noise is scaled by the same object's bound, so the two cannot
    drift apart. `dtype` is the type in which an exact sum is sent. With `starts_with_count`,
    every row that adds anything adds 1 to the first value: the coordinator can then tell a sum that
    is impossible, and from a count of all units, any later one.
    """

    size: int
    bound: float
    dtype: np.dtype[Any] = np.dtype(np.float64)
    starts_with_count: bool = False

    @abstractmethod
    def total(self, sample: Records) -> Vector:
        """The sum of the rows' vectors. No row's vector may depend on another row."""

    def batch_rows(self, like: Records) -> int:
        """The most rows to compute at once for a coordinator that is not trusted.

        With 1, the site enforces the bound itself. More is faster, and is a promise that `total`
        adds zero for a row that is not `sample.present`, sums in float64, and does the same work
        whatever the rows hold. `like` gives the records' shapes.
        """
        return 1

    def prepared(self, records: Records) -> Records:
        """The same rows, with work done ahead that later attempts would repeat.

        It is only for a coordinator that is trusted, and must not change a sum.
        """
        return records


@dataclass(frozen=True)
class Batches:
    """`count` batches of `rows` slots each. Both numbers are public."""

    count: int
    rows: int

    @classmethod
    def holding(cls, slots: int, most_rows: int) -> "Batches":
        """With one slot to spare, so that there is always some padding."""
        count = math.ceil((slots + 1) / most_rows)
        return cls(count, math.ceil((slots + 1) / count))


class _PaddingFails(Exception):
    """It takes with it every batch that is not full, so none may count."""


def plain_total(
    statistic: Statistic,
    records: Records,
    sample: RowIndices,
    control: Control,
    *,
    threads: bool = False,
) -> Vector:
    """The sum in whatever way is fastest, for a coordinator that is trusted."""

    def some(places: range) -> Vector:
        return _finite(statistic, records.take(sample[places.start : places.stop]))

    columns = 1 + records.numbers.shape[1] + records.codes.shape[1]
    fewest, most = _BLOCK_ROWS
    rows = min(max(_BLOCK_CELLS // columns, fewest), most) if threads else sys.maxsize
    blocks = even_blocks(len(sample), rows)
    with np.errstate(all="ignore"):
        if len(blocks) > 1:
            # `surviving` will find the cause of a failure.
            with suppress(Exception), in_threads(some, blocks) as parts:
                return _added(parts, statistic.size)
        return _added(surviving(some, blocks or [range(0)], control), statistic.size)


def _added(parts: Iterator[Vector], size: int) -> Vector:
    total = next(parts, None)
    for part in parts:
        total = np.add(part, 0 if total is None else total, dtype=np.float64)
    return np.zeros(size) if total is None else total


def batched_total(
    statistic: Statistic,
    records: Records,
    sample: RowIndices,
    batches: Batches,
    random: SecureRandom,
    control: Control,
) -> Vector:
    """The sum for a coordinator that is not trusted: the same work, however many rows there are.

    BLAS rounds a row by its place in the batch and by the batch's shape, and weights that cancel
    can turn that rounding into a whole gradient. So the shape is fixed, and each row gets a secret
    random slot: one more row then fills a slot of padding, and moves no other. A sample too large
    for the batches, whose chance is part of δ, gets more of them.
    """
    size = batches.rows
    slots = np.full(size * max(batches.count, len(sample) // size + 1), _PADDING)
    slots[: len(sample)] = sample
    random.generator.shuffle(slots)

    def some(kept: range) -> Vector:
        """The batch that has these slots, with padding in its others: no row changes place."""
        first = kept.start - kept.start % size
        rows = np.full(size, _PADDING)
        rows[kept.start - first : kept.stop - first] = slots[kept.start : kept.stop]
        if size > 1:
            return _finite(statistic, records.in_slots(rows))
        alone = np.asarray(_finite(statistic, records.in_slots(rows).unmarked()), np.float64)
        length = np.linalg.norm(alone) * (1 + statistic.size * _ROUNDING)
        factor = statistic.bound / max(float(length), statistic.bound)
        return alone * (factor * int(rows[0] != _PADDING))

    def after_failure(error: Exception) -> None:
        control(error)
        try:
            if size > 1:
                _finite(statistic, records.padding(size))
        except Exception:
            raise _PaddingFails from None

    total = np.zeros(statistic.size)
    each = (range(first, first + size) for first in range(0, len(slots), size))
    try:
        with np.errstate(all="ignore"):
            for part in surviving(some, each, after_failure):
                total += part
    except _PaddingFails:
        return np.zeros(statistic.size)
    # Adding n vectors is off by under n² roundings of one (Higham 2002, section 4.2): within each
    # batch, and then across them. The constant allows for terms that cancel within one record.
    total /= 1 + 2.0**-24 + _ROUNDING * (size**2 + batches.count**2 * size)
    return total


def surviving(
    compute: Callable[[range], Computed], batches: Iterable[range], control: Control
) -> Iterator[Computed]:
    """`compute` on each batch of rows. One that raises is halved, until a lone row is left out.

    `control` gets the first error, and the last if there are more. It should try the work on no
    real record. What it raises is no record's fault, and is not hidden.
    """
    pending, failures, last = list(batches)[::-1], 0, None
    while pending:
        rows = pending.pop()
        try:
            yield compute(rows)
            continue
        except Exception as error:
            last = error.with_traceback(None)  # which would keep the batch in memory
        if (failures := failures + 1) == 1:
            control(last)
        half = len(rows) // 2
        pending += [rows[half:], rows[:half]] if half else []
    if last and failures > 1:
        control(last)


def _finite(statistic: Statistic, sample: Records) -> Vector:
    total = statistic.total(sample)
    if total.shape != (statistic.size,) or not np.isfinite(total).all():
        raise FloatingPointError("the sum is not finite, or has the wrong size")
    return total

"""A statistic, and the one way in which a site computes any of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.model import Vector

Computed = TypeVar("Computed")


class Statistic(ABC):
    """A sum of `size` values, to which one row adds a vector no longer than `bound`.

    The site computes the sum and the noise is scaled by the same object's bound, so the two cannot
    drift apart. `dtype` is the type in which an exact sum is sent.
    """

    size: int
    bound: float
    dtype: np.dtype[Any] = np.dtype(np.float64)

    @abstractmethod
    def total(self, sample: Records) -> Vector:
        """The sum of the rows' vectors. No row's vector may depend on another row."""


def safe_total(statistic: Statistic, sample: Records) -> Vector:
    """The statistic's sum, without the records on which it raises or is not finite."""

    def finite_total(rows: range) -> Vector:
        total = statistic.total(sample if len(rows) == len(sample) else sample.take(np.array(rows)))
        if not np.isfinite(total).all():
            raise FloatingPointError
        return total

    with np.errstate(all="ignore"):
        parts = surviving(
            finite_total, [range(len(sample))], lambda: statistic.total(sample.made_up(1))
        )
        total = next(parts, None)
        for part in parts:
            total = np.add(part, 0 if total is None else total, dtype=np.float64)
    return np.zeros(statistic.size) if total is None else total


def surviving(
    compute: Callable[[range], Computed], batches: Iterable[range], control: Callable[[], object]
) -> Iterator[Computed]:
    """`compute` on each batch of rows. One that raises is halved, until a lone row is left out.

    After any such failure, `control` does the same work on no real record. What it raises is no
    record's fault, and is not hidden.
    """
    pending, failed = list(batches)[::-1], False
    while pending:
        rows = pending.pop()
        try:
            yield compute(rows)
        except Exception:
            failed, half = True, len(rows) // 2
            pending += [rows[half:], rows[:half]] if half else []
    if failed:
        control()

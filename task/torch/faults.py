"""Tells the machine's faults, which must reach the caller, from a record's, which must not."""

from collections.abc import Callable, Iterator

import torch

from hushfed.task.data.sums import Computed, surviving


def is_machine_fault(error: Exception) -> bool:
    """No memory, or a lost device. The CPU's allocator has no error class of its own."""
    kinds = MemoryError, torch.OutOfMemoryError, torch.AcceleratorError
    return isinstance(error, kinds) or "DefaultCPUAllocator" in str(error)


def without_failing_records(
    compute: Callable[[slice], Computed],
    batches: list[slice],
    control: Callable[[], object],
    *,
    batched: bool,
) -> Iterator[Computed]:
    """`surviving`, which also raises a fault of the machine that is over before `control` runs.

    `control` does the same work on a made-up record. Under vmap (`batched`), memory follows from
    shapes alone. In a loop a record can ask for too much, so it is left out if it does so twice.
    """
    faults: list[Exception] = []

    def attempt(rows: range) -> Computed:
        some = slice(rows.start, rows.stop)
        try:
            return compute(some)
        except Exception as error:
            if len(rows) > 1 or faults or not is_machine_fault(error):
                raise
            faults.append(error)
            if batched:
                raise
        control()
        faults.clear()
        return compute(some)

    ranges = [range(rows.start, rows.stop) for rows in batches]
    yield from surviving(attempt, ranges, lambda _: control())
    if faults:
        raise faults[0]

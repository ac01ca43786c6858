"""Several blocks of rows at once. NumPy and SciPy let go of Python's lock as they compute."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

Block = TypeVar("Block")
Computed = TypeVar("Computed")

_THREADS = min(os.cpu_count() or 1, 4)  # more would only wait for that lock


def even_blocks(rows: int, most: int) -> list[range]:
    count = -(-rows // most)
    return [range(rows * n // count, rows * (n + 1) // count) for n in range(count)]


def in_threads(compute: Callable[[Block], Computed], blocks: Sequence[Block]) -> Iterator[Computed]:
    """Like `map`, with only a few results held at once. Each keeps the caller's `np.errstate`."""
    if len(blocks) < 2:
        yield from map(compute, blocks)
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        ahead: list[Future[Computed]] = []
        for block in blocks:
            ahead.append(pool.submit(copy_context().run, compute, block))
            if len(ahead) > 2 * _THREADS:
                yield ahead.pop(0).result()
        yield from (future.result() for future in ahead)

"""Work on several blocks at once. NumPy, SciPy and DuckDB let go of the lock that Python holds."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Block = TypeVar("Block")
Computed = TypeVar("Computed")

THREADS = min(os.cpu_count() or 1, 4)  # more would only wait for that lock
_SHARING = threading.Lock()


def even_blocks(rows: int, most: int) -> list[range]:
    count = -(-rows // most)
    return [range(rows * n // count, rows * (n + 1) // count) for n in range(count)]


def in_threads(compute: Callable[[Block], Computed], blocks: Sequence[Block]) -> Iterator[Computed]:
    """Like `map`, with only a few results held at once. Each keeps the caller's `np.errstate`."""
    if len(blocks) < 2:
        yield from map(compute, blocks)
        return
    with _blas_shared_by(min(THREADS, len(blocks))), ThreadPoolExecutor(THREADS) as pool:
        ahead: list[Future[Computed]] = []
        for block in blocks:
            ahead.append(pool.submit(copy_context().run, compute, block))
            if len(ahead) > 2 * THREADS:
                yield ahead.pop(0).result()
        yield from (future.result() for future in ahead)


@contextmanager
def _blas_shared_by(workers: int) -> Iterator[None]:
    """Workers that each take all of BLAS's threads wait on one another, most on a busy machine.

    The limit holds for the whole process, so of calls that overlap only the first sets it.
    """
    if not _SHARING.acquire(blocking=False):
        yield
        return
    try:
        fewest = min((library["num_threads"] or 1 for library in _blas().info()), default=1)
        with _blas().limit(limits=max(fewest // workers, 1)):
            yield
    finally:
        _SHARING.release()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")

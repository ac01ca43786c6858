"""Work on several blocks at once. NumPy, SciPy and DuckDB let go of the lock that Python holds."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache, partial
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Block = TypeVar("Block")
Computed = TypeVar("Computed")

THREADS = min(os.cpu_count() or 1, 4)  # more would only wait for that lock
_SHARING = threading.Lock()


def even_blocks(rows: int, most: int) -> list[range]:
    count = -(-rows // most)
    return [range(rows * n // count, rows * (n + 1) // count) for n in range(count)]


@contextmanager
def in_threads(
    compute: Callable[[Block], Computed], blocks: Sequence[Block]
) -> Iterator[Iterator[Computed]]:
    """Like `map`, with only a few results held at once. Each keeps the caller's `np.errstate`."""

    def results(pool: ThreadPoolExecutor) -> Iterator[Computed]:
        ahead: list[Future[Computed]] = []
        for block in blocks:
            ahead.append(pool.submit(copy_context().run, compute, block))
            if len(ahead) > 2 * THREADS:
                yield ahead.pop(0).result()
        yield from (future.result() for future in ahead)

    if len(blocks) < 2:
        yield map(compute, blocks)
        return
    with _workers(min(THREADS, len(blocks))) as pool:
        yield results(pool)


@contextmanager
def _workers(count: int) -> Iterator[ThreadPoolExecutor]:
    """They share out BLAS's threads. If each took them all, they would wait on one another.

    Some builds of BLAS have a limit for each thread, so each worker sets it too. The others have
    one for the process, so of calls that overlap only the first sets it.
    """
    with ExitStack() as stack:
        limit = None
        if _SHARING.acquire(blocking=False):
            stack.callback(_SHARING.release)
            fewest = min((library["num_threads"] or 1 for library in _blas().info()), default=1)
            limit = partial(_blas().limit, limits=max(fewest // count, 1))
            stack.enter_context(limit())
        yield stack.enter_context(ThreadPoolExecutor(count, initializer=limit))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")

"""Replies on a tick, so that their time tells nothing of the records.

The work on fixed batches is already the same whatever the sample. The tick covers what is left:
fetching the sampled rows, a record that fails, and the time that noise takes to draw.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hushfed.task.data.sums import Batches
from hushfed.task.study import Study

_LEAST_TICK = 0.001
_MARGIN = 1.25  # over the fastest of the trials
_TRIALS, _LONG_TRIAL = 3, 0.05  # one that takes this many seconds is steady enough
_STEP = 2**0.25  # after an overrun, which a busy machine causes
# Generous costs of what a trial leaves out, in seconds.
_SAMPLING_PER_UNIT, _FETCHING_PER_SLOT = 2e-8, 3e-7
_LEAST_READING, _READING_PER_CELL, _READING_PER_CATEGORY = 1.5, 1e-6, 2e-5


def reply_tick(
    batch: Callable[[], object], finish: Callable[[], object], batches: Batches, units: int
) -> float:
    """Seconds for a whole reply, from trials of one `batch` and of the noise and masks."""
    work = batches.count * _fastest(batch) + _fastest(finish)
    work += units * _SAMPLING_PER_UNIT + batches.count * batches.rows * _FETCHING_PER_SLOT
    return _LEAST_TICK + _MARGIN * work


def reading_tick(study: Study, rows: int) -> float:
    """Seconds for reading at most `rows` rows as the study declares."""
    cells = 2 + (math.prod(study.input_shape) / 50 if study.input_shape else len(study.columns))
    categories = sum(len(column.categories or ()) for column in study.columns.values())
    return _LEAST_READING + rows * cells * _READING_PER_CELL + categories * _READING_PER_CATEGORY


@contextmanager
def on_the_tick(tick: float) -> Iterator[None]:
    """The block ends after `tick` seconds or, if it overruns, at the next of some longer ticks."""
    start = time.perf_counter()
    try:
        yield
    finally:
        if tick:
            taken = time.perf_counter() - start
            steps = math.ceil(math.log(max(taken / tick, 1), _STEP))
            time.sleep(max(tick * _STEP**steps - taken, 0))


def _fastest(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _TRIALS and (len(times) < 2 or times[-1] < _LONG_TRIAL):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)

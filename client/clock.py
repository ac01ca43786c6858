"""Replies on a fixed clock, since the time that a sum takes would give away its sample's size."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.study import Study

_TRIAL_ROWS = 512
_MARGIN = 2.0
# Generous costs of what the trial leaves out.
_SAMPLING_PER_ROW, _FETCHING_PER_ROW, _READING_PER_CELL = 1e-8, 2e-7, 1e-6
_LEAST_TICK, _LEAST_READING = 0.002, 1.5


def sum_tick(statistic: Statistic, rate: float, like: Records, max_rows: int) -> float:
    """Seconds in which a site of `max_rows` would finish, from a trial on made-up records."""
    expected = rate * max_rows
    largest = min(expected + 6 * math.sqrt(expected) + 1, max_rows)
    zeros, trials = like.made_up(min(math.ceil(largest), _TRIAL_ROWS)), []
    for _ in range(3):
        start = time.perf_counter()
        statistic.total(zeros)
        trials.append(time.perf_counter() - start)
    work = largest * (min(trials) / len(zeros) + _FETCHING_PER_ROW) + max_rows * _SAMPLING_PER_ROW
    return _LEAST_TICK + _MARGIN * work


def reading_tick(study: Study, max_rows: int) -> float:
    cells = 2 + (math.prod(study.input_shape) / 50 if study.input_shape else len(study.columns))
    return _LEAST_READING + max_rows * cells * _READING_PER_CELL


@contextmanager
def on_the_tick(tick: float) -> Iterator[None]:
    """The block ends after `tick` seconds. If it overruns, after twice that, or four times..."""
    start = time.perf_counter()
    try:
        yield
    finally:
        if tick:
            taken = time.perf_counter() - start
            time.sleep(max(tick * 2 ** math.ceil(math.log2(max(taken / tick, 1))) - taken, 0))

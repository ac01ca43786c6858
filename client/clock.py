"""Replies on a tick, so that their time tells nothing of the records.

The work on fixed batches is already the same whatever the sample. The tick covers what is left:
fetching the sampled rows, branches on missing values, a record that fails, and the time that noise
takes to draw. Work that overruns its tick does show in the time, so repeating it must tell less and
less.
"""

import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hushfed.task.data.cohort import compared_as
from hushfed.task.data.records import Records
from hushfed.task.data.sums import Batches
from hushfed.task.protocol.plan import Plan

_LEAST_TICK = 0.001
_MARGIN = 1.25  # over the fastest of the trials
_TRIALS, _LONG_TRIAL = 3, 0.05  # one that takes this many seconds is steady enough
_TRIAL_SLOTS = 16  # at least, so that the cost of starting a sum is not counted for every slot
# The scale of a reply's random delay has two parts: seconds that grow, and a share of its tick.
_LEAST_DELAY, _DELAY_SHARE = 15e-6, 0.002
# Generous costs of what a trial leaves out, in seconds. A character can normalise to eighteen.
_SAMPLING_PER_UNIT, _BRANCHING_PER_NUMBER = 2e-8, 4e-9
_FETCHING_PER_SLOT, _FETCHING_PER_BYTE = 2e-7, 3e-10
_READING_PER_CELL, _READING_PER_CHARACTER = 1e-6, 1e-5
_LEAST_READING, _STARTING_A_READER = 0.25, 1.25  # with the texts that are left to each study
_READING_PER_TEXT = 1e-5  # each distinct text is parsed apart, and a column of times has no repeats


class Clock:
    """One site's. What it remembers outlasts any plan, since a new plan can be nearly free."""

    def __init__(self) -> None:
        self._replies, self._reading_factor = 0, 1.0

    @contextmanager
    def reply(self, tick: float) -> Iterator[None]:
        """The block ends after `tick` seconds, or when it is done, and then a secret delay.

        The delay grows as the root of the number of replies so far, which is public. What n of
        them can tell of a small difference in the work then grows only as log n, and not as n.
        """
        start = time.perf_counter()
        try:
            yield
        finally:
            if tick:
                self._replies += 1
                scale = _LEAST_DELAY * math.sqrt(self._replies) + _DELAY_SHARE * tick
                delay = secrets.SystemRandom().gammavariate(4, scale)  # smooth at 0, unlike most
                time.sleep(max(start + tick - time.perf_counter(), 0) + delay)

    @contextmanager
    def reading(self, tick: float) -> Iterator[None]:
        """An offer is free, so an overrun doubles this tick and every later one, until it fits.

        There can then be only a few overruns in all (Askarov, Zhang and Myers, CCS 2010).
        """
        start = time.perf_counter()
        try:
            yield
        finally:
            while tick and (left := start + tick * self._reading_factor - time.perf_counter()) < 0:
                self._reading_factor *= 2
            time.sleep(left if tick else 0)


def reply_tick(
    total: Callable[[Batches], object],
    noise: Callable[[], object],
    batches: Batches,
    units: int,
    like: Records,
) -> float:
    """Seconds for a noised sum, from trials of the `total` of some padding and of the `noise`.

    `like` gives the records' shapes.
    """
    few = Batches(min(batches.count, math.ceil(_TRIAL_SLOTS / batches.rows)), batches.rows)
    work = _fastest(lambda: total(few)) * batches.count / few.count + _fastest(noise)
    row = like.made_up(1)
    fetched = sum(
        array.nbytes for array in (row.numbers, row.codes, row.inputs) if array is not None
    )
    slot = (
        _FETCHING_PER_SLOT + fetched * _FETCHING_PER_BYTE + row.numbers.size * _BRANCHING_PER_NUMBER
    )
    work += units * _SAMPLING_PER_UNIT + batches.count * batches.rows * slot
    return _LEAST_TICK + _MARGIN * work


def reading_tick(plan: Plan, rows: int, columns: int, held: bool = False) -> float:
    """Seconds for reading a table of at most that size as the plan's study declares.

    It is a power of two, so that no study can set it just short of the work. Dates and an array's
    targets count apart. The site did the other slow readings when it started (`slow_readings`).
    It allows for a cohort of every row, so the size of the real one does not show. A table that
    is `held` in memory needs no process to read it, and no parsing.
    """
    study = plan.study
    cells = 2 + columns + len(study.where) + study.input_size / 50
    read = [*study.numbers.values(), *(compared_as(study, name) for name in study.where)]
    texts = sum(column.kind == "date" for column in read) + study.takes_arrays
    work = rows * (cells * _READING_PER_CELL + texts * _READING_PER_TEXT)
    work += len(plan.text) * _READING_PER_CHARACTER + (0 if held else _STARTING_A_READER)
    return float(2 ** math.ceil(math.log2(_LEAST_READING + work)))


def _fastest(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _TRIALS and (len(times) < 2 or times[-1] < _LONG_TRIAL):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)

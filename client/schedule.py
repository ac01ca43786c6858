"""For a coordinator that is not trusted: each stage's fixed batches, and its reply's tick."""

from functools import partial
from typing import Any

import numpy as np

from hushfed.client.clock import reply_tick
from hushfed.client.data import Asked, SiteData
from hushfed.client.state.size import slots_for
from hushfed.dp.cap import RenyiFilter
from hushfed.dp.mechanisms.noise import add_noise
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.protos.messages import Failure, Refusal
from hushfed.task.data.sums import Batches, Statistic, batched_total
from hushfed.task.jobs.job import Stage

# A run has fewer kinds of query, but a coordinator may send any number. Having a tick measured
# again gains it nothing: a trial holds no record, and a busy machine can only lengthen it.
_KEPT_TRIALS = 64


class Schedule:
    """All of it follows from public values: `units` is a bound, and trials use no record."""

    def __init__(self, data: SiteData, units: int, cap: RenyiFilter) -> None:
        self._data, self._units, self._cap = data, units, cap
        self._known: dict[object, tuple[Batches, float]] = {}

    def of(self, asked: Asked) -> tuple[Batches, float]:
        """The batches and the tick. Each kind of query gets a trial of its own."""
        kind = asked.stage.name, asked.work
        if kind not in self._known:
            if len(self._known) >= _KEPT_TRIALS:
                del self._known[next(iter(self._known))]
            self._known[kind] = self._tried(asked.stage, asked.statistic, asked.thinning)
        return self._known[kind]

    def check_deadline(self) -> None:
        """Refuse a study whose replies would all be late, before anything is spent on it."""
        deadline = self._data.study.round_deadline
        for stage, statistic in self._data.trials():
            if (tick := self._tried(stage, statistic)[1]) > deadline:
                raise Refusal(
                    Failure.DEADLINE,
                    f"a reply in the stage {stage.name} would take {tick:.3g} s, for up to "
                    f"{self._units:,} units, and the study's round_deadline is {deadline:g} s",
                )

    def _tried(
        self, stage: Stage[Any], statistic: Statistic, thinning: float = 1
    ) -> tuple[Batches, float]:
        records, random = self._data.records_for(stage), SecureRandom()
        slots = slots_for(self._units, stage.sampling_rate * thinning, self._cap)
        batches = Batches.holding(slots, statistic.batch_rows(records))
        failures: list[Exception] = []  # the real sum finds out whose fault they are

        def tick_of(tried: Statistic) -> float:
            no_rows = np.arange(0)
            return reply_tick(
                lambda few: batched_total(tried, records, no_rows, few, random, failures.append),
                partial(add_noise, np.zeros(tried.size), 1, random),
                batches,
                self._units,
                records,
            )

        tick = tick_of(statistic)
        # Weights that fail at once must not set a short tick for those that follow.
        if failures and (harmless := self._data.harmless(stage)):
            tick = max(tick, tick_of(harmless))
        return batches, tick

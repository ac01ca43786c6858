"""For a coordinator that is not trusted: each stage's fixed batches, and its reply's tick."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hushfed.client.clock import reply_tick
from hushfed.client.data import SiteData
from hushfed.client.state.size import slots_for
from hushfed.dp.cap import RenyiFilter
from hushfed.protos.messages import Failure, Refusal
from hushfed.task.data.sums import Batches, Statistic
from hushfed.task.jobs.job import Stage

_KEPT_TRIALS = 64  # a run has fewer kinds of query, but a coordinator may send any number


class Schedule:
    """All of it follows from public values: `units` is a bound, and trials use no record."""

    def __init__(self, data: SiteData, units: int, cap: RenyiFilter) -> None:
        self._data, self._units, self._cap = data, units, cap
        self._known: dict[object, tuple[Batches, float]] = {}

    def of(
        self, stage: Stage[Any], statistic: Statistic, finish: Callable[[], object], sizes: object
    ) -> tuple[Batches, float]:
        """The batches and the tick. `finish` noises and masks a made-up sum.

        Whatever could make a reply slower gets a trial of its own: `sizes` are the request's.
        """
        kind = stage.name, type(statistic), statistic.size, sizes
        if kind not in self._known:
            if len(self._known) >= _KEPT_TRIALS:
                del self._known[next(iter(self._known))]
            self._known[kind] = self._tried(stage, statistic, finish)
        return self._known[kind]

    def check_deadline(self) -> None:
        """Refuse a study whose replies would all be late, before anything is spent on it."""
        deadline = self._data.study.round_deadline
        for stage, statistic in self._data.trials():
            if (tick := self._tried(stage, statistic, lambda: None)[1]) > deadline:
                raise Refusal(
                    Failure.DEADLINE,
                    f"a reply in the stage {stage.name} would take {tick:.3g} s, for up to "
                    f"{self._units:,} units, and the study's round_deadline is {deadline:g} s",
                )

    def _tried(
        self, stage: Stage[Any], statistic: Statistic, finish: Callable[[], object]
    ) -> tuple[Batches, float]:
        slots = slots_for(self._units, stage.sampling_rate, self._cap)
        batches = Batches.holding(slots, statistic.batch_rows(self._data.records))

        def batch() -> None:
            with suppress(Exception):  # the real sum finds out whose fault that is
                self._data.total_of_padding(statistic, batches.rows)

        return batches, reply_tick(batch, finish, batches, self._units)

"""One attempt at a release: its messages out, and its replies summed, noised and checked."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import MessageType
from flwr.serverapp import Grid

from hushfed.dp.gate import Charge
from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.protos.messages import Request
from hushfed.server.rounds.plausible import Count, UnitCounts, is_possible, most_units
from hushfed.server.rounds.tally import Expected, Requests, Tally
from hushfed.task.data.sums import Statistic
from hushfed.task.jobs.job import Question, Stage
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.roster import Roster
from hushfed.task.results.record import LATE


@dataclass(frozen=True)
class Inquiry:
    """One question in one stage of a plan."""

    plan: Plan
    stage: Stage[Any]
    question: Question

    @cached_property
    def statistic(self) -> Statistic:
        return self.stage.statistic(self.question.query, self.question.parameters)

    def requests(self, tally: Tally, ttl: float, attempt: int, roster: Roster | None) -> Requests:
        """For the sites that `tally` waits for. Attempt 0 is a dry run."""
        stage, question = self.stage, self.question
        request = Request(
            self.plan.text,
            stage.name,
            question.query.model_dump_json(),
            attempt,
            question.parameters,
            roster.text if roster else "",
            dry=not attempt,
        )
        other = MessageType.EVALUATE if stage.units == "held out" else MessageType.QUERY
        kind = MessageType.TRAIN if stage.has_rounds else other
        return Requests(request.content(), kind, sorted(tally.waiting), tally, ttl)

    def dry_run(self, grid: Grid, nodes: Collection[int], timeout: float) -> dict[int, str]:
        """Have sites answer on no records, which costs nothing. Returns why any could not."""
        tally = Tally(Expected("0", self.statistic.size, self.statistic.bound), nodes)
        tally.count(grid.send_and_receive(self.requests(tally, timeout, 0, None), timeout=timeout))
        return tally.failures | dict.fromkeys(tally.waiting, LATE)


class Attempt:
    """`roster` is given under `distributed` trust, and is the `nodes` as the sites know them.

    `number` is its number in the history.
    """

    def __init__(
        self,
        inquiry: Inquiry,
        charge: Charge,
        number: int,
        nodes: Collection[int],
        roster: Roster | None,
        counts: UnitCounts,
    ) -> None:
        stage, statistic = inquiry.stage, inquiry.statistic
        self.stage, self.clip = stage, inquiry.question.clip or statistic.bound
        self._inquiry, self._charge, self._nodes, self._counts = inquiry, charge, nodes, counts
        self._roster = roster = None if stage.by_site else roster
        self._central = inquiry.plan.study.trust == "central"
        expected = Expected(
            str(charge.attempt),
            statistic.size,
            statistic.bound,
            roster.ring(charge.noise_multiplier, statistic.bound) if roster else None,
            stage.by_site,
            deviation=0 if self._central else charge.noise_multiplier * statistic.bound,
            starts_with_count=statistic.starts_with_count,
            # A verdict on an exact sum would be a release that no one paid for.
            units={} if self._central else counts.at_each_site(stage),
        )
        self.number, self.tally, self.deadline = number, Tally(expected, nodes), math.inf

    def messages(self, ttl: float) -> Requests:
        self.deadline = time.monotonic() + ttl
        return self._inquiry.requests(self.tally, ttl, self._charge.attempt, self._roster)

    def release(self, sites: Sequence[int], random: SecureRandom) -> Noised | None:
        """The tally's noised total, or `None` if it is lost. Fewer sites never mean less noise.

        A release site by site has a row for each of `sites`. A unit is in one row, so one charge
        pays for them all.
        """
        tally, bound, ring = self.tally, self.tally.expected.bound, self.tally.expected.ring
        # Without every site the masks do not cancel, and nothing is ever unmasked.
        if not tally.present or (ring and len(tally.present) < len(self._nodes)):
            return None
        if self.stage.by_site:
            absent = np.full(tally.expected.size, np.nan)
            total, factor = np.array([tally.sums.get(n, absent) for n in sites], np.float64), 1.0
        else:
            total = ring.decode(tally.total) if ring else tally.total.astype(np.float64, copy=False)
            factor = self._roster.noise_factor if self._roster else math.sqrt(len(tally.present))
        if self._central:
            return self._charge.release(total, bound, random)
        return self._charge.received(total, bound, factor)

    def accepts(self, release: Noised) -> bool:
        """Whether honest sites could have given this release. If it counts them, keep the count."""
        stage, tally, query = self.stage, self.tally, self._inquiry.question.query
        if stage.by_site:
            return True  # each row was checked as it came
        if not tally.expected.starts_with_count:
            return self._counts.allow(release, tally.expected.bound, stage, tally.present)
        count, deviation = float(release.total[0]), release.deviation
        if not is_possible(
            release.total, most_units(count, deviation), tally.expected.bound, deviation
        ):
            return False
        if stage.units == "all" and stage.sampling_rate * query.thinning == query.rows_per_unit:
            nodes = frozenset(tally.present)
            self._counts.keep(Count(stage.name, self.number, nodes, count, deviation), tally.counts)
            return True
        return self._counts.allow(release, tally.expected.bound, stage, tally.present)

"""One charged attempt at a release: its messages out, and its replies summed and noised."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from flwr.app import Message, MessageType

from hushfed.dp.gate import Charge
from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.protos.messages import Request
from hushfed.server.rounds.tally import Expected, Requests, Tally
from hushfed.task.data.sums import Statistic
from hushfed.task.jobs.job import Question, Stage
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.roster import Roster


class Attempt:
    """`roster` is given under `distributed` trust, and is the `nodes` as the sites know them."""

    def __init__(
        self,
        plan: Plan,
        stage: Stage[Any],
        question: Question,
        statistic: Statistic,
        charge: Charge,
        nodes: Collection[int],
        roster: Roster | None,
    ) -> None:
        self.stage, self.clip = stage, question.clip or statistic.bound
        self._plan, self._question, self._charge, self._nodes = plan, question, charge, nodes
        self._roster = roster = None if stage.by_site else roster
        ring = roster.ring(charge.noise_multiplier, statistic.bound) if roster else None
        expected = Expected(
            str(charge.attempt), statistic.size, statistic.bound, ring, stage.by_site
        )
        self._tally = Tally(expected, nodes)

    @property
    def present(self) -> set[int]:
        return self._tally.present

    @property
    def failures(self) -> dict[int, str]:
        late = dict.fromkeys(self._tally.waiting, "it did not answer in time")
        return self._tally.failures | late

    def messages(self, ttl: float) -> Requests:
        request = Request(
            self._plan.text,
            self.stage.name,
            self._question.query.model_dump_json(),
            self._charge.attempt,
            self._question.parameters,
            self._roster.text if self._roster else "",
        )
        other = MessageType.EVALUATE if self.stage.units == "held out" else MessageType.QUERY
        kind = MessageType.TRAIN if self.stage.has_rounds else other
        return Requests(request.content(), kind, self._nodes, self._tally, ttl)

    def release(
        self, replies: Iterable[Message], sites: Sequence[int], random: SecureRandom
    ) -> Noised | None:
        """The noised total, or `None` if it is lost. Fewer sites never mean less noise.

        A release site by site has a row for each of `sites`. A unit is in one row, so one charge
        pays for them all.
        """
        tally, bound, ring = self._tally, self._tally.expected.bound, self._tally.expected.ring
        tally.count(replies)
        # Without every site the masks do not cancel, and nothing is ever unmasked.
        if not tally.present or (ring and len(tally.present) < len(self._nodes)):
            return None
        if self.stage.by_site:
            absent = np.full(tally.expected.size, np.nan)
            total, factor = np.array([tally.sums.get(n, absent) for n in sites], np.float64), 1.0
        else:
            total = ring.decode(tally.total) if ring else tally.total.astype(np.float64, copy=False)
            factor = self._roster.noise_factor if self._roster else math.sqrt(len(tally.present))
        if self._plan.study.trust == "central":
            return self._charge.release(total, bound, random)
        return self._charge.received(total, bound, factor)

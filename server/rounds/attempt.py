"""One charged attempt at a release: its messages out, and its replies summed and noised."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from flwr.app import Message, MessageType, RecordDict

from hushfed.dp.gate import Charge
from hushfed.dp.mechanisms.masks import Ring
from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.mechanisms.trust import Trust
from hushfed.protos.messages import Failure, Request, sum_in
from hushfed.task.jobs.train.queries import Statistic
from hushfed.task.model import Vector
from hushfed.task.protocol.plan import Purpose
from hushfed.task.protocol.roster import Roster

log = logging.getLogger("hushfed.coordinator")

# No honest sum is larger than this many bounds, and none this small can overflow the total.
MAX_UNITS = 1e10

_MESSAGE_TYPES = {"training": MessageType.TRAIN, "evaluation": MessageType.EVALUATE}


@dataclass(frozen=True)
class Expected:
    """What a reply to one attempt must be, and the type in which the replies add up."""

    group: str
    size: int
    bound: float
    ring: Ring | None = None

    def zeros(self) -> Vector:
        return np.zeros(self.size, self.ring.dtype if self.ring else np.float64)

    def checked_sum(self, reply: Message) -> Vector:
        if reply.has_error():
            raise ValueError(Failure.of(reply).reason)
        values = sum_in(reply)
        typed = values.dtype == self.ring.dtype if self.ring else values.dtype.kind == "f"
        if len(values) != self.size or not typed:
            raise ValueError("the sum has the wrong size or type")
        limit = MAX_UNITS * self.bound
        if not self.ring and not (values.max() <= limit and values.min() >= -limit):
            raise ValueError("the sum is not finite, or impossibly large")
        return values


class Tally:
    """The total of some sites' replies, and who is in it. A reply counts for its sender alone.

    Sums are only ever added in place, in the total's own type, so unsigned ones would wrap alike
    however the sites were grouped.
    """

    def __init__(self, expected: Expected, nodes: Iterable[int]) -> None:
        self.expected, self.total = expected, expected.zeros()
        self.waiting = set(nodes)
        self.present: set[int] = set()
        self.failures: dict[int, str] = {}

    def count(self, replies: Iterable[Message]) -> None:
        group = self.expected.group
        for reply in replies:
            node = reply.metadata.src_node_id
            if node not in self.waiting or reply.metadata.group_id != group:
                continue
            self.waiting.remove(node)
            try:
                self.total += self.expected.checked_sum(reply)
            except ValueError as error:
                self.failures[node] = str(error)
                log.info("dropped node %s's reply to attempt %s: %s", node, group, error)
            else:
                self.present.add(node)

    def merge(self, part: "Tally") -> None:
        heard = part.present | part.failures.keys()
        if part.expected != self.expected or not heard <= self.waiting:
            raise ValueError("a partial sum is for another attempt, or counts a site twice")
        self.total += part.total
        self.waiting -= heard
        self.present |= part.present
        self.failures |= part.failures


@dataclass(frozen=True)
class Requests:
    """An attempt's messages, one for each site.

    A grid that runs the sites itself may merge partial sums into `tally` in place of replying.
    That is the only way to vouch for several sites at once, and no message can reach it.
    """

    content: RecordDict
    kind: str
    nodes: Collection[int]
    tally: Tally

    def __iter__(self) -> Iterator[Message]:
        group = self.tally.expected.group
        return (Message(self.content, node, self.kind, group_id=group) for node in self.nodes)


class Attempt:
    """`roster` is given under `distributed` trust, and is the `nodes` as the sites know them."""

    def __init__(
        self,
        purpose: Purpose,
        charge: Charge,
        statistic: Statistic,
        nodes: Collection[int],
        trust: Trust,
        roster: Roster | None,
    ) -> None:
        self.purpose, self._charge, self._nodes = purpose, charge, nodes
        self._trust, self._roster = trust, roster
        ring = roster.ring(charge.noise_multiplier, statistic.bound) if roster else None
        self._tally = Tally(
            Expected(str(charge.attempt), statistic.size, statistic.bound, ring), nodes
        )

    @property
    def present(self) -> set[int]:
        return self._tally.present

    @property
    def failures(self) -> dict[int, str]:
        late = dict.fromkeys(self._tally.waiting, "it did not answer in time")
        return self._tally.failures | late

    def messages(self, plan: str, query: str, parameters: Vector | None) -> Requests:
        roster = self._roster.text if self._roster else ""
        content = Request(plan, query, self._charge.attempt, parameters, roster).content()
        kind = _MESSAGE_TYPES.get(self.purpose, MessageType.QUERY)
        return Requests(content, kind, self._nodes, self._tally)

    def release(self, replies: Iterable[Message], random: SecureRandom) -> Noised | None:
        """The noised total, or `None` if it is lost. Fewer sites never mean less noise."""
        tally, bound, ring = self._tally, self._tally.expected.bound, self._tally.expected.ring
        tally.count(replies)
        # Without every site the masks do not cancel, and nothing is ever unmasked.
        if not tally.present or (ring and len(tally.present) < len(self._nodes)):
            return None
        if self._trust == "central":
            return self._charge.release(tally.total, bound, random)
        total = ring.decode(tally.total) if ring else tally.total.astype(np.float64, copy=False)
        shares = self._roster.honest if self._roster else 1
        return self._charge.received(total, bound, math.sqrt(len(tally.present) / shares))

"""Checking the sites' replies to one attempt, and adding them up."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from flwr.app import Message, RecordDict

from hushfed.dp.mechanisms.masks import Ring
from hushfed.protos.messages import Failure, sum_in
from hushfed.server.rounds.plausible import MAX_UNITS, is_possible, most_units
from hushfed.task.model import Vector
from hushfed.task.results.record import IMPOSSIBLE_SUM

log = logging.getLogger("hushfed.coordinator")


@dataclass(frozen=True)
class Expected:
    """What a reply to one attempt must be, and the type in which the replies add up.

    `deviation` is that of the noise in one site's sum, and `units` has the most that can be in it.
    """

    group: str
    size: int
    bound: float
    ring: Ring | None = None
    by_site: bool = False
    deviation: float = 0.0
    starts_with_count: bool = False
    units: Mapping[int, float] = field(default_factory=dict)

    @property
    def is_exact_total(self) -> bool:
        """Whether it makes no difference how the records are shared out among the sites."""
        return not (self.ring or self.by_site or self.deviation)

    def zeros(self) -> Vector:
        return np.zeros(self.size, self.ring.dtype if self.ring else np.float64)

    def checked_sum(self, reply: Message) -> Vector:
        if reply.has_error():
            raise ValueError(Failure.of(reply).reason)
        values = sum_in(reply)
        typed = values.dtype == self.ring.dtype if self.ring else values.dtype.kind == "f"
        if len(values) != self.size or not typed:
            raise ValueError("the sum has the wrong size or type")
        if self.ring:
            return values
        if self.starts_with_count:
            units = most_units(values[0], self.deviation)
        else:
            units = self.units.get(reply.metadata.src_node_id, MAX_UNITS)
        if not is_possible(values, units, self.bound, self.deviation):
            raise ValueError(IMPOSSIBLE_SUM)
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
        self.sums: dict[int, Vector] = {}  # kept only for a release site by site
        self.counts: dict[int, float] = {}  # the most units at each site, if its sum tells

    def count(self, replies: Iterable[Message]) -> None:
        group = self.expected.group
        for reply in replies:
            node = reply.metadata.src_node_id
            if node not in self.waiting or reply.metadata.group_id != group:
                continue
            self.waiting.remove(node)
            try:
                values = self.expected.checked_sum(reply)
            except ValueError as error:
                self.failures[node] = str(error)
                log.info("dropped node %s's reply to attempt %s: %s", node, group, error)
            else:
                self.total += values
                self.present.add(node)
                if self.expected.by_site:
                    self.sums[node] = values
                elif self.expected.starts_with_count and not self.expected.ring:
                    self.counts[node] = most_units(values[0], self.expected.deviation)

    def merge(self, part: "Tally") -> None:
        heard = part.present | part.failures.keys()
        if part.expected != self.expected or not heard <= self.waiting:
            raise ValueError("a partial sum is for another attempt, or counts a site twice")
        self.total += part.total
        self.waiting -= heard
        self.present |= part.present
        self.failures |= part.failures
        self.sums |= part.sums
        self.counts |= part.counts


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
    ttl: float

    def __iter__(self) -> Iterator[Message]:
        group = self.tally.expected.group
        return (
            Message(self.content, node, self.kind, ttl=self.ttl, group_id=group)
            for node in self.nodes
        )

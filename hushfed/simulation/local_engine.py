"""Simulated sites in this process."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from hushfed.client import Site, client_app
from hushfed.client.data import Asked, SiteData
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.server import LocalGrid
from hushfed.server.rounds.tally import Requests, Tally
from hushfed.task.data.records import Records, RowIndices
from hushfed.task.protocol.plan import Plan


def in_process(sites: Sequence[Site], *, pooled: bool) -> AbstractContextManager[Grid]:
    """`pooled` is faster, and takes a second copy of the records."""
    app = client_app(lambda node: sites[int(node.node_config["partition-id"])], local=True)
    pooled = pooled and len(sites) > 1
    return nullcontext(_PoolingGrid(app, sites) if pooled else LocalGrid(app, len(sites)))


class _PoolingGrid(LocalGrid):
    """Exact sums add up to the sum over all sites' records, so one site with them all can answer.

    A round then costs the same however many sites there are. Each site still answers for itself
    where it adds noise, or where sums are released site by site.
    """

    def __init__(self, app: ClientApp, sites: Sequence[Site]) -> None:
        super().__init__(app, len(sites))
        self._pool = pool = _Pool(sites)
        self._pooled = LocalGrid(client_app(lambda _: pool, local=True), 1)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        if not (isinstance(messages, Requests) and self._can_pool(messages)):
            yield from super().send_and_receive(messages)
            return
        part = Tally(messages.tally.expected, self._pooled.get_node_ids())
        part.count(self._pooled.send_and_receive(replace(messages, nodes=list(part.waiting))))
        if part.present:
            part.present, part.counts = set(messages.nodes), {}
        else:
            part.failures = dict.fromkeys(messages.nodes, *part.failures.values())
        messages.tally.merge(part)

    def _can_pool(self, requests: Requests) -> bool:
        everyone = len(requests.nodes) == len(self._pool.sites)
        return everyone and requests.tally.expected.is_exact_total


class _Pool(Site):
    """A site that holds the records of all these sites."""

    def __init__(self, sites: Sequence[Site]) -> None:
        super().__init__(lambda _: self._data.records, None, model=sites[0].model)
        self.sites = sites

    def prepared(self, plan: Plan) -> tuple[SiteData, None]:
        self._plan = plan
        return self._data, None

    @cached_property
    def _data(self) -> SiteData:
        return _PooledData([(site.prepared(self._plan)[0], site.random) for site in self.sites])


class _PooledData(SiteData):
    """Each site still draws its own sample, so a seed gives the same run with any engine."""

    def __init__(self, sites: Sequence[tuple[SiteData, SecureRandom]]) -> None:
        parts = [data.every_row for data, _ in sites]
        super().__init__(sites[0][0].job, parts[0].between(0, 0), b"")
        self._sites, self._starts = sites, np.cumsum([0, *map(len, parts[:-1])])
        self.every_row = Records.joined(parts)
        self.records = replace(self.every_row, unrecognised=None)

    def sample(self, asked: Asked, random: SecureRandom) -> RowIndices:
        samples = [data.sample(asked, own) for data, own in self._sites]
        return np.asarray(np.concatenate(samples) + self._starts.repeat([*map(len, samples)]))

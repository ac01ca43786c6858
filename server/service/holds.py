"""Telling sites that missed a run's end that it is over, so that they free what they hold."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from hushfed.dp.mechanisms.trust import TRUSTS
from hushfed.server.grids.network import Link
from hushfed.server.rounds.receipts import collect_receipts
from hushfed.server.service.gateway import Gateway
from hushfed.server.service.queued_run import QueuedRun

_ASK_SECONDS = 5.0


class OpenHolds:
    """A site's latest receipt names its plan, and says whether the run has ended there."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._told: WeakKeyDictionary[Link, str] = WeakKeyDictionary()  # once a connection

    def free(self, runs: Mapping[str, QueuedRun]) -> None:
        """Call it only while no run is under way."""
        grid, receipts = self._gateway.grid, self._gateway.receipts
        asking: dict[str, list[int]] = {}
        for node in grid.get_node_ids():
            if (key := receipts.open_plan(node)) and self._told.get(grid.links[node]) != key:
                self._told[grid.links[node]] = key
                asking.setdefault(key, []).append(node)
        for key, nodes in asking.items():
            if (entry := runs.get(key.partition(":")[0])) and (submitted := entry.plan).is_current:
                for plan in map(submitted.with_trust, TRUSTS):
                    if plan.key == key:
                        receipts.keep(collect_receipts(grid, plan, nodes, _ASK_SECONDS, ""))

"""Which sites are in a run, and which can take part right now. Nothing here spends budget."""

import logging
import time
from collections.abc import Callable, Collection, Mapping

from flwr.serverapp import Grid

from hushfed.protos.messages import Failure
from hushfed.server.rounds.offers import Offers
from hushfed.task.errors import Refused
from hushfed.task.protocol.plan import Plan

log = logging.getLogger("hushfed.coordinator")

_GRACE_SECONDS = 5.0  # for enrolled sites that are about to connect, when not all are needed
_ASK_AGAIN_SECONDS = 1.0  # of a site whose operator has yet to decide
_LONGEST_REST = 60.0


class Attendance:
    """The sites that accepted the plan when the run began.

    `enrolled` gives the sites that there are, by node id; without it, they are the grid's nodes.
    `pause` is called, with the reason, again and again while too few are there.
    """

    def __init__(
        self,
        plan: Plan,
        enrolled: Callable[[], Mapping[int, str]] | None,
        pause: Callable[[str], None],
    ) -> None:
        self.offers, self._least = Offers(plan), plan.study.min_sites
        self._enrolled, self._pause = enrolled, pause
        self.names: dict[int, str] = {}
        self._resting: dict[int, tuple[float, float]] = {}  # until when, and for how long next time
        self._reasons: dict[int, str] = {}
        self._logged = ""

    @property
    def closing(self) -> list[str]:
        """The sites whose ledgers this run will close."""
        return [name for node, name in self.names.items() if node in self.offers.closing]

    def form(self, grid: Grid, timeout: float) -> None:
        """Find the run's sites. If the plan leaves the trust open, settle it by their terms."""
        if self.offers.plan.study.trust is None:
            self._gather(grid, timeout)
            self.offers = Offers(self.offers.plan.with_trust(self.offers.trust()))
        self.names = self._gather(grid, timeout)

    def _gather(self, grid: Grid, timeout: float) -> dict[int, str]:
        """Offer the plan until enough sites accept it, or too many refuse."""
        began = time.monotonic()
        refused: dict[int, str] = {}
        ask_again = 0.0
        while True:
            connected, known = set(grid.get_node_ids()), self._known(grid)
            needed = self._least or max(len(known), 1)
            unasked = (connected & known.keys()) - self.offers.ready - refused.keys()
            if time.monotonic() < ask_again:
                unasked -= self.offers.undecided
            else:
                ask_again = time.monotonic() + _ASK_AGAIN_SECONDS
            refused |= self.offers.make(grid, unasked, timeout)
            if not self._enrolled and self._known(grid).keys() - known.keys():
                continue  # an offer takes seconds on Flower's runtime, and more nodes have come
            accepted, unheard = (
                self.offers.ready & known.keys(),
                known.keys() - self.offers.ready - refused.keys(),
            )
            reasons = {known[node]: why for node, why in refused.items() if node in known}
            patient = bool(unheard) and time.monotonic() < began + _GRACE_SECONDS
            if reasons and len(known) - len(reasons) < needed and not patient:
                raise Refused(
                    f"the run needs {needed} sites (min_sites), and too many refused:", reasons
                )
            self.offers.ready = accepted
            if len(accepted) >= needed and not patient and not self.offers.agreed():
                refused |= self.offers.agree(grid, timeout)
            elif len(accepted) >= needed and not patient:
                return {node: known[node] for node in sorted(accepted, key=known.__getitem__)}
            else:
                undecided = self.offers.undecided & connected
                away = {
                    known[n]: Failure.WAITING.reason if n in undecided else "offline"
                    for n in unheard
                }
                self._wait(len(accepted), needed, away)

    def present(self, grid: Grid, timeout: float) -> list[int]:
        """Wait until enough sites are there. One that failed must accept the plan again first."""
        while True:
            members = (
                self.names.keys() & self._known(grid).keys()
                if self._enrolled
                else self.names.keys()
            )
            needed = self._least or max(len(members), 1)
            if len(members) < needed:
                raise Refused(
                    f"the run needs {needed} sites, and only {len(members)} are not revoked"
                )
            connected = members & set(grid.get_node_ids())
            self.offers.ready &= connected
            rested = {
                n
                for n in connected - self.offers.ready
                if self._resting.get(n, (0, 0))[0] <= time.monotonic()
            }
            self.note([], self.offers.make(grid, rested, timeout))
            if len(self.offers.ready) >= needed:
                if self.offers.agreed():
                    return sorted(self.offers.ready)
                self.note([], self.offers.agree(grid, timeout))
                continue
            away = {
                self.names[n]: self._reasons.get(n, "no answer") if n in connected else "offline"
                for n in members - self.offers.ready
            }
            self._wait(len(self.offers.ready), needed, away)

    def note(self, answered: Collection[int], failed: Mapping[int, str]) -> None:
        """A site that keeps failing rests for longer and longer, so it cannot burn the attempts."""
        for node in self._resting.keys() & answered:
            del self._resting[node]
        for node, reason in failed.items():
            self.offers.ready.discard(node)
            rest = self._resting.get(node, (0, 0))[1]
            self._resting[node] = time.monotonic() + rest, min(2 * rest or 0.25, _LONGEST_REST)
            self._reasons[node] = reason

    def _known(self, grid: Grid) -> Mapping[int, str]:
        if self._enrolled:
            return self._enrolled()
        return {node: f"node-{node}" for node in grid.get_node_ids()}

    def _wait(self, there: int, needed: int, away: Mapping[str, str]) -> None:
        whom = "".join(f"; {name}: {why}" for name, why in sorted(away.items())[:10])
        reason = f"waiting for sites, with {there} of the {needed} needed{whom}"
        if not self._enrolled and reason != self._logged:  # there is no `hushfed status` to ask
            log.warning("%s", reason)
            self._logged = reason
        self._pause(reason)

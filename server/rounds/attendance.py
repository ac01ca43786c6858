"""Which sites are in a run, and which can take part right now. Nothing here spends budget."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial

from flwr.serverapp import Grid

from hushfed.protos.messages import Failure
from hushfed.server.grids.streaming import online_nodes
from hushfed.server.rounds.offers import Offers
from hushfed.server.rounds.troubles import MOST_FAILURES, Troubles
from hushfed.task.errors import Refused
from hushfed.task.protocol.plan import Plan
from hushfed.task.results.record import LATE

log = logging.getLogger("hushfed.coordinator")

_GRACE_SECONDS = 5.0  # for enrolled sites that are about to connect, when not all are needed
_ASK_AGAIN_SECONDS = 1.0  # of a site whose operator has yet to decide
_OFFLINE, _BUSY = "offline", "still at work on an earlier request"
_NOT_ENROLLED = "not enrolled, or revoked"

DryRun = Callable[[Collection[int]], dict[int, str]]


class Attendance:
    """The sites that accepted the plan when the run began, and why any other was `left_out`.

    `enrolled` gives the sites that there are, by node id; without it, they are the grid's nodes.
    If the study names its sites, no other is known here.
    `pause` is called, with the reason, again and again while too few are there.
    """

    def __init__(
        self,
        plan: Plan,
        enrolled: Callable[[], Mapping[int, str]] | None,
        pause: Callable[[str], None],
    ) -> None:
        self.offers, self._named = Offers(plan), frozenset(plan.study.only_sites)
        self._least = plan.study.min_sites or len(self._named)
        self._enrolled, self._pause = enrolled, pause
        self.names: dict[int, str] = {}
        self.left_out: dict[str, str] = {}
        self._troubles = Troubles()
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
        self.names, self.left_out = self._gather(grid, timeout)

    def _gather(self, grid: Grid, timeout: float) -> tuple[dict[int, str], dict[str, str]]:
        """Offer the plan until enough sites accept it, or too many refuse."""
        began = time.monotonic()
        refused: dict[int, str] = {}
        ask_again, silences = 0.0, Counter[int]()
        while True:
            connected, known = set(grid.get_node_ids()), self._known(grid)
            needed = self._least or max(len(known), 1)
            unasked = (connected & known.keys()) - self.offers.ready - refused.keys()
            # One that takes offers and keeps missing the roster must not hold the others up.
            silent = {node for node, times in silences.items() if times > 1}
            if len(self.offers.ready) >= needed:
                unasked -= silent
            if time.monotonic() < ask_again:
                unasked -= self.offers.undecided | silent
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
                raise Refused(f"{_needs(needed)} (min_sites), and too many refused:", reasons)
            self.offers.ready = set(accepted)
            if len(accepted) >= needed and not patient and not self.offers.agreed():
                refused |= self.offers.agree(grid, timeout)
                silences.update(accepted - self.offers.ready)
                continue
            undecided = self.offers.undecided & connected
            away = {
                known[n]: Failure.WAITING.reason if n in undecided else why
                for n, why in _whereabouts(grid, unheard).items()
            }
            away |= dict.fromkeys(self._named - set(known.values()), _NOT_ENROLLED)
            if len(accepted) >= needed and not patient:
                names = {node: known[node] for node in sorted(accepted, key=known.__getitem__)}
                return names, dict(sorted((away | reasons).items()))
            self._wait(len(accepted), needed, away | reasons)

    def present(
        self, grid: Grid, timeout: float, dry_run: DryRun, *, last_chance: bool = False
    ) -> list[int]:
        """Wait until enough sites are there.

        One that failed an attempt must first accept the plan again and pass the `dry_run`. One that
        keeps failing is set aside, and sooner if this attempt is a stage's `last_chance`.
        """
        most_failures, troubles = MOST_FAILURES - last_chance, self._troubles
        while True:
            members, needed = self._members(grid)
            connected = members & set(grid.get_node_ids())
            self.offers.ready &= connected
            if len(self.offers.ready) < len(members):
                troubles.watch(online_nodes(grid))
                short = len(self.offers.ready) < needed
                away = connected - self.offers.ready
                due = {n for n in away if troubles.is_due(n, most_failures, needed=short)}
                self._check(due, partial(self.offers.make, grid, due, timeout))
                if doubted := {n for n in due & self.offers.ready if troubles.failures(n)}:
                    self._check(doubted, partial(dry_run, doubted))
            if len(self.offers.ready) < needed:
                self._wait(len(self.offers.ready), needed, self._away(grid, members, most_failures))
            elif self.offers.agreed():
                return sorted(self.offers.ready)
            else:
                self._check(set(self.offers.ready), partial(self.offers.agree, grid, timeout))

    def note(self, answered: Collection[int], failed: Mapping[int, str]) -> None:
        """Call it after each attempt."""
        self.offers.ready -= failed.keys()
        self._troubles.after_attempt(answered, failed)

    def await_all(self, grid: Grid) -> None:
        """At a run's end, give sites that are busy or reconnecting a moment to be there."""
        until, sites = time.monotonic() + _GRACE_SECONDS, self._standing(grid)
        while not sites <= set(grid.get_node_ids()) and time.monotonic() < until:
            time.sleep(0.02)

    def _standing(self, grid: Grid) -> set[int]:
        """The run's sites that are not revoked."""
        return self.names.keys() & self._known(grid).keys() if self._enrolled else set(self.names)

    def _members(self, grid: Grid) -> tuple[set[int], int]:
        """The sites that may yet answer, and how many of them an attempt needs."""
        standing = self._standing(grid)
        needed = self._least or max(len(standing), 1)
        members = standing - self._troubles.caused_by(Failure.ENDED.reason)
        if len(members) < needed:
            raise Refused(
                f"{_needs(needed)}, and has {len(members)} left:",
                {
                    name: Failure.ENDED.reason if node in standing else "revoked"
                    for node, name in self.names.items()
                    if node not in members
                },
            )
        return members, needed

    def _check(self, nodes: set[int], check: Callable[[], dict[int, str]]) -> None:
        """An exchange that costs nothing, after which only the `nodes` that passed are ready."""
        began, failed = time.monotonic(), check()
        self.offers.ready -= failed.keys()
        failed = dict.fromkeys(nodes - self.offers.ready, LATE) | failed
        self._troubles.after_check(failed, time.monotonic() - began)

    def _away(self, grid: Grid, members: set[int], most_failures: int) -> dict[str, str]:
        found = {}
        for node, where in _whereabouts(grid, members - self.offers.ready).items():
            cause, failures = self._troubles.cause(node), self._troubles.failures(node)
            if failures >= most_failures:
                cause += (
                    f", in {failures} attempts running. Once that is mended, restart its "
                    "`hushfed join`; or revoke it, or cancel the run"
                )
            found[self.names[node]] = where if where == _OFFLINE else cause or where
        return found

    def _known(self, grid: Grid) -> Mapping[int, str]:
        if self._enrolled:
            known = self._enrolled()
        else:
            known = {node: f"node-{node}" for node in grid.get_node_ids()}
        return {n: s for n, s in known.items() if s in self._named} if self._named else known

    def _wait(self, there: int, needed: int, away: Mapping[str, str]) -> None:
        whom = "".join(f"; {name}: {why}" for name, why in sorted(away.items())[:10])
        reason = f"waiting for sites, with {there} of the {needed} needed{whom}"
        if not self._enrolled and reason != self._logged:  # there is no `hushfed status` to ask
            log.warning("%s", reason)
            self._logged = reason
        self._pause(reason)


def _needs(sites: int) -> str:
    return f"the run needs {sites} site{'s' * (sites != 1)}"


def _whereabouts(grid: Grid, nodes: Collection[int]) -> dict[int, str]:
    """Of sites that have not accepted the plan, and have not refused it."""
    online, free = online_nodes(grid), set(grid.get_node_ids())
    return {n: LATE if n in free else _BUSY if n in online else _OFFLINE for n in nodes}

"""What sites have told the coordinator: their terms, their budgets and their latest receipts."""

import logging
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from hushfed.dp.cap import Verdict
from hushfed.dp.mechanisms.trust import total_noise
from hushfed.protos.admin_pb2 import SiteStatus
from hushfed.server.service.registry import Registry
from hushfed.task.protocol.budget import PublishedBudget
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.receipt import Receipt
from hushfed.task.protocol.roster import SiteTerms, honest_counts, least_noise
from hushfed.task.state import read_document, write_document
from hushfed.task.study import Study
from hushfed.task.validation import Document

log = logging.getLogger("hushfed.coordinator")

_NEW_SITE = SiteTerms(trust="distributed", pinned=frozenset(), colluders=1)
_MOST_NAMED = 10
_FITS = {Verdict.FITS: "yes", Verdict.FITS_ALONE: "alone", Verdict.TOO_COSTLY: "no"}


class PublishedTerms:
    """As each site last told them. They are advice: a site checks every offer itself."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.told: dict[int, SiteTerms] = {}

    def note(self, node: int, text: str) -> None:
        with suppress(ValueError):
            self.told[node] = SiteTerms.model_validate_json(text)

    def confirmations(self) -> dict[int, str]:
        """By node: whether the site has pinned the `current` roster, an `earlier` one or `none`."""
        members = self._registry.members()
        everyone, found = {member.fingerprint for member in members}, {}
        for member in members:
            if terms := self.told.get(member.node):
                pinned = terms.pinned or frozenset()
                current = everyone - pinned <= {member.fingerprint}
                found[member.node] = "current" if current else "earlier" if pinned else "none"
        return found

    def advice(self, study: Study) -> list[str]:
        """How much noise the sites that have not confirmed the roster would add to this study."""
        members = [member for member in self._registry.members() if study.includes(member.name)]
        confirmed = self.confirmations()
        now = {m.fingerprint: self.told.get(m.node, _NEW_SITE) for m in members}
        if not now or (study.trust or least_noise(now, study.colluders)) == "central":
            return []
        best = {site: terms.model_copy(update={"pinned": None}) for site, terms in now.items()}
        if (study.trust or least_noise(best, study.colluders)) != "distributed":
            return []  # confirming would change nothing
        noise, least = (
            total_noise(honest_counts(t, study.colluders).values()) for t in (now, best)
        )
        names = sorted(m.name for m in members if confirmed.get(m.node) != "current")
        if not (names and noise > least):
            return []
        return [
            f"The run gets {noise / least:.2f} times the noise that it needs, as the roster "
            f"is not confirmed at {_listed(names)}. Its privacy is the same. "
            "To remove that noise, each site's operator runs `hushfed peers`, compares the code "
            "with the others, and runs `hushfed peers --confirm CODE`."
        ]


class PublishedBudgets:
    """As each site last told it, if it chose to. They too are advice."""

    def __init__(self) -> None:
        self._told: dict[int, PublishedBudget | None] = {}

    def note(self, node: int, text: str) -> None:
        try:
            self._told[node] = PublishedBudget.model_validate_json(text)
        except ValueError:
            self._told[node] = None

    def figures(self, nodes: Collection[int], plan: Plan | None) -> dict[int, dict[str, Any]]:
        """By node, the `share_left` of those that publish it, and whether a plan `fits`."""

        @cache  # sites that have been in the same runs publish the same
        def figures_of(budget: PublishedBudget) -> dict[str, Any]:
            fits = _FITS[budget.verdict(plan.releases)] if plan else None
            return {"share_left": budget.share_left, "fits": fits}

        return {node: figures_of(budget) for node in nodes if (budget := self._told.get(node))}


def budget_advice(sites: Iterable[SiteStatus]) -> list[str]:
    """Names the sites of a preview that would refuse the plan for its cost."""
    if not (names := sorted(site.name for site in sites if site.fits == "no")):
        return []
    return [
        f"Expect a refusal from {_listed(names)}: the run does not fit in the budget that is left "
        "there. `hushfed plan STUDY --epsilon E` shows whether a smaller ε would."
    ]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


class KeptReceipts(Document):
    """The content of `receipts.json`, by node id."""

    format: Literal[1] = 1
    latest: dict[int, Receipt] = {}


class LatestReceipts:
    """A site is shown its own when it connects, in case its ledger has gone back."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._latest = read_document(KeptReceipts, path).latest if path.exists() else {}

    def keep(self, receipts: Mapping[int, Receipt]) -> None:
        self._latest = self._latest | dict(receipts)
        write_document(self._path, KeptReceipts(latest=self._latest))

    def open_plan(self, node: int) -> str | None:
        """The key of a plan for which the site may still hold budget."""
        receipt = self._latest.get(node)
        return receipt.plan if receipt and not receipt.ended else None

    def text(self, node: int) -> str:
        return self._latest[node].model_dump_json() if node in self._latest else ""

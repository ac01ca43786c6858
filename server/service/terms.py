"""What sites have told the coordinator: their terms, and their latest receipts."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from hushfed.dp.mechanisms.trust import total_noise
from hushfed.server.service.registry import Registry
from hushfed.task.protocol.receipt import Receipt
from hushfed.task.protocol.roster import SiteTerms, honest_counts, least_noise
from hushfed.task.state import read_document, write_document
from hushfed.task.study import Study
from hushfed.task.validation import Document

log = logging.getLogger("hushfed.coordinator")

_NEW_SITE = SiteTerms(trust="distributed", pinned=frozenset(), colluders=1)
_MOST_NAMED = 10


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
        members, confirmed = self._registry.members(), self.confirmations()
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
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return [
            f"The run gets {noise / least:.2f} times the noise that it needs, as the roster "
            f"is not confirmed at {', '.join(names[:_MOST_NAMED])}{more}. Its privacy is the same. "
            "To remove that noise, each site's operator runs `hushfed peers`, compares the code "
            "with the others, and runs `hushfed peers --confirm CODE`."
        ]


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

    def text(self, node: int) -> str:
        return self._latest[node].model_dump_json() if node in self._latest else ""

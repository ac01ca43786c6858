"""The studies that a site has been offered or has answered, for its operator and its receipts."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AliasPath, BaseModel, Field

from hushfed.dp.mechanisms.trust import Trust
from hushfed.task.errors import InputError
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.receipt import TermsUsed
from hushfed.task.state import read_document, write_document
from hushfed.task.validation import Document

Decision = Literal["waiting", "approved", "declined"]
_OFFERED_FOR = 30  # seconds; a coordinator asks again every second, or every few on Flower
_KEPT_FOR = 7 * 24 * 3600


class OfferedRun(Document):
    """The content of `offers/<run>.json`, at a site that asks its operator."""

    format: Literal[1] = 1
    offered: str
    plan: Plan
    decision: Decision = "waiting"

    def covers(self, plan: Plan) -> bool:
        """Whether this is the plan that the operator saw, bar a trust that it left open."""
        return plan.key == self.plan.with_trust(self.plan.study.trust or plan.study.trust).key


class AnsweredRun(Document):
    """The content of `runs/<plan's key>.json`."""

    format: Literal[1] = 1
    began: str
    plan: Plan
    terms: TermsUsed | None  # None if an earlier release answered under masks, and kept no terms
    result: str | None = None  # the one result's hash that the site has signed


class _RecordedTrust(BaseModel):
    """All that a site's start needs of an `AnsweredRun`, whose study may be slow to read."""

    trust: Trust | None = Field(None, validation_alias=AliasPath("plan", "study", "trust"))


class StudyLog:
    def __init__(self, state: Path) -> None:
        self._offers, self._runs = state / "offers", state / "runs"

    def offer(self, run: str) -> OfferedRun | None:
        path = self._offers / f"{run}.json"
        return read_document(OfferedRun, path) if run.isalnum() and path.exists() else None

    def note_asked(self, run: str) -> None:
        (self._offers / f"{run}.json").touch()

    def still_offered(self, run: str) -> bool:
        return time.time() - (self._offers / f"{run}.json").stat().st_mtime < _OFFERED_FOR

    def undecided(self) -> list[OfferedRun]:
        """Oldest first. Those that have not been offered for a week are forgotten."""
        found = []
        for path in self._offers.glob("*.json"):
            if (offer := read_document(OfferedRun, path)).decision == "waiting":
                if time.time() - path.stat().st_mtime < _KEPT_FOR:
                    found.append(offer)
                else:
                    path.unlink()
        return sorted(found, key=lambda offer: offer.offered)

    def offered(self, run: str) -> OfferedRun:
        if (offer := self.offer(run)) is None:
            raise InputError(
                f"no run {run!r} was offered here; `hushfed status` lists those waiting"
            )
        return offer

    def decide(self, run: str, decision: Decision) -> None:
        self.keep(self.offered(run).model_copy(update={"decision": decision}))

    def answered(self, plan_key: str) -> AnsweredRun | None:
        path = self._path(plan_key)
        return read_document(AnsweredRun, path) if path.exists() else None

    def trust_of(self, plan_key: str) -> Trust | None:
        path = self._path(plan_key)
        return read_document(_RecordedTrust, path).trust if path.exists() else None

    def keep(self, run: OfferedRun | AnsweredRun) -> None:
        offered = isinstance(run, OfferedRun)
        path = self._offers / f"{run.plan.run}.json" if offered else self._path(run.plan.key)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_document(path, run)

    def _path(self, plan_key: str) -> Path:
        return self._runs / f"{plan_key.replace(':', '-')}.json"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")

"""The studies that a site has been offered or has answered, for its operator and its receipts."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from hushfed.task.errors import InputError
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.receipt import TermsUsed
from hushfed.task.state import read_document, write_document
from hushfed.task.validation import Document

Decision = Literal["waiting", "approved", "declined"]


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


class StudyLog:
    def __init__(self, state: Path) -> None:
        self._offers, self._runs = state / "offers", state / "runs"

    def offer(self, run: str) -> OfferedRun | None:
        path = self._offers / f"{run}.json"
        return read_document(OfferedRun, path) if run.isalnum() and path.exists() else None

    def waiting(self) -> list[OfferedRun]:
        offers = (read_document(OfferedRun, path) for path in self._offers.glob("*.json"))
        return sorted((o for o in offers if o.decision == "waiting"), key=lambda o: o.offered)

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

    def keep(self, run: OfferedRun | AnsweredRun) -> None:
        offered = isinstance(run, OfferedRun)
        path = self._offers / f"{run.plan.run}.json" if offered else self._path(run.plan.key)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_document(path, run)

    def _path(self, plan_key: str) -> Path:
        return self._runs / f"{plan_key.replace(':', '-')}.json"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")

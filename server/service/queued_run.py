"""One run's folder at the coordinator, and its status."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import safetensors.numpy
from pydantic import AliasPath, BaseModel, Field

from hushfed.dp.ledger import Ledger, LedgerError
from hushfed.dp.mechanisms.trust import Trust
from hushfed.protos.admin_pb2 import RunStatus
from hushfed.protos.channel import CHUNK_BYTES
from hushfed.task.errors import InputError
from hushfed.task.jobs.table import job_for
from hushfed.task.model import Vector
from hushfed.task.protocol.plan import Plan, RunId, make_plan
from hushfed.task.results.folder import RECORD
from hushfed.task.state import read_document, write_document
from hushfed.task.study.stored import BASELINE
from hushfed.task.validation import Document

Ending = Literal["finished", "cancelled", "refused", "failed"]
GIVEN = "given.safetensors"  # the parameters that a run was submitted with
_MOST_NAMED = 10  # every run's status goes in one message


class SubmittedPlan(Document):
    """The content of `plan.json`."""

    format: Literal[1] = 1
    submitted: float
    plan: Plan


class Outcome(Document):
    """The content of `outcome.json`, which a run has once it has ended."""

    format: Literal[1] = 1
    state: Ending
    detail: str = ""
    round: int = 0
    epsilon: float = 0
    reasons: dict[str, str] = {}  # of a refused run, by site
    # So that a start need not account for every ended run again, or work out its stages.
    planned_epsilon: float = 0
    rounds: int = 0


class SpentSoFar(Document):
    """The content of `spent.json`: what was last shown, for while the ledger is not open."""

    format: Literal[1] = 1
    round: int = 0
    epsilon: float = 0
    earlier: tuple[tuple[int, float], ...] = ()  # the round and ε at each rise before this one
    trust: Trust | None = None
    site_count: int = 0
    first_sites: tuple[str, ...] = ()


class _ListedStudy(BaseModel):
    title: str | None = BASELINE["title"]
    job: str = BASELINE["job"]
    trust: Trust | None = BASELINE["trust"]
    delta: float = BASELINE["delta"]


class _Listed(BaseModel):
    """All that a list of runs shows of `plan.json`. A wide study takes far longer to read whole."""

    format: Literal[1] = 1
    submitted: float
    run: RunId = Field(validation_alias=AliasPath("plan", "run"))
    study: _ListedStudy = Field(validation_alias=AliasPath("plan", "study"))


class _Signer(BaseModel):
    fingerprint: str


class _RecordedSites(BaseModel):
    """All that the coordinator needs of `run.json`."""

    sites: tuple[str, ...]
    receipts: dict[str, _Signer] = {}


class QueuedRun:
    """One run's folder and status."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.result = folder, folder / "result"
        self._plan: Plan | None = None
        listed = read_document(_Listed, folder / "plan.json")
        self.submitted_at, study = listed.submitted, listed.study
        if not (ended := (folder / "outcome.json").exists()):
            self._plan = plan = self.plan
            if not (plan.is_current or _has_spent(folder)):
                self._plan = _planned_anew(folder, plan, listed.submitted)
        moment = datetime.fromtimestamp(self.submitted_at, UTC)
        self.status = RunStatus(
            id=listed.run,
            title=study.title or "",
            job=study.job,
            submitted=moment.isoformat(timespec="seconds"),
            trust=study.trust or "",
            state="queued",
            delta=study.delta,
        )
        self.ended, self.cancelled = False, (folder / "cancel").exists()
        self._spent = SpentSoFar()
        with suppress(InputError, OSError):  # without it, the ledger tells once its turn comes
            self._spent = spent = read_document(SpentSoFar, folder / "spent.json")
            self.show(**spent.model_dump(exclude={"format", "earlier"}, exclude_none=True))
        if ended:
            try:
                self.show_end(read_document(Outcome, folder / "outcome.json"))
            except InputError as error:
                self.show(state="damaged", detail=str(error), has_result=self.result.exists())
                self.ended = True
            if not self.status.site_count:  # as after 0.1.0
                with suppress(ValueError, OSError):
                    self.show(**_named(self._recorded().sites))
        if not self.status.planned_epsilon:
            self.show(planned_epsilon=self.plan.epsilon())
        if not self.status.rounds:
            self.show(rounds=self.plan.rounds)

    @property
    def plan(self) -> Plan:
        """It is in memory only until the run ends."""
        return self._plan or read_document(SubmittedPlan, self.folder / "plan.json").plan

    @property
    def rises(self) -> tuple[tuple[int, float], ...]:
        """The round and the ε that were shown, each time that ε rose."""
        spent = self._spent
        return (*spent.earlier, (spent.round, spent.epsilon)) if spent.epsilon else ()

    def given(self) -> Vector | None:
        """The parameters that the run was submitted with, or an `InputError` if they are lost."""
        path = self.folder / GIVEN
        try:
            given = given_parameters(path.read_bytes() if path.exists() else b"")
            job_for(self.plan.study).check_given(given)
        except InputError:
            raise InputError(
                f"{path} is missing or damaged: restore it, or cancel the run"
            ) from None
        return given

    def result_parts(self) -> Iterator[tuple[str, bytes]]:
        """Each file of its result, by name, in pieces that are short enough to send."""
        for path in sorted(self.result.iterdir()):
            with path.open("rb") as file:
                while content := file.read(CHUNK_BYTES):
                    yield path.name, content

    def took_part(self, fingerprint: str) -> bool:
        """Whether it has a result with this key's receipt. A name may since be another site's."""
        receipts = self._recorded().receipts.values() if self.status.has_result else ()
        return any(receipt.fingerprint == fingerprint for receipt in receipts)

    def _recorded(self) -> _RecordedSites:
        return _RecordedSites.model_validate_json((self.result / RECORD).read_bytes())

    def show(self, **changes: Any) -> None:
        """Readers get a whole status or the one before it, never one half changed."""
        fields = {field.name: value for field, value in self.status.ListFields()}
        self.status = RunStatus(**fields | changes)

    def show_spent(self, rounds: int, epsilon: float) -> None:
        if epsilon > self.status.epsilon:  # some fifteen times in a run
            self._keep(round=rounds, epsilon=epsilon, earlier=self.rises)
        self.show(round=rounds, epsilon=max(epsilon, self.status.epsilon))

    def show_sites(self, sites: Collection[str], trust: Trust | None) -> None:
        """Neither changes once the run has begun."""
        if sites and not self.status.site_count:
            self._keep(trust=trust, **_named(sites))
            self.show(trust=trust, **_named(sites))

    def show_end(self, outcome: Outcome) -> None:
        self.show(**outcome.model_dump(exclude={"format"}), has_result=self.result.exists())
        self.ended, self._plan = True, None

    def _keep(self, **changes: Any) -> None:
        self._spent = self._spent.model_copy(update=changes)
        with suppress(OSError):
            write_document(self.folder / "spent.json", self._spent)


def _named(sites: Collection[str]) -> dict[str, Any]:
    return {
        "site_count": len(sites),
        "first_sites": tuple(sorted(sites, key=str.casefold)[:_MOST_NAMED]),
    }


def given_parameters(content: bytes) -> Vector | None:
    try:
        return safetensors.numpy.load(content)["parameters"] if content else None
    except (safetensors.SafetensorError, KeyError):
        raise InputError("the run's parameters cannot be read") from None


def _has_spent(folder: Path) -> bool:
    try:
        with Ledger(folder / "ledger.sqlite", create=False) as ledger:
            return ledger.head[0] > 0
    except LedgerError:
        return True  # the run is then blocked, and says why


def _planned_anew(folder: Path, earlier: Plan, submitted: float) -> Plan:
    """A run that an earlier release queued, and never began, gets today's stages for its study."""
    plan = Plan(run=earlier.run, study=earlier.study, releases=make_plan(earlier.study).releases)
    (folder / "checkpoint.safetensors").unlink(missing_ok=True)
    write_document(folder / "plan.json", SubmittedPlan(submitted=submitted, plan=plan))
    return plan

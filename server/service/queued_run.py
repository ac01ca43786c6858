"""One run's folder at the coordinator, and its status."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import safetensors.numpy

from hushfed.dp.ledger import Ledger, LedgerError
from hushfed.protos.admin_pb2 import RunStatus
from hushfed.protos.channel import CHUNK_BYTES
from hushfed.task.errors import InputError
from hushfed.task.jobs.table import job_for
from hushfed.task.model import Vector
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.results.folder import RECORD
from hushfed.task.state import read_document, write_document
from hushfed.task.validation import Document

Ending = Literal["finished", "cancelled", "refused", "failed"]
GIVEN = "given.safetensors"  # the parameters that a run was submitted with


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


class SpentSoFar(Document):
    """The content of `spent.json`: what was last shown, for while the ledger is not open."""

    format: Literal[1] = 1
    round: int
    epsilon: float


class QueuedRun:
    """One run's folder and status."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.result = folder, folder / "result"
        submitted = read_document(SubmittedPlan, folder / "plan.json")
        ended = (folder / "outcome.json").exists()
        if not (ended or submitted.plan.is_current or _has_spent(folder)):
            submitted = _planned_anew(folder, submitted)
        self.submitted_at, plan = submitted.submitted, submitted.plan
        self.plan = plan
        self.status = RunStatus(
            id=plan.run, title=plan.study.title or "", state="queued", rounds=plan.rounds
        )
        self.status.planned_epsilon, self.status.delta = plan.epsilon(), plan.study.delta
        self.ended, self.cancelled = False, (folder / "cancel").exists()
        with suppress(InputError, OSError):  # without it, the ledger tells once its turn comes
            spent = read_document(SpentSoFar, folder / "spent.json")
            self.show(round=spent.round, epsilon=spent.epsilon)
        if ended:
            try:
                self.show_end(read_document(Outcome, folder / "outcome.json"))
            except InputError as error:
                self.show(state="damaged", detail=str(error), has_result=self.result.exists())
                self.ended = True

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

    def took_part(self, site: str) -> bool:
        """Whether it has a result, which names this site."""
        if not self.status.has_result:
            return False
        return site in json.loads((self.result / RECORD).read_bytes())["sites"]

    def show(self, **changes: Any) -> None:
        """Readers get a whole status or the one before it, never one half changed."""
        fields = {field.name: value for field, value in self.status.ListFields()}
        self.status = RunStatus(**fields | changes)

    def show_spent(self, rounds: int, epsilon: float) -> None:
        if epsilon > self.status.epsilon:  # some fifteen times in a run
            with suppress(OSError):
                write_document(
                    self.folder / "spent.json", SpentSoFar(round=rounds, epsilon=epsilon)
                )
        self.show(round=rounds, epsilon=max(epsilon, self.status.epsilon))

    def show_end(self, outcome: Outcome) -> None:
        self.show(**outcome.model_dump(exclude={"format"}), has_result=self.result.exists())
        self.ended = True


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


def _planned_anew(folder: Path, earlier: SubmittedPlan) -> SubmittedPlan:
    """A run that an earlier release queued, and never began, gets today's stages for its study."""
    plan = Plan(
        run=earlier.plan.run,
        study=earlier.plan.study,
        releases=make_plan(earlier.plan.study).releases,
    )
    (folder / "checkpoint.safetensors").unlink(missing_ok=True)
    write_document(
        folder / "plan.json", submitted := SubmittedPlan(submitted=earlier.submitted, plan=plan)
    )
    return submitted

"""The coordinator's runs. Each lives in a folder, so that it outlives the process."""

import logging
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from hushfed.dp.errors import PrivacyBudgetExhausted
from hushfed.dp.ledger import Ledger, LedgerError
from hushfed.protos.admin_pb2 import RunStatus
from hushfed.server.service.gateway import Gateway
from hushfed.server.strategy import PrivateStrategy, Progress
from hushfed.task.errors import InputError, Refused
from hushfed.task.files import replace_file
from hushfed.task.model import Model
from hushfed.task.plugins import allowed_model
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.state import read_document, write_document
from hushfed.task.validation import Document

log = logging.getLogger("hushfed.coordinator")

_RETRY_SECONDS = 2.0
Ending = Literal["finished", "cancelled", "refused", "failed"]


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


class Interrupted(Exception):
    """The run was cancelled, or the coordinator is stopping."""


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
        if ended:
            self.show_end(read_document(Outcome, folder / "outcome.json"))
        elif (folder / "checkpoint.safetensors").exists():  # until its ledger says better
            self.show(epsilon=self.status.planned_epsilon)

    def show(self, **changes: Any) -> None:
        """Readers get a whole status or the one before it, never one half changed."""
        fields = {field.name: value for field, value in self.status.ListFields()}
        self.status = RunStatus(**fields | changes)

    def show_end(self, outcome: Outcome) -> None:
        self.show(**outcome.model_dump(exclude={"format"}), has_result=self.result.exists())
        self.ended = True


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


def _opened(folder: Path) -> QueuedRun | None:
    """One damaged run does not keep the coordinator from starting."""
    try:
        return QueuedRun(folder)
    except InputError as error:
        log.error("set run %s aside: %s", folder.name, error)
        return None


class RunQueue:
    """Works through the runs one at a time, oldest first."""

    def __init__(self, folder: Path, gateway: Gateway, models: Collection[str]) -> None:
        self._folder, self._gateway, self._grid, self._models = (
            folder,
            gateway,
            gateway.grid,
            models,
        )
        folder.mkdir(exist_ok=True)
        found = filter(None, (_opened(path.parent) for path in folder.glob("*/plan.json")))
        self.runs = {
            entry.status.id: entry for entry in sorted(found, key=lambda r: r.submitted_at)
        }
        self._lock, self._wake = threading.RLock(), threading.Event()
        self._stopping = False
        self._active: QueuedRun | None = None

    def find(self, run: str) -> QueuedRun:
        if run not in self.runs:
            raise InputError(f"there is no run {run!r}; `hushfed status` lists them")
        return self.runs[run]

    def submit(self, plan: Plan) -> None:
        plan.check_stages()
        self._model(plan)
        with self._lock:
            if plan.run in self.runs:
                return
            folder = self._folder / plan.run
            folder.mkdir(exist_ok=True)
            with Ledger(folder / "ledger.sqlite") as ledger:
                plan.gate(ledger)
            write_document(folder / "plan.json", SubmittedPlan(submitted=time.time(), plan=plan))
            entry = QueuedRun(folder)
            if not all(other.ended for other in self.runs.values()):
                entry.show(detail="waiting for its turn")
            self.runs = self.runs | {plan.run: entry}
        self._wake.set()

    def _model(self, plan: Plan) -> Model | None:
        return allowed_model(plan.study.model, self._models) if plan.study.custom else None

    def cancel(self, run: str) -> None:
        with self._lock:
            entry = self.find(run)
            if entry.ended:
                raise InputError(f"run {run} has already ended")
            replace_file(entry.folder / "cancel", b"")
            entry.cancelled = True
            if entry is self._active:
                self._grid.interrupt()
            elif not (entry.folder / "checkpoint.safetensors").exists():
                self._end(entry, "cancelled")
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._grid.interrupt()
        self._wake.set()

    def work(self) -> None:
        while not self._stopping:
            self._wake.clear()
            with self._lock:
                entry = self._active = next((r for r in self.runs.values() if not r.ended), None)
            if entry is None:
                self._wake.wait(1)
                continue
            try:
                self._carry_out(entry)
            except (LedgerError, OSError, PrivacyBudgetExhausted) as error:
                if entry.cancelled:
                    self._end(entry, "cancelled", str(error))
                else:
                    self._block(entry, error)
            except InputError as error:
                spent = ". What the sites reserved stays spent" if entry.status.epsilon else ""
                self._end(entry, "failed", f"{error}{spent}")
            except Exception:
                log.exception("run %s failed", entry.status.id)
                self._end(
                    entry, "failed", "an internal error; the coordinator's log has the details"
                )

    def _carry_out(self, entry: QueuedRun) -> None:
        def check() -> None:
            entry.show(
                notes=[
                    f"this run will use all of {name}'s budget"
                    for name in strategy.attendance.closing
                ]
            )
            if entry.cancelled or self._stopping:
                raise Interrupted

        def pause(reason: str) -> None:
            if entry.status.detail != reason:
                log.info("run %s is %s", entry.status.id, reason, extra={"run": entry.status.id})
            entry.show(state="waiting", detail=reason)
            check()
            time.sleep(0.05)

        def progress(step: Progress) -> None:
            entry.show(state="running", detail="", **vars(step))
            check()

        def finish() -> None:
            # Going back to the last checkpoint would charge for another round at every try.
            while True:
                check()
                try:
                    strategy.save()
                    strategy.start(self._grid)
                    return
                except OSError as error:
                    self._block(entry, error)

        with Ledger(entry.folder / "ledger.sqlite", create=False) as ledger:
            strategy = PrivateStrategy(
                entry.plan,
                ledger,
                model=self._model(entry.plan),
                checkpoint=entry.folder / "checkpoint.safetensors",
                enrolled=self._gateway.registry.names,
                pause=pause,
                key=self._gateway.authority.key,
                on_receipts=self._gateway.receipts.keep,
                on_progress=progress,
            )
            entry.show(round=strategy.rounds_used, epsilon=strategy.gate.spent_epsilon())
            if entry.status.state == "queued":
                entry.show(state="running", detail="")
            ending: Ending = "finished" if entry.plan.is_current else "cancelled"
            try:
                finish()
            except Interrupted:
                if not entry.cancelled:
                    strategy.save()
                    return
                ending, strategy.stopped = "cancelled", "it was cancelled"
            except Refused as refusal:
                ending, strategy.stopped = "refused", str(refusal)
            if (strategy.history or ending == "finished") and not entry.result.exists():
                strategy.run().save(entry.result)
            entry.show(round=strategy.rounds_used, epsilon=strategy.gate.spent_epsilon())
            self._end(entry, ending, strategy.stopped or "")

    def _block(self, entry: QueuedRun, error: Exception) -> None:
        """A full disk or a damaged ledger: release nothing, and try again until it is mended."""
        if entry.status.detail != str(error):
            log.error(
                "run %s is blocked: %s", entry.status.id, error, extra={"run": entry.status.id}
            )
        entry.show(state="blocked", detail=str(error))
        if not self._stopping and self._wake.wait(_RETRY_SECONDS):
            self._wake.clear()

    def _end(self, entry: QueuedRun, state: Ending, detail: str = "") -> None:
        outcome = Outcome(
            state=state, detail=detail, round=entry.status.round, epsilon=entry.status.epsilon
        )
        with suppress(OSError):  # without it, the next start reaches the same end again
            write_document(entry.folder / "outcome.json", outcome)
            if entry.result.exists():
                (entry.folder / "checkpoint.safetensors").unlink(missing_ok=True)
        entry.show_end(outcome)
        log.info(
            "run %s %s%s",
            entry.status.id,
            state,
            detail and f": {detail}",
            extra={"run": entry.status.id},
        )

"""The coordinator's runs. Each lives in a folder, so that it outlives the process."""

import logging
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from hushfed.dp.errors import PrivacyBudgetExhausted
from hushfed.dp.ledger import Ledger, LedgerError
from hushfed.protos.vectors import pack
from hushfed.server.service.gateway import Gateway
from hushfed.server.service.holds import OpenHolds
from hushfed.server.service.queued_run import (
    GIVEN,
    Ending,
    Outcome,
    QueuedRun,
    SubmittedPlan,
    given_parameters,
)
from hushfed.server.strategy import PrivateStrategy, Progress
from hushfed.task.errors import Blocked, InputError, Refused
from hushfed.task.files import replace_file
from hushfed.task.jobs.table import job_for
from hushfed.task.model import Model
from hushfed.task.plugins import allowed_model
from hushfed.task.protocol.plan import Plan
from hushfed.task.results.turnout import listed
from hushfed.task.state import write_document

log = logging.getLogger("hushfed.coordinator")

_RETRY_SECONDS = 2.0


class Interrupted(Exception):
    """The run was cancelled, or the coordinator is stopping."""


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
        found, self._damaged = [], dict[str, str]()
        for path in folder.glob("*/plan.json"):
            try:
                found.append(QueuedRun(path.parent))
            except InputError as error:  # one damaged run does not keep the others from going on
                log.error("set run %s aside: %s", path.parent.name, error)
                self._damaged[path.parent.name] = f"{error}. Restore it, and restart"
        self.runs = {
            entry.status.id: entry for entry in sorted(found, key=lambda r: r.submitted_at)
        }
        self._lock, self._wake = threading.RLock(), threading.Event()
        self._stopping = False
        self._active: QueuedRun | None = None

    def find(self, run: str) -> QueuedRun:
        if run in self._damaged:
            raise InputError(self._damaged[run])
        if run not in self.runs:
            raise InputError(f"there is no run {run!r}; `hushfed status` lists them")
        return self.runs[run]

    def submit(self, plan: Plan, parameters: bytes = b"") -> None:
        """`parameters` are what the job starts from, if anything, as a safetensors file."""
        plan.check_stages()
        job_for(plan.study, self._model(plan)).check_given(given_parameters(parameters))
        with self._lock:
            if plan.run in self.runs:
                return
            folder = self._folder / plan.run
            folder.mkdir(exist_ok=True)
            with Ledger(folder / "ledger.sqlite") as ledger:
                plan.gate(ledger)
            if parameters:
                replace_file(folder / GIVEN, parameters)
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
        holds = OpenHolds(self._gateway)
        while not self._stopping:
            self._wake.clear()
            with self._lock:
                entry = self._active = next((r for r in self.runs.values() if not r.ended), None)
            if entry is None:
                # A receipt that cannot be kept has still freed its hold. If an ended run's plan is
                # damaged, the next run frees it.
                with suppress(OSError, InputError):
                    holds.free(self.runs)
                self._wake.wait(1)
                continue
            try:
                self._carry_out(entry)
            except (Blocked, LedgerError, OSError, PrivacyBudgetExhausted) as error:
                if entry.cancelled:
                    self._end(entry, "cancelled", "it was cancelled while it was blocked")
                else:
                    self._block(entry, error)
            except Exception as error:
                self._end(entry, "failed", _failure(entry, error))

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

        def show_standing() -> None:
            entry.show_sites(strategy.attendance.names.values(), strategy.plan.study.trust)
            entry.show_spent(strategy.rounds_used, strategy.epsilon)

        def progress(step: Progress) -> None:
            show_standing()
            entry.show(state="running", detail="", purpose=step.purpose)
            check()

        def finish() -> None:
            # Going back to the last checkpoint would charge for another round at every try.
            while True:
                check()
                try:
                    strategy.save()
                    strategy.start(self._grid, None if given is None else pack(given))
                    return
                except OSError as error:
                    self._block(entry, error)

        try:
            model = self._model(entry.plan)
            given = None if entry.cancelled else entry.given()
        except InputError as error:  # both passed when the run was submitted
            raise Blocked(str(error)) from None
        with Ledger(entry.folder / "ledger.sqlite", create=False) as ledger:
            strategy = PrivateStrategy(
                entry.plan,
                ledger,
                model=model,
                checkpoint=entry.folder / "checkpoint.safetensors",
                enrolled=self._gateway.registry.names,
                pause=pause,
                key=self._gateway.authority.key,
                on_receipts=self._gateway.receipts.keep,
                on_progress=progress,
                on_charge=lambda: entry.show_spent(entry.status.round, strategy.epsilon),
            )
            show_standing()
            if entry.status.state == "queued":
                entry.show(state="running", detail="")
            ending: Ending = "cancelled" if strategy.upgraded else "finished"
            reason, reasons = "", {}
            try:
                finish()
            except Interrupted:
                if not entry.cancelled:
                    strategy.save()
                    return
                ending, reason = "cancelled", "it was cancelled"
            except Refused as refusal:
                ending, reason, reasons = "refused", str(refusal), refusal.reasons
            except (Blocked, LedgerError, PrivacyBudgetExhausted):
                raise
            except Exception as error:
                ending, reason = "failed", _failure(entry, error, strategy.attendance.closing)
            if reason:
                strategy.end(self._grid, reason)
            show_standing()
            counted = any(not attempt.lost for attempt in strategy.history)
            if (counted or ending == "finished") and not entry.result.exists():
                strategy.run().save(entry.result)
            self._end(entry, ending, strategy.stopped or "", reasons)

    def _block(self, entry: QueuedRun, error: Exception) -> None:
        """A full disk, a damaged file or a missing model: release nothing, and keep trying."""
        if entry.status.detail != str(error):
            log.error(
                "run %s is blocked: %s", entry.status.id, error, extra={"run": entry.status.id}
            )
        entry.show(state="blocked", detail=str(error))
        if not self._stopping and self._wake.wait(_RETRY_SECONDS):
            self._wake.clear()

    def _end(
        self,
        entry: QueuedRun,
        state: Ending,
        detail: str = "",
        reasons: dict[str, str] | None = None,
    ) -> None:
        last = entry.status
        outcome = Outcome(
            state=state,
            detail=detail,
            round=last.round,
            epsilon=last.epsilon,
            reasons=reasons or {},
            planned_epsilon=last.planned_epsilon,
            rounds=last.rounds,
        )
        with suppress(OSError):  # without it, the next start reaches the same end again
            write_document(entry.folder / "outcome.json", outcome)
            if entry.result.exists():
                (entry.folder / "checkpoint.safetensors").unlink(missing_ok=True)
            (entry.folder / GIVEN).unlink(missing_ok=True)
        entry.show_end(outcome)
        log.info(
            "run %s %s%s",
            entry.status.id,
            state,
            detail and f": {detail}",
            extra={"run": entry.status.id},
        )


def _failure(entry: QueuedRun, error: Exception, closed: Sequence[str] = ()) -> str:
    """`closed` are the sites whose ledgers the run has closed."""
    if not isinstance(error, InputError):
        log.error("run %s failed", entry.status.id, exc_info=error)
        return "an internal error; the coordinator's log has the details"
    if not entry.status.epsilon:
        return str(error)
    if closed:
        sites = listed(closed)
        return f"{error}. It took the whole cap of {sites}, so none of that budget is freed"
    return (
        f"{error}. The sites are charged only for what they answered, and `hushfed sites STUDY` "
        "shows whether another try fits"
    )

"""`PrivateStrategy`: a whole run, in which everything learned passes one gate."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from hushfed.dp.errors import PrivacyBudgetExhausted
from hushfed.dp.ledger import Ledger, LedgerError, exported
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.mechanisms.trust import noise_factor
from hushfed.protos.keys import Key, fingerprint, signed
from hushfed.protos.vectors import pack
from hushfed.server.rounds.attempt import Attempt
from hushfed.server.rounds.attendance import Attendance
from hushfed.server.rounds.checkpoint import Arrays, Checkpoint, SavedProgress
from hushfed.server.rounds.receipts import collect_receipts
from hushfed.task.errors import InputError
from hushfed.task.jobs.train.learner import Learner
from hushfed.task.model import Model
from hushfed.task.protocol.observers import observer_epsilons
from hushfed.task.protocol.plan import Plan, Purpose, make_plan
from hushfed.task.protocol.receipt import Receipt, Signature
from hushfed.task.results.run import Round, Run, RunRecord, versions
from hushfed.task.study import Study

log = logging.getLogger("hushfed.coordinator")

_EPSILON_UPDATES = 10


@dataclass(frozen=True)
class Progress:
    purpose: str
    round: int
    rounds: int
    epsilon: float


class PrivateStrategy(Strategy):
    """DP-SGD across sites, with the encoding before it and the evaluation after it.

    Each attempt is charged to `ledger` before its query is sent. Only a noised total goes further
    than `Attempt.release`. Given the same plan, ledger and `checkpoint` file, a run resumes.
    `enrolled` and `pause` are as for `Attendance`. With a `key`, the run holds the receipts and
    is signed.
    """

    def __init__(
        self,
        study: Study | Plan,
        ledger: Ledger,
        *,
        model: Model | None = None,
        checkpoint: Path | None = None,
        enrolled: Callable[[], Mapping[int, str]] | None = None,
        pause: Callable[[str], None] = lambda _: time.sleep(0.2),
        on_progress: Callable[[Progress], None] = lambda _: None,
        key: Key | None = None,
        random: SecureRandom | None = None,
    ) -> None:
        self.plan = study if isinstance(study, Plan) else make_plan(study)
        self.gate = self.plan.gate(ledger)
        self.attendance = Attendance(self.plan, enrolled, pause)
        self.history: list[Round] = []
        self.stopped: str | None = None
        self._model, self._on_progress = model, on_progress
        self._random = random or SecureRandom()
        self._learner = Learner(self.plan, model, self._loudness)
        self._fewest = sys.maxsize  # sites in any release so far
        self._key = key
        self._receipts: dict[int, Receipt] = {}
        self._attempt: Attempt | None = None
        self._epsilon, self._epsilon_until, self._epsilon_for = 0.0, 0, ""
        self._timeout = self.plan.study.round_deadline
        self._checkpoint = Checkpoint(checkpoint) if checkpoint else None
        if self._checkpoint and (saved := self._checkpoint.load()):
            self._restore(*saved)

    def summary(self) -> None:
        study = self.plan.study
        log.info("run %s: ε = %.4g, δ = %g", self.plan.run, self.gate.planned_epsilon, study.delta)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Carry out the plan. `num_rounds` can shorten it, and never extends it.

        Sites take their settings from the plan alone, so the two configs are not sent.
        """
        self.summary()
        self._timeout = timeout or self._timeout
        if initial_arrays:
            arrays = initial_arrays.to_numpy_ndarrays()
            self._learner.start = np.concatenate([array.ravel() for array in arrays])
        result = Result()
        self._prepare(grid)
        for server_round in range(
            self.rounds_used + 1, (num_rounds or self.plan.training.count) + 1
        ):
            try:
                self._release("training", grid)
            except PrivacyBudgetExhausted as error:
                self.stopped = f"the budget ran out: {error}"
                break
            if evaluate_fn and (found := evaluate_fn(server_round, self._arrays())) is not None:
                result.evaluate_metrics_serverapp[server_round] = found
        self._exhaust("evaluation", grid)
        self._collect_receipts(grid)
        result.arrays = self._arrays()
        result.evaluate_metrics_clientapp[self.rounds_used] = self._metrics()
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Charge a round and ask for it. `arrays` is unused: the strategy keeps its own."""
        self._prepare(grid)
        return self._configure("training", grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        self._aggregate(replies)
        return self._arrays(), MetricRecord({"epsilon": self._epsilon})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Evaluation costs budget, so it is asked for only once training is over."""
        due = not self.gate.remaining("training") and self.gate.remaining("evaluation")
        return self._configure("evaluation", grid) if due else []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        self._aggregate(replies)
        return self._metrics() or None

    def run(self) -> Run:
        """The model as it stands, with the planned ε however early the run stopped."""
        if not self._learner.trainer.steps:
            raise InputError("no site answered any training round, so there is no model")
        study, sites = self.plan.study, len(self.attendance.names)
        fewest = min(self._fewest, study.min_sites or sites)
        record = RunRecord(
            run=self.plan.run,
            plan=self.plan.key,
            attempts=self.gate.attempt,
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            versions=versions(),
            coordinator=fingerprint(self._key.public_key()) if self._key else None,
            receipts={self.attendance.names[n]: self._receipts[n] for n in sorted(self._receipts)},
            study=self.plan.study,
            epsilon=self.gate.planned_epsilon,
            observers=observer_epsilons(study, self.plan.releases, fewest, sites),
            releases=self.plan.releases,
            encoding=self._learner.encoding,
            sites=tuple(self.attendance.names.values()),
            history=tuple(self.history),
            private_metrics=self._learner.metrics(),
            unlearned=tuple(self._learner.fit.unlearned()),
            faint=self._learner.fit.faint,
            stopped=self.stopped,
            seeded=self._random.seed is not None,
        )
        run = Run(record, self._learner.trainer.average, self._model, exported(self.gate.entries()))
        if self._key:
            return replace(run, signature=Signature(**signed(self._key, run.seal().statement())))
        return run

    def save(self, *, now: bool = True) -> None:
        if self._checkpoint and self.attendance.names:
            self._checkpoint.save(self._state, now=now)

    @property
    def rounds_used(self) -> int:
        return self.plan.training.count - self.gate.remaining("training")

    def _loudness(self) -> float:
        study = self.plan.study
        return noise_factor(study.trust, len(self.attendance.names), study.colluders)

    def _prepare(self, grid: Grid) -> None:
        """Offer the plan, which costs nothing; then learn the encoding from those who accept."""
        if not self.attendance.names:
            self.attendance.form(grid, self._timeout)
            self.save()
            self._on_progress(Progress("survey", 0, self.plan.training.count, 0.0))
        if not self.rounds_used:
            self._exhaust("survey", grid)
            self._exhaust("scales", grid)
            if not self._receipts:  # for the sake of a site that is gone by the end
                self._collect_receipts(grid)

    def _collect_receipts(self, grid: Grid) -> None:
        if self._key:
            nodes = self.attendance.names.keys() & set(grid.get_node_ids())
            self._receipts |= collect_receipts(grid, self.plan, nodes, self._timeout)

    def _exhaust(self, purpose: Purpose, grid: Grid) -> None:
        while self.gate.remaining(purpose) and self._learner.query(purpose):
            self._release(purpose, grid)

    def _release(self, purpose: Purpose, grid: Grid) -> None:
        messages = self._configure(purpose, grid)
        self._aggregate(grid.send_and_receive(messages, timeout=self._timeout))

    def _configure(self, purpose: Purpose, grid: Grid) -> Iterable[Message]:
        asked = self._learner.query(purpose)
        if asked is None:
            return []
        query, parameters = asked
        statistic = self._learner.statistics.of(query, parameters)
        nodes = self.attendance.present(grid, self._timeout)
        terms = self.plan.study.trust, self.attendance.offers.roster
        self._attempt = Attempt(purpose, self.gate.charge(purpose), statistic, nodes, *terms)
        return self._attempt.messages(self.plan.text, query.model_dump_json(), parameters)

    def _aggregate(self, replies: Iterable[Message]) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt is None:
            return
        clip = self._learner.trainer.clip if attempt.purpose == "training" else None
        if answer := attempt.release(replies, self._random):
            self._learner.absorb(attempt.purpose, answer)
            self._fewest = min(self._fewest, len(attempt.present))
        self.attendance.note(attempt.present, attempt.failures)
        self._update_epsilon(attempt.purpose)
        if clip:
            absent = (name for n, name in self.attendance.names.items() if n not in attempt.present)
            self.history.append(Round(self.rounds_used, self._epsilon, clip, tuple(absent)))
        self.save(now=not clip)
        rounds = self.plan.training.count
        self._on_progress(Progress(attempt.purpose, self.rounds_used, rounds, self._epsilon))

    def _update_epsilon(self, purpose: Purpose) -> None:
        """Asking the accountant costs more than a small round, so ask some rounds ahead."""
        if purpose != "training":
            if self._epsilon_for != purpose:
                self._epsilon = self.gate.spent_epsilon({purpose: self.gate.remaining(purpose)})
        elif self.rounds_used > self._epsilon_until:
            stride = math.ceil(self.plan.training.count / _EPSILON_UPDATES)
            ahead = min(stride - 1, self.gate.remaining(purpose))
            self._epsilon = self.gate.spent_epsilon(ahead={purpose: ahead})
            self._epsilon_until = self.rounds_used + ahead
        self._epsilon_for = purpose

    def _state(self) -> tuple[SavedProgress, Arrays]:
        standing = SavedProgress(
            attempts=self.gate.attempt,
            fewest=self._fewest,
            receipts=self._receipts,
            sites=self.attendance.names,
            history=tuple(self.history),
        )
        return standing, self._learner.state()

    def _restore(self, standing: SavedProgress, arrays: Arrays) -> None:
        if standing.attempts > self.gate.attempt:
            raise LedgerError("the ledger has lost entries, so nothing is released")
        self.attendance.names, self.history = dict(standing.sites), list(standing.history)
        self._fewest, self._receipts = standing.fewest, dict(standing.receipts)
        self._learner.restore(arrays)

    def _arrays(self) -> ArrayRecord:
        return pack(self._learner.trainer.average)

    def _metrics(self) -> MetricRecord:
        estimates = self._learner.metrics().items()
        return MetricRecord({name: e.value for name, e in estimates if e.value is not None})

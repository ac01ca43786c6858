"""`PrivateStrategy`: a loop over a job's stages, in which everything learned passes one gate."""

import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from hushfed.dp.ledger import Ledger, LedgerError
from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.mechanisms.trust import noise_factor
from hushfed.protos.keys import Key
from hushfed.protos.vectors import pack
from hushfed.server.rounds.attempt import Attempt, Inquiry
from hushfed.server.rounds.attendance import Attendance
from hushfed.server.rounds.checkpoint import Checkpoint, SavedProgress
from hushfed.server.rounds.closing import finished_run
from hushfed.server.rounds.history import History
from hushfed.server.rounds.plausible import UnitCounts
from hushfed.server.rounds.receipts import collect_receipts
from hushfed.server.rounds.spending import Spending
from hushfed.server.rounds.verdict import judged
from hushfed.task.errors import InputError
from hushfed.task.jobs.job import Learner, Outlook, Question, Stage
from hushfed.task.jobs.result import Arrays, JobResult
from hushfed.task.jobs.table import job_for
from hushfed.task.model import Model, Vector
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.protocol.receipt import Receipt
from hushfed.task.results.folder import result_hash
from hushfed.task.results.record import IMPOSSIBLE_TOTAL, PastAttempt
from hushfed.task.results.run import Run
from hushfed.task.study import Study

log = logging.getLogger("hushfed.coordinator")


@dataclass(frozen=True)
class Progress:
    """Where a run has got to. `purpose` is the stage's name."""

    purpose: str
    round: int
    rounds: int
    epsilon: float


class PrivateStrategy(Strategy):
    """A Flower `Strategy` that carries out a study's job within its budget.

    Each attempt is charged before its query is sent, and only a noised total reaches the job.
    Flower's rounds are the job's rounds; its other stages run before, between and after them.

    Args:
        study: What to learn, or a plan that was already made for it. If it names no `trust`, it
            gets the mode with the least noise that all its sites accept.
        ledger: Where each attempt is charged.
        model: The study's custom model, if it has one.
        checkpoint: A file for the run's progress. With the same plan and ledger, the run resumes.
        enrolled: Gives the sites' names by node id. By default, the sites are the grid's nodes.
        pause: Called again and again, with the reason, while too few sites can answer.
        on_progress: Called after each attempt.
        on_charge: Called when an attempt has been charged, before its query goes out.
        on_release: Called with the stage's name and each noised total.
        on_receipts: Called with new receipts, by node id.
        key: The coordinator's key. With it, the run holds the sites' receipts and is signed.
        random: The source of noise. By default, the operating system keys a new one.

    Raises:
        InputError: If the study is incomplete, or the checkpoint is damaged or missing.
        LedgerError: If the ledger is behind the checkpoint.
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
        on_charge: Callable[[], None] = lambda: None,
        on_release: Callable[[str, Noised], None] = lambda *_: None,
        on_receipts: Callable[[Mapping[int, Receipt]], None] = lambda _: None,
        key: Key | None = None,
        random: SecureRandom | None = None,
    ) -> None:
        plan = study if isinstance(study, Plan) else make_plan(study)
        self._checkpoint = Checkpoint(checkpoint) if checkpoint else None
        saved = self._checkpoint.load() if self._checkpoint else None
        self._ledger, self._model = ledger, model
        self._adopt(plan.with_trust(saved[0].trust) if saved else plan)
        self.attendance = Attendance(self.plan, enrolled, pause)
        self._history, self._counts = History(), UnitCounts()
        self.stopped: str | None = None
        self._on_charge = on_charge
        self._on_progress, self._on_release, self._on_receipts = (
            on_progress,
            on_release,
            on_receipts,
        )
        self._key, self._random = key, random or SecureRandom()
        self._fewest = sys.maxsize  # sites in any total so far
        self._receipts: dict[int, Receipt] = {}
        self._answered: set[int] = set()
        self._asked_for_receipts: set[int] = set()
        self._attempt: Attempt | None = None
        self._start: Vector | None = None
        self._timeout = self.plan.study.round_deadline
        self._metrics_due = False
        self._noise_factor: float | None = None
        self._earlier: JobResult | None = None
        self._grid: Grid | None = None
        if saved and self._checkpoint:
            self._restore(self._checkpoint, *saved)

    @property
    def upgraded(self) -> bool:
        """Whether an earlier release began the run, which then ends with its result so far."""
        return self._earlier is not None or not self.plan.is_current

    def summary(self) -> None:
        """Log the run's id and budget."""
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
        """Carry out the plan, or some more of it. Flower's own loop gives the same result.

        Args:
            grid: Carries messages to the sites.
            initial_arrays: Parameters to start from. Once a round is done, the run keeps its own.
                The job `evaluate` needs its saved run's, at every call.
            num_rounds: The most rounds to do now; by default, all that are left. The stages after
                the rounds, such as evaluation, wait until the plan's last round is done.
            timeout: Seconds to wait for replies, in place of the study's `round_deadline`.
            train_config: Not sent, as sites take their settings from the plan alone.
            evaluate_config: Not sent either.
            evaluate_fn: Called with each round's number and parameters, for metrics of your own.

        Returns:
            The parameters, ε by round, and the private metrics once the plan is done. `run` gives
            the same in a form that can be saved.

        Raises:
            InputError: If `initial_arrays` do not fit the model. Nothing has been sent by then.
            Refused: If too many sites refuse the plan.
        """
        self.summary()
        self._grid = grid
        self._timeout = timeout or self._timeout
        self._start_from(initial_arrays)
        result = Result()

        def evaluate(number: int, arrays: Callable[[], ArrayRecord]) -> None:
            if evaluate_fn and (found := evaluate_fn(number, arrays())) is not None:
                result.evaluate_metrics_serverapp[number] = found

        if initial_arrays is not None:
            evaluate(0, lambda: initial_arrays)
        for number in count(1) if num_rounds is None else range(1, num_rounds + 1):
            messages = self._next_round(grid, expected=num_rounds is not None)
            if messages:
                self._aggregate(grid.send_and_receive(messages, timeout=self._timeout))
                result.train_metrics_clientapp[number] = self._epsilon()
                self._after_round(grid)
                evaluate(number, self._arrays)
            if metrics := self.aggregate_evaluate(number, []):
                result.evaluate_metrics_clientapp[number] = metrics
            if not messages:
                break
        result.arrays = self._arrays()
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Charge the next round and ask for it. Past the plan's last, ask for nothing.

        Args:
            server_round, arrays: In round 1, `arrays` are as `initial_arrays` in `start`.
            config, grid: As `train_config` and `grid` in `start`.
        """
        self._grid = grid
        if server_round == 1:
            self._start_from(arrays)
        return self._next_round(grid, expected=True) or []

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Noise the round's total and hand it to the job. Return the parameters and ε so far.

        After the last round it carries out the stages that are left, as they change the parameters.
        They take several exchanges and Flower's loop makes one, so they use the grid directly.

        Args:
            server_round, replies: The round, and the replies to `configure_train`'s messages.
        """
        if self._attempt is None or self._grid is None:
            return self._arrays(), None
        self._aggregate(replies)
        epsilon = self._epsilon()
        self._after_round(self._grid)
        return self._arrays(), epsilon

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask for nothing: the private evaluation is one of the stages in `aggregate_train`.

        Args:
            server_round, arrays, config, grid: As Flower passes them. None is used.
        """
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Return the job's private metrics, once, when its last stage is over.

        Args:
            server_round, replies: Unused, as `configure_evaluate` sends no message through Flower.
        """
        due, self._metrics_due = self._metrics_due, False
        return (MetricRecord(dict(self._learner.metrics())) or None) if due else None

    def end(self, grid: Grid, reason: str) -> None:
        """Stop the run for good. With a `key`, the sites free what they hold and sign for the rest.

        Args:
            grid: Carries messages to the sites.
            reason: Follows "The run stopped early:".
        """
        self.stopped = reason
        self._ahead.clear()
        self._collect_last_receipts(grid)

    def run(self) -> Run:
        """Return the result as it stands, with the planned ε however early the run stopped.

        Raises:
            InputError: If the job has nothing to show yet.
        """
        self._catch_up()
        return finished_run(
            self.plan,
            self.gate,
            self._progress(),
            self._earlier or self._learner.result(),
            stopped=self.stopped or ("its caller did not finish the plan" if self._ahead else None),
            seeded=self._random.seed is not None,
            key=self._key,
        )

    def save(self, *, now: bool = True) -> None:
        """Write the checkpoint, if there is one.

        Args:
            now: If false, write it only if that would not slow the run.
        """
        if self._checkpoint and self.attendance.names:
            self._checkpoint.save(lambda: (self._progress(), self._learner.state()), now=now)

    @property
    def history(self) -> list[PastAttempt]:
        """The rounds so far, lost ones included."""
        return self._history.rounds

    @property
    def epsilon(self) -> float:
        """At least what the run has spent so far. It never falls."""
        return self._spending.epsilon

    @property
    def rounds_used(self) -> int:
        """How many rounds have been charged, lost ones included."""
        return sum(self.gate.used(release.purpose) for release in self.plan.round_releases)

    @property
    def _learner(self) -> Learner:
        if not self.attendance.names:
            raise InputError("the run has not begun, so it has no result")
        return self._made_learner

    @cached_property
    def _made_learner(self) -> Learner:
        study, sites = self.plan.study, tuple(self.attendance.names.values())
        factor = self._noise_factor or noise_factor(
            study.trust or "central", len(sites), study.colluders
        )
        by_site = {stage.name for stage in self.job.stages if stage.by_site}
        noise = {
            r.purpose: r.noise_multiplier * (1 if r.purpose in by_site else factor)
            for r in self.plan.releases
        }
        return self.job.learner(Outlook(sites, noise))

    def _adopt(self, plan: Plan) -> None:
        self.plan, self.gate = plan, plan.gate(self._ledger)
        self.job = job_for(plan.study, self._model)
        self._spending = Spending(self.gate, self.job.stages)
        # A stage is over for good once a later one has been charged.
        begun = [n for n, stage in enumerate(self.job.stages) if self.gate.used(stage.name)]
        self._ahead = deque(self.job.stages[max(begun, default=0) :])

    def _begin(self, grid: Grid) -> None:
        self.plan.check_stages()
        self.attendance.form(grid, self._timeout)
        offers = self.attendance.offers
        if offers.plan is not self.plan:
            self._adopt(offers.plan)
        if self._checkpoint and self.gate.attempt:  # one is written before the first charge
            self.attendance.names = {}
            raise self._checkpoint.unusable("missing")
        self._noise_factor = offers.roster.noise_factor if offers.roster else None
        self.save()
        self._on_progress(Progress(self._ahead[0].name, 0, self.plan.rounds, 0.0))

    def _start_from(self, arrays: ArrayRecord | None) -> None:
        if arrays and (self.job.needs_start or not self.rounds_used):
            start = np.concatenate([array.ravel() for array in arrays.to_numpy_ndarrays()])
            self.job.check_start(start)
            self._start = start
        elif self._start is None:
            self.job.check_given(None)

    def _next_round(self, grid: Grid, *, expected: bool) -> Iterable[Message] | None:
        """The next round's messages. If the caller `expected` one and there is none, note why."""
        if due := self._advance(grid):
            return self._ask(*due, grid)
        if expected and self.rounds_used == self.plan.rounds:
            self.stopped = "the budget ran out: the plan has no round left"
        return None

    def _after_round(self, grid: Grid) -> None:
        if self.rounds_used == self.plan.rounds:
            self._advance(grid)

    def _advance(self, grid: Grid) -> tuple[Stage[Any], Question] | None:
        """Carry out whatever comes before the next round, and give that round's question."""
        if not self._ahead:
            return None
        if not self.attendance.names:
            self._begin(grid)
        self._learner.start = self._start
        while self._ahead:
            stage = self._ahead[0]
            question = self._learner.ask(stage.name) if self.gate.remaining(stage.name) else None
            if question is None:
                self._drop_false_counts(self._ahead.popleft().name)
            elif stage.has_rounds:
                return stage, question
            else:
                messages = self._ask(stage, question, grid)
                self._aggregate(grid.send_and_receive(messages, timeout=self._timeout))
        self._collect_last_receipts(grid)
        self._metrics_due = True
        return None

    def _ask(self, stage: Stage[Any], question: Question, grid: Grid) -> Iterable[Message]:
        inquiry, name = Inquiry(self.plan, stage, question), stage.name
        inquiry.statistic  # noqa: B018  # a question that does not fit must fail before its charge
        # For the sake of a site that is gone by the end.
        self._collect_receipts(grid, self._answered - self._asked_for_receipts)
        self._asked_for_receipts |= self._answered
        nodes = self.attendance.present(
            grid,
            self._timeout,
            partial(inquiry.dry_run, grid, timeout=self._timeout),
            last_chance=self.gate.remaining(name) == 1 and not self._history.has_any(name),
        )
        charge, roster = self.gate.charge(name), self.attendance.offers.roster
        self._on_charge()
        number = self.rounds_used if stage.has_rounds else self.gate.used(name)
        self._attempt = Attempt(inquiry, charge, number, nodes, roster, self._counts)
        return self._attempt.messages(self._timeout)

    def _aggregate(self, replies: Iterable[Message]) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt is None or self._grid is None:
            return
        stage, names = attempt.stage, self.attendance.names
        verdict = judged(attempt, replies, self._grid, list(names), self._random, self._on_release)
        self._answered = present = attempt.tally.present
        if verdict.release:
            self._learner.note_sites(stage.name, {names[node] for node in present})
            self._learner.absorb(stage.name, verdict.release)
            if not stage.by_site:
                self._fewest = min(self._fewest, len(present))
        suspects = dict.fromkeys(present if verdict.lost == IMPOSSIBLE_TOTAL else (), verdict.lost)
        self.attendance.note(present - suspects.keys(), verdict.faults | suspects)
        past = PastAttempt(
            attempt.number,
            self.epsilon,
            attempt.clip,
            tuple(name for node, name in names.items() if node not in present),
            stage.name,
            verdict.lost,
            {names[node]: why for node, why in sorted(verdict.faults.items())},
        )
        self._history.add(stage, past)
        self.save(now=not stage.has_rounds)
        self._on_progress(Progress(stage.name, self.rounds_used, self.plan.rounds, self.epsilon))

    def _drop_false_counts(self, stage: str) -> None:
        while outlier := self._counts.drop_outlier(stage):
            self._learner.forget(stage, outlier[0])
            self._history.lose(stage, outlier[1].number, IMPOSSIBLE_TOTAL)
            self.save()

    def _catch_up(self) -> None:
        sites = tuple(self.attendance.names.values())
        self._history.catch_up(self.job.stages, self.gate, self.epsilon, sites)

    def _collect_last_receipts(self, grid: Grid) -> None:
        if self._key and self.gate.attempt and not self.upgraded:
            result = self._result_hash()
            self.attendance.await_all(grid)
            self._collect_receipts(grid, self.attendance.names, result)

    def _collect_receipts(
        self, grid: Grid, nodes: Collection[int], result: str | None = None
    ) -> None:
        if self._key and (nodes := set(nodes) & set(grid.get_node_ids())):
            receipts = collect_receipts(grid, self.plan, nodes, self._timeout, result)
            self._receipts |= receipts
            self._on_receipts(receipts)

    def _result_hash(self) -> str:
        self.save()  # a site signs one result only, so a crash must lead to the same one
        try:
            return result_hash(self._learner.result())
        except InputError:
            return ""

    def _progress(self) -> SavedProgress:
        return SavedProgress(
            attempts=self.gate.attempt,
            fewest=self._fewest,
            receipts=self._receipts,
            sites=self.attendance.names,
            history=tuple(self.history),
            other_attempts=None if self._history.others is None else tuple(self._history.others),
            left_out=self.attendance.left_out,
            counts=tuple(self._counts.released),
            trust=self.plan.study.trust,
            noise_factor=self._noise_factor,
        )

    def _restore(self, checkpoint: Checkpoint, progress: SavedProgress, arrays: Arrays) -> None:
        if progress.attempts > self.gate.attempt:
            raise LedgerError("the ledger has lost entries, so nothing is released")
        self.attendance.names, self.attendance.left_out = dict(progress.sites), progress.left_out
        self._history = History(progress.history, progress.other_attempts)
        self._counts = UnitCounts(progress.counts)
        self._catch_up()
        self._fewest, self._receipts = progress.fewest, dict(progress.receipts)
        self._noise_factor = progress.noise_factor
        if self.plan.is_current and not progress.begun_by_earlier_release:
            try:
                self._learner.restore(arrays)
            except (ValueError, LookupError):
                raise checkpoint.unusable("damaged") from None
        else:  # its stages, or what they ask, have changed
            self._earlier, self._checkpoint = self.job.earlier_result(arrays), None
            self.stopped = "Hushfed was upgraded while it was under way"
            self._ahead.clear()

    def _arrays(self) -> ArrayRecord:
        parameters = self._learner.parameters() if self.attendance.names else None
        return ArrayRecord() if parameters is None else pack(parameters)

    def _epsilon(self) -> MetricRecord:
        return MetricRecord({"epsilon": self.epsilon})

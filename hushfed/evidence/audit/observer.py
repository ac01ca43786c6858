"""Watching one stage of a real run: its releases, and the replies that the coordinator can read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from hushfed.client import Site, client_app
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.noise import Noised
from hushfed.protos.messages import Request, sum_in
from hushfed.server import LocalGrid, PrivateStrategy
from hushfed.task.data.sums import Statistic
from hushfed.task.errors import InputError
from hushfed.task.jobs.job import Job, Learner, Outlook, Question
from hushfed.task.jobs.result import JobResult
from hushfed.task.jobs.table import job_for
from hushfed.task.model import Array, Vector
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.roster import parse_roster


@dataclass(frozen=True)
class Observed:
    """One stage of one run. Every array has a row for each attempt.

    Attributes:
        released: The noised totals.
        inbox: Unless the coordinator is trusted, the first site's replies; and those less the
            second site's, which cancels any noise that the two have in common.
        requests: What the sites were asked.
    """

    released: Array
    inbox: list[Array]
    requests: list[Request]


def observe(plan: Plan, stage: str, sites: Sequence[Site], question: Question) -> Observed:
    """Run one stage with the real strategy and client, asking `question` at each attempt."""
    app, totals = _TappedApp(plan, stage, sites), []

    def keep(name: str, release: Noised) -> None:
        if name == stage:
            totals.append(release.total)
        if len(totals) == plan.release(stage).count:
            raise _StageOver

    with Ledger(None) as ledger, suppress(_StageOver):
        strategy = _Strategy(plan, ledger, on_release=keep)
        strategy.questions = {stage: question}
        strategy.start(LocalGrid(app, len(sites)))
    first, second = np.array(app.replies[:2])
    inbox = [] if plan.study.trust == "central" else [first, first - second]
    return Observed(np.array(totals), inbox, app.requests)


def statistic_of(plan: Plan, request: Request) -> Statistic:
    """The sum that a request asks for. Anyone can work it out, as the request is public."""
    stage = next(stage for stage in job_for(plan.study).stages if stage.name == request.stage)
    return stage.statistic(stage.query.model_validate_json(request.query), request.parameters)


class _StageOver(Exception):
    """Ends a run early: later stages would only take time, or find too few records."""


class _Script(Learner):
    """Asks the same questions whatever the answers, and learns nothing."""

    def __init__(self, job: Job, questions: Mapping[str, Question]) -> None:
        super().__init__(job, Outlook((), {}))
        self._questions = questions

    def ask(self, stage: str) -> Question | None:
        return self._questions.get(stage)

    def result(self) -> JobResult:
        raise InputError("an audit's run has no result")


class _Strategy(PrivateStrategy):
    """The product's strategy. The `questions`, by stage, replace those of the job's learner."""

    questions: Mapping[str, Question]

    @cached_property
    def _made_learner(self) -> Learner:
        return _Script(self.job, self.questions)


class _TappedApp(ClientApp):
    """The product's app, with a copy of one stage's replies as the coordinator can read them."""

    def __init__(self, plan: Plan, stage: str, sites: Sequence[Site]) -> None:
        super().__init__()
        self.replies: list[list[Vector]] = [[] for _ in sites]
        self.requests: list[Request] = []
        self._plan, self._stage = plan, stage
        self._bounds: dict[str, float] = {}
        self._app = client_app(lambda context: sites[_place(context)], local=True)

    def __call__(self, message: Message, context: Context) -> Message:
        reply = self._app(message, context)
        if (request := Request.of(message)).stage == self._stage:
            values, place = sum_in(reply), _place(context)
            self.replies[place].append(self._decoded(values, request) if request.roster else values)
            self.requests += [] if place else [request]
        return reply

    def _decoded(self, masked: Array, request: Request) -> Vector:
        if request.query not in self._bounds:
            self._bounds[request.query] = statistic_of(self._plan, request).bound
        noise = self._plan.release(self._stage).noise_multiplier
        return parse_roster(request.roster).ring(noise, self._bounds[request.query]).decode(masked)


def _place(context: Context) -> int:
    return int(context.node_config["partition-id"])

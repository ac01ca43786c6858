"""An empirical audit: canaries go through the real pipeline, and an attacker looks for them.

Each canary is a record whose gradient lies along a coordinate of its own, so one run holds many
independent trials. A coin decides which canaries are in the data.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from numpy.typing import NDArray

from hushfed.client import Site, client_app
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.mechanisms.trust import TRUSTS, Trust
from hushfed.evidence.audit_bounds import Rates
from hushfed.protos.messages import Request, sum_in
from hushfed.server import LocalGrid, PrivateStrategy
from hushfed.task.data.records import array_records
from hushfed.task.jobs.train.gradients import TRAINING
from hushfed.task.model import Array, Vector
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.protocol.roster import parse_roster
from hushfed.task.study import Study

FALSE_ALARM = 1e-4  # the chance that any bound of a whole audit is wrong
RUNS, CANARIES, SITES = 40, 1000, 3

_CLIP = 2.0  # not 1, where noise that forgets the clip would pass
_INPUT = 1000  # a canary's gradient is half of this
STUDY = Study(
    input_shape=(CANARIES,),
    classes=("0", "1"),
    epsilon=4,
    rounds=20,
    sampling_rate=0.25,
    clip=_CLIP,
    holdout=0,
    colluders=0,  # so that the total under masks has no noise to spare
    optimizer="sgd",
    learning_rate=1e-9,  # so that the model never learns a canary, which would shrink its gradient
)


@dataclass(frozen=True)
class Finding:
    """`passed` and `plain_bound` assume only independent trials; see `Rates` for `lower_bound`."""

    trust: Trust
    claimed: float
    lower_bound: float
    plain_bound: float
    trials: int
    passed: bool


def audit(trust: Trust) -> Finding:
    """Attack one trust mode. It gets an equal share of `FALSE_ALARM`."""
    plan = make_plan(STUDY.replace(trust=trust))
    members = np.random.default_rng().random((RUNS, CANARIES)) < 0.5
    guesses = np.hstack([np.array(list(_guesses(plan, planted))) for planted in members])
    rates = Rates.of(guesses, members.ravel(), FALSE_ALARM / len(TRUSTS))
    return Finding(
        trust,
        claimed=plan.epsilon(),
        lower_bound=rates.fitted_epsilon(plan.releases, STUDY.delta),
        plain_bound=rates.epsilon(STUDY.delta),
        trials=members.size,
        passed=not rates.refute(plan.releases),
    )


def _guesses(plan: Plan, planted: NDArray[np.bool_]) -> Iterator[NDArray[np.bool_]]:
    """Each test's verdict on each canary of one run. The thresholds depend on the plan alone."""
    deviation = plan.release(TRAINING).noise_multiplier * _CLIP * math.sqrt(STUDY.rounds)
    thresholds = [_CLIP / 2, *(deviation * np.array([0.25, 0.5, 1, 2]))]
    for view in _views(plan, planted):
        rounds = view[:, :CANARIES]
        yield from (rounds.sum(axis=0) > threshold for threshold in thresholds)
        # If the noise repeats, nothing but a canary moves its coordinate between rounds.
        yield np.ptp(rounds, axis=0) > _CLIP / 2


def _views(plan: Plan, planted: NDArray[np.bool_]) -> list[Array]:
    """What the observer can work out from one run. A view has a row for each round."""
    inputs = np.eye(CANARIES, dtype=np.int16)[planted] * _INPUT
    released, replies = _run(plan, inputs)
    # A difference cancels any noise that two runs, or two sites, have in common.
    views = [released, released - _run(plan, np.zeros_like(inputs))[0]]
    if plan.study.trust != "central":  # only then is the coordinator's inbox protected
        views += [replies[0], replies[0] - replies[1]]
    return views


def _run(plan: Plan, inputs: Array) -> tuple[Array, Array]:
    """The released totals and each site's replies, with every record at the first site."""
    app = _TappedApp(plan, [_site(inputs), *(_site(inputs[:0]) for _ in range(SITES - 1))])
    totals = []

    def keep(stage: str, release: Noised) -> None:
        if stage == TRAINING:
            totals.append(release.total)

    with Ledger(None) as ledger:
        PrivateStrategy(plan, ledger, on_release=keep).start(LocalGrid(app, SITES))
    return np.array(totals), np.array(app.replies)


def _site(inputs: Array) -> Site:
    return Site(lambda study: array_records(inputs, np.zeros(len(inputs), int), study), None)


class _TappedApp(ClientApp):
    """The product's app, with a copy of each training reply as the coordinator can read it."""

    def __init__(self, plan: Plan, sites: list[Site]) -> None:
        super().__init__()
        self.replies: list[list[Vector]] = [[] for _ in sites]
        self._noise = plan.release(TRAINING).noise_multiplier
        self._app = client_app(lambda context: sites[_place(context)], local=True)

    def __call__(self, message: Message, context: Context) -> Message:
        reply = self._app(message, context)
        if (request := Request.of(message)).parameters is not None:
            values = sum_in(reply)
            if request.roster:
                values = parse_roster(request.roster).ring(self._noise, _CLIP).decode(values)
            self.replies[_place(context)].append(values)
        return reply


def _place(context: Context) -> int:
    return int(context.node_config["partition-id"])

"""Canaries in the training stage, held against the whole plan's privacy curve.

Each canary is a record whose gradient lies along a coordinate of its own, so one run holds many
independent trials. A coin decides which canaries are in the data.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hushfed.client import Site
from hushfed.dp.mechanisms.trust import Trust
from hushfed.evidence.audit.observer import Observed, observe
from hushfed.evidence.audit.outcomes import DELTA, CanaryFinding
from hushfed.evidence.audit.rates import Rates
from hushfed.task.data.records import array_records
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.jobs.job import Question
from hushfed.task.jobs.train.gradients import TRAINING, TrainingQuery
from hushfed.task.model import Array
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.study import Study

RUNS, CANARIES, SITES = 40, 1000, 3

_CLIP = 2.0  # not 1, where noise that forgets the clip would pass
_INPUT = 1000  # a canary's gradient is half of this
STUDY = Study(
    input_shape=(CANARIES,),
    classes=("0", "1"),
    epsilon=4,
    delta=DELTA,
    rounds=20,
    sampling_rate=0.25,
    clip=_CLIP,
    holdout=0,
    colluders=0,  # so that the total under masks has no noise to spare
)
# A model that never learns, and finds both labels alike: another could shrink a gradient.
_QUESTION = Question(TrainingQuery(encoding=Encoding(), clip=_CLIP), np.zeros(CANARIES + 1))


def audit_training(trust: Trust, error: float) -> CanaryFinding:
    """Attack one trust mode. Correct code fails with a chance of at most `error`."""
    plan = make_plan(STUDY.replace(trust=trust))
    members = np.random.default_rng().random((RUNS, CANARIES)) < 0.5
    guesses = np.hstack([np.array(list(_guesses(plan, planted))) for planted in members])
    rates = Rates.of(guesses, members.ravel(), error)
    return CanaryFinding.of(trust, rates, plan.releases, members.size)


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
    seen, control = _run(plan, inputs), _run(plan, np.zeros_like(inputs))
    # The difference cancels any noise that two runs have in common.
    return [seen.released, seen.released - control.released, *seen.inbox]


def _run(plan: Plan, inputs: Array) -> Observed:
    sites = [_site(inputs), *(_site(inputs[:0]) for _ in range(SITES - 1))]
    return observe(plan, TRAINING, sites, _QUESTION)


def _site(inputs: Array) -> Site:
    return Site(lambda study: array_records(inputs, np.zeros(len(inputs), int), study), None)

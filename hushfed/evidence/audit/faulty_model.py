"""A custom model that fails on one record, against guarded sites with and without that record."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from flwr.app import Message

from hushfed.evidence.audit.guarded import GuardedSite, plan_with_noise
from hushfed.evidence.audit.outcomes import GuardFinding
from hushfed.protos.messages import Failure, sum_in
from hushfed.task.data.records import array_records
from hushfed.task.data.units import unit_draws
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.jobs.job import Query
from hushfed.task.jobs.train.gradients import TRAINING, TrainingQuery
from hushfed.task.jobs.train.metrics.query import EVALUATION, EvaluationQuery
from hushfed.task.model import Array, Vector
from hushfed.task.study import Study

_ROWS, _CAP, _NOISE = 60, 3, 20.0
_RAISE, _NAN = 0, 1
_ENCODING = Encoding(label=Scale(centre=0, spread=1))
_QUERIES: list[tuple[str, Query]] = [
    (TRAINING, TrainingQuery(encoding=_ENCODING, clip=1)),
    (TRAINING, TrainingQuery(encoding=_ENCODING, clip=1, count_share=0.1)),
    (EVALUATION, EvaluationQuery(encoding=_ENCODING)),
]
_STUDY = Study(
    input_shape=(1,),
    label_range=(-1, 1),
    model="custom",
    trust="local",  # masks would turn a NaN into a number like any other
    rounds=4,
    sampling_rate=1,
    holdout=0.5,
)


class _FaultyModel:
    """A record's input is its number. The weights name the record to fail on, and how."""

    def __init__(self) -> None:
        self.failures = 0

    def initial_parameters(self) -> Vector:
        return np.array([-1.0, _RAISE])

    def clipped_sum(self, parameters: Vector, inputs: Array, targets: Array, clip: float) -> Vector:
        return np.full(2, self.predict(parameters, inputs).sum())

    def predict(self, parameters: Vector, inputs: Array) -> Array:
        named = inputs[:, 0] == parameters[0]
        self.failures += int(named.any())
        if named.any() and parameters[1] == _RAISE:
            raise ValueError("this is the record")
        return np.where(named, np.nan, 0.0)


def failing_records(scratch: Path, error: float) -> Iterator[GuardFinding]:
    """Nothing here is left to chance, so none of `error` is used."""
    inputs, targets, model = np.arange(1.0, _ROWS + 1)[:, None], np.zeros(_ROWS), _FaultyModel()
    present = GuardedSite(scratch, (inputs, targets), max_epsilon=_CAP, model=model)
    # A stage sees only the units that are held out, or only the others: each needs its record.
    draws = unit_draws(array_records(inputs, targets, _STUDY), present.key)
    rows = {EVALUATION: int(draws.argmin()), TRAINING: int(draws.argmax())}
    rest = np.delete(inputs, list(rows.values()), 0), np.delete(targets, list(rows.values()))
    absent = GuardedSite(scratch, rest, max_epsilon=_CAP, model=model)
    plan = plan_with_noise(_STUDY, _NOISE)

    def compare(check: str, fault: int) -> GuardFinding:
        for stage, query in _QUERIES:
            weights, before = np.array([inputs[rows[stage], 0], fault]), model.failures
            without = _form(absent.answer(absent.request(plan, stage, query, weights)))
            with_it = _form(present.send(present.request(plan, stage, query, weights)))
            if with_it != without:
                return GuardFinding(check, False, f"{stage}: {with_it}, and without it {without}")
            if model.failures == before:
                return GuardFinding(check, False, f"{stage}: the model never met the record")
        return GuardFinding(check, True, "replies of the same kind, size and type")

    yield compare("model gives NaN", _NAN)
    yield compare("model raises", _RAISE)


def _form(reply: Message) -> str:
    """All of a reply but its values."""
    if reply.has_error():
        return f"refused as {Failure.of(reply).name}"
    total = sum_in(reply)
    finite = "finite" if np.isfinite(total).all() else "not finite"
    return f"{'+'.join(reply.content)} of {total.size} {total.dtype} ({finite})"

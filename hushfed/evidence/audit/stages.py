"""Canaries in a table's stages, each held against its stage's own curve.

Each canary is a row that falls in a histogram's cells of its own, or has a direction of its own in
the additive model's gradient, so one run holds many independent trials. Each stage has a table and
a query with which a canary uses nearly all the bound.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushfed.client import Site
from hushfed.dp.mechanisms.trust import Trust
from hushfed.evidence.audit.observer import Observed, observe, statistic_of
from hushfed.evidence.audit.outcomes import DELTA, CanaryFinding
from hushfed.evidence.audit.rates import Rates
from hushfed.task.data.records import Records, table_records
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.axes import Axis
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.encoding.knots import MAX_KNOTS
from hushfed.task.encoding.survey import CELL_HIGHS
from hushfed.task.jobs.encoding_stages import SCALES, SURVEY, ScalesQuery, SurveyQuery
from hushfed.task.jobs.job import Question
from hushfed.task.jobs.train.calibration import SCORES, ScoresQuery
from hushfed.task.jobs.train.gradients import TRAINING, TrainingQuery
from hushfed.task.jobs.train.metrics.query import EVALUATION, EvaluationQuery
from hushfed.task.jobs.train.metrics.two_classes import MAX_BINS
from hushfed.task.model import Array
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.study import Study
from hushfed.task.tables import read_table

RUNS = 64
ADDITIVE = f"{TRAINING} (additive)"

# On a scale where a canary adds 1 to its score.
_THRESHOLDS = (0.5, 1.0, 1.5, 2.0)
_KNOTS = (np.arange(MAX_KNOTS) - MAX_KNOTS / 2) / 8  # which no step of the model rounds
# The model whose logit is its one column, from −8 to 8.
_ENCODING, _WEIGHTS = Encoding(numbers={"logit": Scale(centre=0, spread=2)}), np.array([4.0, 0.0])
_STUDY = Study(
    label="outcome",
    classes=("0", "1"),
    delta=DELTA,
    colluders=0,  # so that the total under masks has no noise to spare
    model="linear",
    rounds=1,
    sampling_rate=1,
)


@dataclass(frozen=True)
class _Table:
    """A study, its rows, and the question that gives each of them values of its own.

    Rows that are `orthogonal` share their cells, but add vectors at right angles to each other.
    """

    stage: str
    study: Study
    canaries: Records
    question: Question
    orthogonal: bool = False


def audit_stage(name: str, trust: Trust, error: float) -> CanaryFinding:
    """Attack one of `STAGES` in one mode. Correct code fails with a chance of at most `error`."""
    table = STAGES[name]()
    plan = make_plan(table.study.replace(trust=trust))
    scorer = _Scorer(plan, table)
    members = np.random.default_rng().random((RUNS, len(table.canaries))) < 0.5

    def scores(planted: Array) -> Array:
        rows = table.canaries.take(planted.nonzero()[0])
        # Each site has a new key in each run, and so new masks.
        sites = [_site(rows), _site(rows.made_up(0)), _site(rows.made_up(0))]
        return scorer.scores(observe(plan, table.stage, sites, table.question))

    views = np.hstack([scores(planted) for planted in members])
    guesses = np.vstack([views > threshold for threshold in _THRESHOLDS])
    rates = Rates.of(guesses, members.ravel(), error)
    return CanaryFinding.of(trust, rates, [plan.release(table.stage)], members.size)


class _Scorer:
    """Reads each canary's own cells: its score is 1 if it is there and 0 if not, plus noise."""

    def __init__(self, plan: Plan, table: _Table) -> None:
        self._plan, self._canaries, self._orthogonal = plan, table.canaries, table.orthogonal
        self._weights: dict[str, Array] = {}

    def scores(self, seen: Observed) -> Array:
        """A row for each view of the run, and a column for each canary."""
        for request in seen.requests:
            if request.query not in self._weights:
                self._weights[request.query] = self._own_cells(statistic_of(self._plan, request))
        views = np.array([seen.released, *seen.inbox])
        each = [views[:, n] @ self._weights[r.query].T for n, r in enumerate(seen.requests)]
        return np.asarray(np.mean(each, axis=0))

    def _own_cells(self, statistic: Statistic) -> Array:
        rows = np.arange(len(self._canaries))[:, None]
        added = np.array([statistic.total(self._canaries.take(row)) for row in rows])
        if not self._orthogonal:
            # A shared cell, such as the count of units, would tie one trial to another.
            added[:, np.count_nonzero(added, axis=0) > 1] = 0
        squares = np.vecdot(added, added)[:, None]
        return np.asarray(added / np.where(squares > 0, squares, 1))


def _additive_table() -> _Table:
    """Each canary has a category of its own, and a gradient of 250 clips.

    With the intercept, the functions of equal categories make an orthogonal matrix.
    """
    names = [f"canary {n}" for n in range(64)]
    listed = {"word": {"categories": names[:-1]}}  # the last canary has the cell for all else
    study = _STUDY.replace(model="additive", epsilon=8.5, columns=listed)
    shares = (1 / len(names),) * len(names)
    axis = Axis(column="word", codes=tuple(range(len(names) - 1)), shares=shares, doubt=1e-9)
    query = TrainingQuery(encoding=Encoding(axes=(axis,), terms=((0,),)), clip=2)
    parameters = np.repeat([0.0, 125.0], len(names))  # the coefficients, then the weights
    canaries = _rows(study, {"word": names})
    return _Table(TRAINING, study, canaries, Question(query, parameters), orthogonal=True)


def _survey_table() -> _Table:
    """Each canary has a power of 4 in six columns, and a hash bucket in two."""
    numbers, words = [f"number {n}" for n in range(6)], ["word 0", "word 1"]
    columns = dict.fromkeys(numbers, "number") | dict.fromkeys(words, "category")
    study = _STUDY.replace(epsilon=22, columns=columns)
    powers = CELL_HIGHS[CELL_HIGHS > 0]
    values = 0.75 * np.concatenate([-powers, powers])
    texts = [f"canary {n}" for n in range(len(values))]
    canaries = _rows(study, dict.fromkeys(numbers, values) | dict.fromkeys(words, texts))
    return _Table(SURVEY, study, canaries, Question(SurveyQuery()))


def _scales_table() -> _Table:
    """Each canary is at one of the knots in four columns."""
    numbers = [f"number {n}" for n in range(4)]
    study = _STUDY.replace(epsilon=36, columns=dict.fromkeys(numbers, "number"))
    query = ScalesQuery(knots=dict.fromkeys(range(len(numbers)), tuple(_KNOTS)))
    return _Table(SCALES, study, _rows(study, dict.fromkeys(numbers, _KNOTS)), Question(query))


def _scores_table() -> _Table:
    """Each canary's score is at one of the knots."""
    study = _STUDY.replace(epsilon=110, columns={"logit": "number"})
    query = ScoresQuery(encoding=_ENCODING, knots=tuple(_KNOTS))
    return _Table(SCORES, study, _rows(study, {"logit": _KNOTS}), Question(query, _WEIGHTS))


def _evaluation_table() -> _Table:
    """Each canary has one bin of one class."""
    study = _STUDY.replace(epsilon=24, columns={"logit": "number"})
    marks = np.linspace(-4, 4, 2 * MAX_BINS + 1)
    edges, middles = marks[2:-1:2], marks[1::2]
    canaries = _rows(study, {"logit": np.tile(middles, 2), "outcome": np.repeat([0, 1], MAX_BINS)})
    query = EvaluationQuery(encoding=_ENCODING, edges=tuple(edges))
    return _Table(EVALUATION, study, canaries, Question(query, _WEIGHTS))


STAGES: dict[str, Callable[[], _Table]] = {
    ADDITIVE: _additive_table,
    SURVEY: _survey_table,
    SCALES: _scales_table,
    SCORES: _scores_table,
    EVALUATION: _evaluation_table,
}


def _rows(study: Study, columns: Mapping[str, Any]) -> Records:
    outcome = np.zeros(len(next(iter(columns.values()))), int)
    return table_records(read_table({"outcome": outcome, **columns}), study)[0]


def _site(records: Records) -> Site:
    return Site(lambda _: records, None)

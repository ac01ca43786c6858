"""Canaries in a table's survey, scales and evaluation, each held against its stage's own curve.

These stages release histograms. Each canary is a row that falls in cells of its own, so one run
holds many independent trials. Each stage has a table on which a canary uses nearly all the bound.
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
from hushfed.task.data.units import unit_draws
from hushfed.task.encoding.scales import MAX_POINTS
from hushfed.task.encoding.survey import CELL_HIGHS
from hushfed.task.jobs.encoding_stages import SCALES, SURVEY
from hushfed.task.jobs.train.evaluation import EVALUATION, MAX_BINS
from hushfed.task.model import Array, Vector
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.study import Study
from hushfed.task.tables import read_table

RUNS = 64

# On a scale where a canary adds 1 to its score.
_THRESHOLDS = (0.5, 1.0, 1.5, 2.0)
# A site's key decides who is held out. The guarantee holds for an attacker who knows that.
_CANARIES_KEY, _OTHERS_KEY = b"canaries", b"others"
_SPELLINGS = 40
_STUDY = Study(
    label="outcome",
    classes=("0", "1"),
    delta=DELTA,
    colluders=0,  # so that the total under masks has no noise to spare
    holdout=0.5,
    model="linear",
    rounds=1,
    sampling_rate=1,
    optimizer="sgd",
    learning_rate=1e-9,  # so that the model stays as it was given
)


@dataclass(frozen=True)
class _Table:
    """A study and its rows. The `others` steer the coordinator's queries, in no canary's cell."""

    study: Study
    canaries: Records
    others: Records
    start: Vector | None = None


def audit_stage(stage: str, trust: Trust, error: float) -> CanaryFinding:
    """Attack one of `STAGES` in one mode. Correct code fails with a chance of at most `error`."""
    table = STAGES[stage]()
    plan = make_plan(table.study.replace(trust=trust))
    scorer, others = _Scorer(plan, table.canaries), _site(table.others, _OTHERS_KEY)
    members = np.random.default_rng().random((RUNS, len(table.canaries))) < 0.5

    def scores(planted: Array) -> Array:
        rows = table.canaries.take(planted.nonzero()[0])
        # The empty site has a new key in each run, and so the first site has new masks.
        sites = [_site(rows, _CANARIES_KEY), _site(rows.made_up(0), None), others]
        return scorer.scores(observe(plan, stage, sites, table.start))

    views = np.hstack([scores(planted) for planted in members])
    guesses = np.vstack([views > threshold for threshold in _THRESHOLDS])
    rates = Rates.of(guesses, members.ravel(), error)
    return CanaryFinding.of(trust, rates, [plan.release(stage)], members.size)


class _Scorer:
    """Reads each canary's own cells: its score is 1 if it is there and 0 if not, plus noise."""

    def __init__(self, plan: Plan, canaries: Records) -> None:
        self._plan, self._canaries = plan, canaries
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
        # A shared cell, such as the count of units, would tie one trial to another.
        added[:, np.count_nonzero(added, axis=0) > 1] = 0
        squares = np.vecdot(added, added)[:, None]
        return np.asarray(added / np.where(squares > 0, squares, 1))


def _survey_table() -> _Table:
    """Each canary has a power of 4 in six columns, and a hash bucket in two."""
    numbers, words = [f"number {n}" for n in range(6)], ["word 0", "word 1"]
    columns = dict.fromkeys(numbers, "number") | dict.fromkeys(words, "category")
    study = _STUDY.replace(epsilon=16, columns=columns)
    powers = CELL_HIGHS[CELL_HIGHS > 0]
    values = 0.75 * np.concatenate([-powers, powers])
    texts = [f"canary {n}" for n in range(len(values))]
    canaries = _rows(study, dict.fromkeys(numbers, values) | dict.fromkeys(words, texts))
    return _Table(study, canaries, canaries.made_up(0))


def _scales_table() -> _Table:
    """Each canary has one of the points in four columns.

    The others fill the survey's two outermost cells, so that no noise can change the range.
    """
    numbers = [f"number {n}" for n in range(4)]
    study = _STUDY.replace(epsilon=25, columns=dict.fromkeys(numbers, "number"))
    points = np.linspace(-CELL_HIGHS[-1], CELL_HIGHS[-1], MAX_POINTS)
    canaries = _rows(study, dict.fromkeys(numbers, points[1:-1]))
    others = _rows(study, dict.fromkeys(numbers, points[[0, -1]].repeat(500)))
    return _Table(study, canaries, others)


def _evaluation_table() -> _Table:
    """Each canary is held out, and has one bin of one class. The model's logit is its column.

    The others are not held out, and are enough for the coordinator to ask for every bin.
    """
    reach = 6.0  # of the bins, in logits
    study = _STUDY.replace(epsilon=32, columns={"logit": {"range": (-reach, reach)}})
    middles = np.linspace(-reach, reach, 2 * MAX_BINS + 1)[1::2]
    logits, labels = np.tile(middles, 2), np.repeat([0, 1], MAX_BINS)
    # A row's content decides whether it is held out, so each canary takes a spelling that is.
    spellings = (logits[:, None] + 1e-6 * np.arange(_SPELLINGS)).ravel()
    rows = _rows(study, {"logit": spellings, "outcome": labels.repeat(_SPELLINGS)})
    held_out = (unit_draws(rows, _CANARIES_KEY) < study.holdout).reshape(-1, _SPELLINGS)
    canaries = rows.take(_SPELLINGS * np.arange(len(logits)) + held_out.argmax(axis=1))
    others = _rows(study, {"logit": np.linspace(-reach, reach, 20_000)})
    others = others.take((unit_draws(others, _OTHERS_KEY) >= study.holdout).nonzero()[0])
    return _Table(study, canaries, others, np.array([reach, 0.0]))


STAGES: dict[str, Callable[[], _Table]] = {
    SURVEY: _survey_table,
    SCALES: _scales_table,
    EVALUATION: _evaluation_table,
}


def _rows(study: Study, columns: Mapping[str, Any]) -> Records:
    outcome = np.zeros(len(next(iter(columns.values()))), int)
    return table_records(read_table({"outcome": outcome, **columns}), study)[0]


def _site(records: Records, key: bytes | None) -> Site:
    return Site(lambda _: records, None, key=key)

"""The job at the coordinator: choosing the bins, and pooling the releases into figures."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.special import expit, logit

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.encoding.fitting import EncodingFit
from hushfed.task.encoding.knots import Distribution
from hushfed.task.errors import InputError
from hushfed.task.jobs.encoding_stages import SURVEY, SurveyQuery
from hushfed.task.jobs.evaluate.figures import figures_for
from hushfed.task.jobs.evaluate.result import Evaluation, EvaluationFacts, Subset
from hushfed.task.jobs.evaluate.row_cap import ROWS, RowCap, RowsQuery, choose_cap
from hushfed.task.jobs.evaluate.sums import GROUPS, SITES, FiguresQuery, Spread, SpreadQuery
from hushfed.task.jobs.evaluate.unfamiliar import COLUMNS, Unfamiliar
from hushfed.task.jobs.job import SHORT_STAGE_ATTEMPTS, Job, Learner, Outlook, Query, Question
from hushfed.task.jobs.result import Arrays
from hushfed.task.jobs.train.calibration import SCORES
from hushfed.task.jobs.train.metrics.errors import ErrorHistograms
from hushfed.task.jobs.train.metrics.estimate import Estimate, counted
from hushfed.task.jobs.train.metrics.many_classes import even_edges
from hushfed.task.jobs.train.metrics.query import EVALUATION
from hushfed.task.jobs.train.metrics.two_classes import edges_for
from hushfed.task.model import Floats
from hushfed.task.models.predictor import Predictor
from hushfed.task.study import Study

_SCORE_REACH = 12  # logits, or a label's spreads: beyond them, scores count alike
_MOST_BINS = 12
# A run gives hundreds of intervals, each from a normal approximation to counts that may be small.
_MARGIN = 1.1
_ROUND_STEPS = np.outer(10.0 ** -np.arange(1, 10), [1, 0.5]).ravel()
_NO_PARAMETERS = np.empty(0)  # reading a sum takes none
_UNKNOWN = Estimate(None, None, None)

Present = tuple[bool, ...]  # for each of the run's sites


def counts_only(study: Study) -> Study:
    """A study whose survey counts units, their rows and their classes, and no column."""
    return Study(classes=study.classes, unit=study.unit)


class EvaluateLearner(Learner):
    """Releases that lack different sites describe different people, and are never pooled."""

    def __init__(
        self,
        job: Job,
        outlook: Outlook,
        predictor: Predictor,
        decision_weights: tuple[float, ...] | None,
        groups: Sequence[str],
        unfamiliar: Unfamiliar,
    ) -> None:
        super().__init__(job, outlook)
        self._study, self._predictor, self._groups = job.study, predictor, groups
        self._decision_weights, self._classes = decision_weights, len(job.study.classes or ())
        self._present: defaultdict[str, list[Present]] = defaultdict(list)
        self._unfamiliar = unfamiliar
        self._errors: list[Noised] = []
        self._result: Evaluation | None = None

    def ask(self, stage: str) -> Question:
        if stage == SURVEY:
            return Question(SurveyQuery())
        if stage == COLUMNS:
            return Question(Query())
        if stage == ROWS:
            return Question(self._rows_query)
        return Question(self._spread_query() if stage == SCORES else self._query, self.start)

    def note_sites(self, stage: str, sites: Collection[str]) -> None:
        self._present[stage].append(tuple(site in sites for site in self.outlook.sites))

    def absorb(self, stage: str, release: Noised) -> None:
        super().absorb(stage, release)
        self._result = None
        if len(self._present[stage]) < len(self.releases[stage]):
            self.note_sites(stage, self.outlook.sites)
        if stage == SCORES:
            parts = Spread(self._predictor, _NO_PARAMETERS, self._spread_query()).split(release)
            last = len(self.releases[SCORES]) == SHORT_STAGE_ATTEMPTS
            self._scores.absorb(parts["scores"], last=last)
            self._errors += [parts["errors"]] if "errors" in parts else []

    def forget(self, stage: str, place: int) -> None:
        super().forget(stage, place)
        del self._present[stage][place]

    def state(self) -> Arrays:
        noted = {f"present.{name}": np.array(rows) for name, rows in self._present.items() if rows}
        return super().state() | noted

    def restore(self, arrays: Arrays) -> None:
        for stage in self._stages:
            rows = arrays.get(f"present.{stage.name}", np.empty(0))
            self._present[stage.name] = [tuple(row) for row in rows.tolist()]
        super().restore(arrays)

    def metrics(self) -> dict[str, float]:
        estimates = self.result().facts.overall.metrics
        return {name: e.value for name, e in estimates.items() if e.value is not None}

    def result(self) -> Evaluation:
        if self._result is None:
            with np.errstate(all="ignore"):
                self._result = Evaluation(self._study, self._facts())
        return self._result

    def _facts(self) -> EvaluationFacts:
        sites, by_site, by_group = self.outlook.sites, self._by_site(SITES), self._pooled(GROUPS)
        totals = [pooled] if (pooled := self._pooled(EVALUATION)) else []
        groups: list[Noised] = []
        if by_group:
            rows = by_group[1].total.reshape(len(self._groups), -1)
            groups = [Noised(row, by_group[1].deviation) for row in rows]
            totals.append((by_group[0], _added(groups)))
        if by_site:
            totals.append((tuple(s in by_site for s in sites), _added(list(by_site.values()))))
        if not totals:
            raise InputError("no attempt at scoring the model counted, so there are no figures")
        present = max((who for who, _ in totals), key=sum)
        everyone = _combined([total for who, total in totals if who == present])
        overall, included = self._subset(everyone, everyone), list(compress(sites, present))
        people = overall.metrics["rows"]
        if self._study.unit:
            survey = self._pooled(SURVEY)
            people = counted(*self._fit.units) if survey and survey[0] == present else _UNKNOWN
        if len(included) == 1:
            by_site[included[0]] = everyone
        in_groups = by_group[0] if by_group else present
        of_groups = everyone if in_groups == present else _added(groups)
        return EvaluationFacts(
            people=people,
            overall=overall,
            groups={
                name: self._subset(total, of_groups)
                for name, total in zip(self._groups, groups, strict=False)
            },
            by_site={
                name: self._subset(total, everyone if name in included else total)
                for name, total in by_site.items()
            },
            not_in_overall=tuple(site for site in sites if site not in included),
            not_in_groups=tuple(compress(sites, np.logical_not(in_groups))),
            not_by_site=tuple(site for site in sites if site not in by_site),
            rows_per_unit=self._cap.rows if self._study.unit else None,
            unfamiliar={
                site: columns
                for site, total in self._by_site(COLUMNS).items()
                if (columns := self._unfamiliar.columns(total))
            },
        )

    def _subset(self, total: Noised, everyone: Noised) -> Subset:
        figures = figures_for(self._predictor, _NO_PARAMETERS, self._query, self._decision_weights)
        # However little the noise, a count of none does not show that there could be none.
        deviation = math.hypot(total.deviation, bool(self._classes), self._cap.deviation)
        measured = figures.read(_discounted(Noised(total.total, deviation)), _discounted(everyone))
        (count, noise), each = measured.count, self._cap.rows * _MARGIN**2
        sampling = math.sqrt(max(count, 0)) * (self._cap.rows > 1)
        metrics = {
            name: replace(found, guess=None) if found.value is None else found
            for name, found in measured.assessment.estimates.items()
        }
        return Subset(
            metrics={"rows": counted(each * count, each * math.hypot(noise, sampling))} | metrics,
            beats_guessing=measured.assessment.beats_guessing,
            calibration=measured.calibration,
            thresholds=measured.thresholds,
        )

    def _pooled(self, stage: str) -> tuple[Present, Noised] | None:
        """The average of the stage's releases that have the most sites, and which those are."""
        if not (times := Counter(self._present[stage])):
            return None
        best = max(times, key=lambda who: (sum(who), times[who]))
        same = (who == best for who in self._present[stage])
        return best, average(list(compress(self.releases[stage], same)))

    def _by_site(self, stage: str) -> dict[str, Noised]:
        found = {}
        for n, site in enumerate(self.outlook.sites):
            own = [Noised(release.total[n], release.deviation) for release in self.releases[stage]]
            if answered := [sum_ for sum_ in own if np.isfinite(sum_.total).all()]:
                found[site] = average(answered)
        return found

    def _needed(self, stage: str) -> Noised:
        if not (pooled := self._pooled(stage)):
            raise InputError(
                f"every attempt at the stage {stage} was lost, so the run cannot go on"
            )
        return pooled[1]

    @cached_property
    def _fit(self) -> EncodingFit:
        return EncodingFit(counts_only(self._study), [self._needed(SURVEY)], 0)

    @property
    def _rows_query(self) -> RowsQuery:
        """From above training's bound, which leaves out more rows than a figure should."""
        return RowsQuery(above=int(1.5 * self._fit.rows_per_unit))

    @cached_property
    def _cap(self) -> RowCap:
        if not self._study.unit:
            return RowCap()
        noise = self.outlook.noise[SITES] / math.sqrt(SHORT_STAGE_ATTEMPTS)
        return choose_cap(self._rows_query, self._needed(ROWS), self._rows, noise)

    @property
    def _rows(self) -> float:
        """About how many there are, within training's bound."""
        return self._fit.count * self._fit.rows_per_unit

    @property
    def _count(self) -> float:
        """About how many rows an attempt has."""
        return self._rows / self._cap.rows

    @cached_property
    def _scores(self) -> Distribution:
        noise = self.outlook.noise[SCORES] * (1 if self._classes else math.sqrt(2))
        if self._classes > 2:
            return Distribution.between(1 / self._classes, 1, self._count, noise)
        base = logit(self._fit.class_shares[1]) if self._classes else 0
        edges = base + np.array([-1, -0.2, 0.2, 1]) * _SCORE_REACH
        return Distribution(edges[:-1], edges[1:], np.array([1.0, 6, 1]), self._count, noise)

    def _spread_query(self) -> SpreadQuery:
        return SpreadQuery(knots=self._scores.knots, rows_per_unit=self._cap.rows)

    @cached_property
    def _query(self) -> FiguresQuery:
        """Every bin brings its own noise, so they are fewer where sites or groups are many."""
        deviation = self.outlook.noise[EVALUATION] / math.sqrt(SHORT_STAGE_ATTEMPTS)
        count = self._count / math.sqrt(max(len(self.outlook.sites), len(self._groups)))
        query, shares = FiguresQuery(rows_per_unit=self._cap.rows), self._fit.class_shares
        if self._classes == 2:
            logits = self._scores.quantiles()
            rarer = min(count * shares.min(), _MOST_BINS**2 * max(deviation, 1))
            risks = _rounded(expit(edges_for(logits, rarer, max(deviation, 1))))
            return query.model_copy(update={"edges": tuple(logit(risks).clip(-30, 30).tolist())})
        points = int(np.clip(math.sqrt(count / max(12 * deviation, 30)), 2, _MOST_BINS))
        ends = self._scores.quantiles(np.linspace(0.005, 0.995, points + 1))
        chosen: dict[str, object]
        if self._classes:
            chosen = {
                "ends": (0.0, *_rounded(ends[1:-1]).tolist(), 1.0),
                "edges": tuple(even_edges(count, 2 * deviation, self._classes)),
                "class_shares": tuple(shares.tolist()),
            }
        else:
            inner = np.unique(ends.round(6))
            chosen = {"ends": (inner[0] - 0.1, *inner[1:-1].tolist(), inner[-1] + 0.1)}
            if self._errors:
                sizes = ErrorHistograms.sizes(average(self._errors))
                chosen["caps"] = tuple(max(each.reach, 0.01) for each in sizes)
        return FiguresQuery.model_validate(query.model_dump() | chosen)


def _rounded(shares: Floats) -> Floats:
    """Rising shares, each moved to a round number that is near beside the gaps around it."""
    shares = np.unique(shares.clip(1e-9, 1 - 1e-9))
    gaps = np.diff(np.concatenate([[0], shares, [1]]))
    choices = np.round(shares[:, None] / _ROUND_STEPS) * _ROUND_STEPS
    near = np.abs(choices - shares[:, None]) <= 0.4 * np.minimum(gaps[:-1], gaps[1:])[:, None]
    near[:, -1] = True
    return np.unique(choices[np.arange(len(shares)), near.argmax(axis=1)].round(12))


def _discounted(released: Noised) -> Noised:
    """The same shares from fewer rows, so that their noise and sampling are `_MARGIN` larger."""
    return Noised(released.total / _MARGIN**2, released.deviation / _MARGIN)


def _added(parts: Sequence[Noised]) -> Noised:
    deviation = math.hypot(*(part.deviation for part in parts))
    return Noised(np.sum([part.total for part in parts], axis=0), deviation)


def _combined(totals: Sequence[Noised]) -> Noised:
    """Independent releases of one sum, each weighted by its precision."""
    weights = [max(total.deviation, 1e-9) ** -2 for total in totals]
    return Noised(np.average([t.total for t in totals], 0, weights), sum(weights) ** -0.5)

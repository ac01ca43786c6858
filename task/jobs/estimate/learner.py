"""The job `estimate` at the coordinator: from the scales, through the rounds, to a result."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.errors import InputError
from hushfed.task.jobs.estimate.design import FURTHEST, Design
from hushfed.task.jobs.estimate.families import Family
from hushfed.task.jobs.estimate.intervals import Z, coefficients, term_means
from hushfed.task.jobs.estimate.newton import Newton
from hushfed.task.jobs.estimate.result import Regression, RegressionFacts
from hushfed.task.jobs.estimate.start import Start, start_of
from hushfed.task.jobs.estimate.sums import FITTING
from hushfed.task.jobs.job import Job, Outlook, Question
from hushfed.task.jobs.screening.stage import ScreeningLearner

_PRIOR = 0.5  # a coefficient's usual size, per spread, for predictions alone
_UNKNOWN_LIMIT = 3.0  # in spreads: how far an unknown coefficient is extrapolated
# In a typical row's score, by whether the family is bounded. Beyond it, a mean may be off by half.
_MOST_SCORE_NOISE = {True: 0.35, False: 0.2}


class EstimateLearner(ScreeningLearner):
    """All that it knows follows from its releases, so a restart only goes through them again."""

    most_far = 0.15  # a regression has no flag for far values, and this many are enough to fit

    def __init__(self, job: Job, outlook: Outlook, family: Family) -> None:
        super().__init__(job, outlook)
        self._family, self._design = family, Design(self.study)

    def ask(self, stage: str) -> Question | None:
        self.check_screening(stage)
        if stage != FITTING:
            return super().ask(stage)
        # The turn is half of all that a round sends, and seven digits of it are plenty.
        question = self._newton.question()
        return replace(question, parameters=np.asarray(question.parameters, np.float32))

    def absorb(self, stage: str, release: Noised) -> None:
        super().absorb(stage, release)
        if stage == FITTING:
            self._newton.step(release)

    def result(self) -> Regression:
        if not (self.releases[FITTING] and self._newton.views):
            raise InputError("too few rounds were answered to give any coefficient")
        newton, scaling, terms = self._newton, self._start.scaling, self._design.terms
        found = newton.pooled()
        rows = coefficients(found, newton.turn, self._family, self._start, terms, newton.bias)
        # Predictions leave out what the noise hides, which could be anything.
        whole = found.at + found.step(newton.tempered(found, found.moves, _PRIOR))
        clear = found.directions[:, found.clear]
        own = whole[: len(newton.turn)]
        parameters = newton.turn @ np.append(own[0], (clear @ (clear.T @ own))[1:])
        if horizon := self._start.horizon:
            baseline, by = newton.baseline(whole), np.array(horizon / scaling.follow_up)
            parameters[0] += math.log(baseline.pieces.up_to(by, np.diff(baseline.cumulative)))
        # One that is unknown could multiply a few rows' rates by anything, or be on a wrong scale.
        guessed = np.logical_and(self._start.jumps, np.logical_not(self._start.flags))
        unknown = np.array([row.estimate is None for row in rows[1:]])
        unknown &= np.logical_or(self._start.jumps, bool(self._family.effect))
        cut = unknown * (parameters[1:] - np.where(guessed, 0, parameters[1:].clip(-1, 1)))
        parameters += np.append(cut @ found.means(newton.turn), -cut)  # the mean score stays
        limits = np.where(unknown, _UNKNOWN_LIMIT, FURTHEST)
        # A missing level then counts as the mix of levels that the rows have.
        means = term_means(found, newton.turn, scaling).clip(0, 1)
        centres = np.where(self._start.flags, means, scaling.centres[:-1])
        parameters[0] += (centres - scaling.centres[:-1]) / scaling.spreads[:-1] @ parameters[1:]
        scaling = scaling.model_copy(
            update={
                "centres": (*centres.tolist(), scaling.centres[-1]),
                "limits": tuple(limits.tolist()),
            }
        )
        count, scale = newton.count, self.fit.rows_per_unit
        used, margin = scale * float(count.total[0]), scale * Z * count.deviation
        all_rows, deviation = scale * self.fit.count, scale * self.fit.units[1]
        score_noise = found.gradient.deviation * np.linalg.norm(
            found.directions[0] / found.strengths
        )
        most_noise = _MOST_SCORE_NOISE[self._family.bounded]
        facts = RegressionFacts(
            coefficients=tuple(rows[bool(self.study.time) :]),
            scaling=scaling,
            horizon=horizon,
            rows=(max(round(used), 0), max(round(used - margin), 0), max(round(used + margin), 0)),
            incomplete=used + margin + Z * deviation < 0.9 * all_rows,
            can_predict=not self._family.effect or float(score_noise) < most_noise,
            cut_short=newton.bias == math.inf,
            screening=self.screened,
        )
        return Regression(self.study, facts, parameters)

    @cached_property
    def _newton(self) -> Newton:
        return Newton(self.study, self._family, self._start)

    @cached_property
    def _start(self) -> Start:
        return start_of(self.study, self._family, self.fit, self.outlook.noise[FITTING])

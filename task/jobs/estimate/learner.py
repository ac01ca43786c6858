"""The job `estimate` at the coordinator: from the scales, through the rounds, to a result."""

import math
from functools import cached_property

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.encoding.knots import Distribution
from hushfed.task.encoding.survey import LABEL
from hushfed.task.errors import InputError
from hushfed.task.jobs.estimate.design import Design, Regressor
from hushfed.task.jobs.estimate.families import Family
from hushfed.task.jobs.estimate.intervals import Z, coefficients
from hushfed.task.jobs.estimate.newton import Newton, Start
from hushfed.task.jobs.estimate.result import Regression, RegressionFacts
from hushfed.task.jobs.estimate.sums import FITTING, PIECES, Scaling
from hushfed.task.jobs.job import Job, Outlook, Question
from hushfed.task.jobs.screening.stage import ScreeningLearner
from hushfed.task.model import Floats


class EstimateLearner(ScreeningLearner):
    """All that it knows follows from its releases, so a restart only goes through them again."""

    def __init__(self, job: Job, outlook: Outlook, family: Family) -> None:
        super().__init__(job, outlook)
        self._family, self._design = family, Design(self.study)

    def ask(self, stage: str) -> Question | None:
        self.check_screening(stage)
        return self._newton.question() if stage == FITTING else super().ask(stage)

    def absorb(self, stage: str, release: Noised) -> None:
        super().absorb(stage, release)
        if stage == FITTING:
            self._newton.step(release)

    def result(self) -> Regression:
        if not (self.releases[FITTING] and self._newton.views):
            raise InputError("too few rounds were answered to give any coefficient")
        newton, scaling, terms = self._newton, self._start.scaling, self._design.terms
        found = newton.pooled()
        flags = [self._is_flag(term) for term in terms]
        rows = coefficients(found, newton.turn, self._family, scaling, terms, flags, newton.bias)
        # Predictions leave out what the noise hides, which could be anything.
        whole = found.at + found.step(found.moves)
        clear = found.directions[:, found.clear]
        own = whole[: len(newton.turn)]
        parameters = newton.turn @ np.append(own[0], (clear @ (clear.T @ own))[1:])
        if self.study.time:
            parameters[0] += math.log(newton.baseline(whole).cumulative[-1])
        count, scale = newton.count, self.fit.rows_per_unit
        used, margin = scale * float(count.total[0]), scale * Z * count.deviation
        all_rows, deviation = scale * self.fit.count, scale * self.fit.units[1]
        facts = RegressionFacts(
            coefficients=tuple(rows[bool(self.study.time) :]),
            scaling=scaling,
            rows=(max(round(used), 0), max(round(used - margin), 0), max(round(used + margin), 0)),
            incomplete=used + margin + Z * deviation < 0.9 * all_rows,
            cut_short=newton.bias == math.inf,
            screening=self.screened,
        )
        return Regression(self.study, facts, parameters)

    @cached_property
    def _newton(self) -> Newton:
        return Newton(self.study, self._family, self._start)

    @cached_property
    def _start(self) -> Start:
        fit, study, position = self.fit, self.study, self._design.follow_up
        label, follow_up, edges = (0.0, 1.0), 1.0, np.empty(0)
        times = np.ones(1) if position is None else self._distribution(position).quantiles().clip(0)
        if study.classes:
            mean = float(fit.class_shares[1])
            score = math.log(mean / fit.class_shares[0])
        elif self._family.log_link:
            values = self._distribution(LABEL).quantiles()
            mean = max(float(values.mean()), 0.01)
            score, follow_up = math.log(mean), float(times.mean()) or 1
        else:
            label, mean, score = self._distribution(LABEL).centre_and_spread(), 1, 0
        if study.time and position is not None:
            follow_up, edges = self._pieces(self._distribution(position), times)
            score = math.log(mean / max(float(np.minimum(times / follow_up, 1).mean()), 1e-3))
        centres, spreads = zip(*map(self._scale, self._design.terms), label, strict=True)
        scaling = Scaling(
            centres=centres, spreads=spreads, follow_up=follow_up, rows_per_unit=fit.rows_per_unit
        )
        return Start(scaling, score, mean, fit.count, self.outlook.noise[FITTING], tuple(edges))

    def _pieces(self, found: Distribution, times: Floats) -> tuple[float, Floats]:
        """When follow-up ends, and a baseline's edges up to then: closer together early on."""
        tail = min(self.outlook.noise[FITTING] / self.fit.count, 0.05)
        end = float(found.quantiles(np.array([1 - tail]))[0])
        if not end > 0:
            raise InputError(f"{self.study.time!r} must hold follow-up times, which are above zero")
        early = float(np.clip(np.quantile(times, 0.1) / end, 1e-4, 1 / 30))
        grid = np.geomspace(early, 1 + early, 2000) - early
        along = np.linspace(0, 0.6, len(grid)) + 0.4 * grid
        edges = np.interp(np.linspace(0, 1, PIECES + 1), along, grid).clip(0, 1)
        return end, np.append(0, edges[1:])

    def _scale(self, term: Regressor) -> tuple[float, float]:
        if term.level is None:
            return self._distribution(term.position).centre_and_spread()
        share = 1 / len(self.study.columns[term.column].categories or ())
        return share, math.sqrt(share * (1 - share))

    def _is_flag(self, term: Regressor) -> bool:
        return term.level is not None or self._distribution(term.position).ends == (0, 1)

    def _distribution(self, position: int) -> Distribution:
        if position not in self.fit.distributions:
            name = (
                "label_range"
                if position == LABEL
                else f"a range for {list(self.study.numbers)[position]}"
            )
            raise InputError(
                f"too few records to learn the scales privately at ε = {self.study.epsilon:g}. "
                f"Declare {name} in a study (`hushfed init` writes one), and run again"
            )
        return self.fit.distributions[position]

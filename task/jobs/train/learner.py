"""The training job at the coordinator: from noised totals to a model and its metrics."""

import math
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.encoding.knots import Distribution
from hushfed.task.encoding.survey import LABEL
from hushfed.task.errors import InputError
from hushfed.task.jobs.job import SHORT_STAGE_ATTEMPTS, Job, Outlook, Question
from hushfed.task.jobs.result import Arrays
from hushfed.task.jobs.screening.stage import ScreeningLearner
from hushfed.task.jobs.train.additive.signal import Signal
from hushfed.task.jobs.train.additive.trainer import SETTLED_AFTER, AdditiveTrainer
from hushfed.task.jobs.train.calibration import CALIBRATION, SCORES, CalibrationQuery, ScoresQuery
from hushfed.task.jobs.train.correction import Correction, MeansCorrection, RisksCorrection
from hushfed.task.jobs.train.gradients import TRAINING
from hushfed.task.jobs.train.metrics.errors import ErrorHistograms
from hushfed.task.jobs.train.metrics.estimate import Assessment, Estimate, Overfit
from hushfed.task.jobs.train.metrics.many_classes import even_edges
from hushfed.task.jobs.train.metrics.query import EVALUATION, EvaluationQuery, scores
from hushfed.task.jobs.train.metrics.two_classes import RiskHistogram, edges_for
from hushfed.task.jobs.train.result import TrainedModel, TrainingFacts
from hushfed.task.jobs.train.risk_groups import RiskGroup, risk_groups
from hushfed.task.jobs.train.trainer import Trainer, overfit_of
from hushfed.task.model import Floats, Vector
from hushfed.task.models.network import Network
from hushfed.task.models.predictor import PredictorCache
from hushfed.task.models.rehearsal import declared_encoding
from hushfed.task.tables import category_key

_SCORE_REACH = 8  # logits, or a label's spreads, around its base: beyond them, scores count alike


class TrainLearner(ScreeningLearner):
    def __init__(self, job: Job, outlook: Outlook, predictors: PredictorCache) -> None:
        super().__init__(job, outlook)
        self._predictors, self._custom = predictors, job.model
        self._trainer: Trainer | AdditiveTrainer | None = None
        self._classes = len(self.study.classes or ())
        self._calibrated_at: list[int] = []  # how many sites each of that stage's releases has

    @property
    def trainer(self) -> Trainer | AdditiveTrainer:
        """Made on first use, which fixes the encoding."""
        if self._trainer is None:
            self._trainer = self._made_trainer(as_declared=self.start is not None)
        return self._trainer

    def ask(self, stage: str) -> Question | None:
        self.check_screening(stage)
        if stage == TRAINING:
            return self.trainer.question(self.fit.rows_per_unit)
        if stage == SCORES:
            spread = ScoresQuery(knots=self._scores.knots, **self._common)
            return Question(spread, self.trainer.average)
        if stage == CALIBRATION:
            correction = self._correction()
            if correction.done and self._calibrated_at[-1] == len(self.outlook.sites):
                return None
            so_far, settings = correction.next_attempt()
            query = CalibrationQuery.model_validate(self._common | settings)
            return Question(query, self._rescaled(*so_far))
        if stage == EVALUATION:
            return Question(self._evaluation_query(), self._calibrated())
        return super().ask(stage)

    def note_sites(self, stage: str, sites: Collection[str]) -> None:
        if stage == CALIBRATION:
            self._calibrated_at.append(len(sites))

    def absorb(self, stage: str, release: Noised) -> None:
        if stage == TRAINING:  # too many to keep, so the checkpoint has the trainer's state
            self.trainer.step(release)
            return
        super().absorb(stage, release)
        if len(self._calibrated_at) < len(self.releases[CALIBRATION]):
            self.note_sites(stage, self.outlook.sites)
        if stage == SCORES:
            self._scores.absorb(release, last=len(self.releases[SCORES]) == SHORT_STAGE_ATTEMPTS)

    def result(self) -> TrainedModel:
        if not (self._trainer and self._trainer.steps):
            raise InputError("no site answered any training round, so there is no model")
        assessment = self._assessment()
        facts = TrainingFacts(
            encoding=self.trainer.encoding,
            decision_weights=self._decision_weights(),
            private_metrics=assessment.estimates,
            risk_groups=self._risk_groups(),
            beats_guessing=assessment.beats_guessing if assessment.estimates else None,
            uncalibrated=self._uncalibrated,
            rows_per_unit=self.fit.rows_per_unit if self.study.unit else None,
            unlearned=tuple(self.fit.unlearned()),
            faint=self.fit.count_may_be_zero,
            screening=self.screened,
        )
        return TrainedModel(self.study, facts, self._calibrated(), self._custom)

    def parameters(self) -> Vector | None:
        return self._calibrated() if self._trainer else None

    def metrics(self) -> dict[str, float]:
        estimates = self._assessment().estimates
        return {name: e.value for name, e in estimates.items() if e.value is not None}

    def state(self) -> Arrays:
        if self._trainer is None:
            return super().state()
        own = {
            "as_declared": np.array([self._as_declared]),
            "calibrated_at": np.array(self._calibrated_at, np.int64),
        }
        return super().state() | self._trainer.state() | own

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        if "position" in arrays:
            self._trainer = self._made_trainer(as_declared=bool(arrays["as_declared"][0]))
            self._trainer.restore(arrays)
            self._calibrated_at = arrays["calibrated_at"].tolist()

    def _made_trainer(self, *, as_declared: bool) -> Trainer | AdditiveTrainer:
        """Given parameters mean something only under the encoding that the study declares."""
        self._as_declared = as_declared = as_declared and not self.study.custom
        if self.study.model == "additive":
            noise = self.outlook.noise[TRAINING]
            signal = Signal(self.study, self.fit.class_shares, noise, self.fit.count)
            return AdditiveTrainer(self.study, self.fit.encoding(), self._base, signal)
        predictor = self._predictors.of(
            declared_encoding(self.study) if as_declared else self.fit.encoding()
        )
        start = self.start
        if (
            start is None
            and self.study.model == "linear"
            and isinstance(predictor.model, Network)
            and self._classes
        ):
            start = predictor.model.rescaled(
                predictor.model.initial_parameters(),
                self._base,
                1,
            )
        shares = self.fit.class_shares
        variance = float(np.mean(shares * (1 - shares))) if self._classes else 1.0
        return Trainer(predictor, self.outlook.noise[TRAINING], self.fit.count, start, variance)

    @property
    def _uncalibrated(self) -> bool:
        return CALIBRATION in self.outlook.noise and not self.releases[CALIBRATION]

    @property
    def _base(self) -> Floats:
        """The scores of a model that knows only the classes' shares, or the label's centre."""
        logits = np.log(self.fit.class_shares) if self._classes else np.zeros(1)
        return np.diff(logits) if self._classes == 2 else logits

    @property
    def _common(self) -> dict[str, Any]:
        return {
            "encoding": self.trainer.encoding,
            "rows_per_unit": self.fit.rows_per_unit,
            "class_shares": self.fit.class_shares.tolist() if self._classes > 2 else (),
        }

    @property
    def _trained_units(self) -> float:
        return self.fit.count * (1 - self.study.held_out_share)

    @cached_property
    def _scores(self) -> Distribution:
        """Of the scores before calibration. Most lie near the base, so the knots start there."""
        edges = self._base[0] + np.array([-1, -0.3, 0.3, 1]) * _SCORE_REACH
        if self._classes > 2:
            edges = np.array([0, 1, 4, 2 * _SCORE_REACH])
        noise = self.outlook.noise.get(SCORES, 0)
        return Distribution(
            edges[:-1], edges[1:], np.array([1.0, 4, 1]), self._trained_units, noise
        )

    @property
    def _skew(self) -> float:
        """How far the label's mean is from its median, in spreads."""
        if self.study.custom or not (label := self.fit.distributions.get(LABEL)):
            return 0.0
        centre, spread = label.centre_and_spread()
        return abs(centre - float(np.median(label.quantiles()))) / spread

    @cached_property
    def _fitting(self) -> Correction:
        known = self._scores.quantiles(), self._trained_units, self.trainer.fitted
        noise = self.outlook.noise[CALIBRATION]
        if not self._classes:
            return MeansCorrection(*known, self._skew, noise)
        # With a unit, training starts from the share of people and not of rows.
        simple = self.study.model == "additive" and self._classes == 2 and not self.study.unit
        settled = simple and self.trainer.steps >= SETTLED_AFTER
        return RisksCorrection(*known, self.fit.class_shares, noise, settled=settled)

    def _correction(self) -> Correction:
        """It catches up on first use, as a restart brings back the releases before the trainer."""
        for place in range(len(self._fitting.releases), len(self.releases[CALIBRATION])):
            self._fitting.absorb(self.releases[CALIBRATION][place], self._calibrated_at[place])
        return self._fitting

    def _levels_and_slope(self) -> tuple[Floats, float]:
        if not self.releases[CALIBRATION]:
            return np.zeros_like(self._base), 1.0
        return self._correction().best

    def _rescaled(self, levels: Floats, slope: float) -> Vector:
        network, parameters = self._predictors.of(self.trainer.encoding).model, self.trainer.average
        if isinstance(network, Network) and self.releases[CALIBRATION]:
            return network.rescaled(parameters, levels, slope)
        return parameters

    def _calibrated(self) -> Vector:
        return self._rescaled(*self._levels_and_slope())

    def _calibrated_scores(self) -> Floats:
        level, slope = self._levels_and_slope()
        return np.asarray(level[0] + slope * self._scores.quantiles())

    def _decision_weights(self) -> tuple[float, ...] | None:
        """The largest is 1. A row gets the class whose probability times its weight is largest."""
        asked, classes = self.study.class_weights, self.study.classes
        if not (asked and classes):
            return None
        if isinstance(asked, dict):
            by_key = {category_key(name): weight for name, weight in asked.items()}
            weights = np.array([by_key.get(category_key(name), 1.0) for name in classes])
        elif self._classes == 2 and self.releases[SCORES]:  # the survey counts units, and not rows
            rate = float(np.clip(expit(self._calibrated_scores()).mean(), 1e-6, 1 - 1e-6))
            weights = np.array([rate, 1 - rate])
        else:
            weights = 1 / self.fit.class_shares
        return tuple(np.maximum(weights / weights.max(), 1e-12).tolist())

    def _evaluation_query(self) -> EvaluationQuery:
        deviation = self.outlook.noise[EVALUATION] / math.sqrt(SHORT_STAGE_ATTEMPTS)
        units, edges = self.fit.count * (self.study.held_out_share or 1), []
        if self._classes == 2:
            logits = self._calibrated_scores()
            rate = float(expit(logits).mean())
            edges = edges_for(logits, units * min(rate, 1 - rate), deviation)
        elif self._classes:
            edges = even_edges(units, deviation, self._classes)
        return EvaluationQuery(
            edges=tuple(edges), decision_weights=self._decision_weights(), **self._common
        )

    def _risk_groups(self) -> tuple[RiskGroup, ...]:
        if not self.releases[EVALUATION]:
            return ()
        predictor = self._predictors.of(self.trainer.encoding)
        risks = scores(predictor, self._calibrated(), self._evaluation_query())
        if not isinstance(risks, RiskHistogram):
            return ()
        return risk_groups(risks.counts(average(self.releases[EVALUATION])), risks.ends)

    def _assessment(self) -> Assessment:
        if not self.releases[EVALUATION]:
            return Assessment()
        trainer, released = self.trainer, average(self.releases[EVALUATION])
        predictor = self._predictors.of(trainer.encoding)
        statistic = scores(predictor, self._calibrated(), self._evaluation_query())
        overfit = overfit_of(predictor, self.outlook.noise[TRAINING])
        if self.study.held_out_share:
            overfit = Overfit()
        elif isinstance(trainer, AdditiveTrainer):
            overfit = trainer.overfit(overfit.mu)
        if isinstance(statistic, ErrorHistograms) and not self.study.custom:
            assessment = statistic.assessment(
                released, overfit, float(self._calibrated_scores().mean())
            )
        else:
            assessment = statistic.assessment(released, overfit)
        count, deviation = self.fit.units
        people = Estimate(*(float(max(round(count + z * deviation), 0)) for z in (0, -1.96, 1.96)))
        return Assessment({"people": people} | assessment.estimates, assessment.beats_guessing)

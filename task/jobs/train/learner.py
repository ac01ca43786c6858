"""The training job at the coordinator: from noised totals to a model and its metrics."""

import math

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.errors import InputError
from hushfed.task.jobs.encoding_stages import EncodingLearner
from hushfed.task.jobs.job import SHORT_STAGE_ATTEMPTS, Job, Outlook, Question
from hushfed.task.jobs.result import Arrays
from hushfed.task.jobs.train.evaluation import (
    EVALUATION,
    Estimate,
    EvaluationQuery,
    bins_for,
    scores,
)
from hushfed.task.jobs.train.gradients import TRAINING, TrainingQuery
from hushfed.task.jobs.train.result import TrainedModel, TrainingFacts
from hushfed.task.jobs.train.trainer import Trainer
from hushfed.task.model import Vector
from hushfed.task.models.predictor import PredictorCache


class TrainLearner(EncodingLearner):
    def __init__(self, job: Job, outlook: Outlook, predictors: PredictorCache) -> None:
        super().__init__(job, outlook)
        self._predictors, self._custom = predictors, job.model
        self._trainer: Trainer | None = None

    @property
    def trainer(self) -> Trainer:
        """Made on first use, which fixes the encoding."""
        if self._trainer is None:
            predictor = self._predictors.of(self.fit.encoding())
            noise = self.outlook.noise[TRAINING]
            self._trainer = Trainer(predictor, noise, self.fit.count, self.start)
        return self._trainer

    def ask(self, stage: str) -> Question | None:
        if stage == TRAINING:
            trainer = self.trainer
            query = TrainingQuery(
                encoding=trainer.encoding, clip=trainer.clip, count_share=trainer.count_share
            )
            return Question(query, trainer.parameters, trainer.clip)
        if stage == EVALUATION:
            scoring = EvaluationQuery(encoding=self.trainer.encoding, bins=self._bins())
            return Question(scoring, self.trainer.average)
        return super().ask(stage)

    def absorb(self, stage: str, release: Noised) -> None:
        if stage == TRAINING:  # too many to keep, so the checkpoint has the trainer's state
            self.trainer.step(release)
        else:
            super().absorb(stage, release)

    def result(self) -> TrainedModel:
        if not (self._trainer and self._trainer.steps):
            raise InputError("no site answered any training round, so there is no model")
        facts = TrainingFacts(
            encoding=self.trainer.encoding,
            private_metrics=self._estimates(),
            unlearned=tuple(self.fit.unlearned()),
            faint=self.fit.count_may_be_zero,
        )
        return TrainedModel(self.study, facts, self.trainer.average, self._custom)

    def parameters(self) -> Vector | None:
        return self._trainer.average if self._trainer else None

    def metrics(self) -> dict[str, float]:
        return {name: e.value for name, e in self._estimates().items() if e.value is not None}

    def state(self) -> Arrays:
        return super().state() | (self._trainer.state() if self._trainer else {})

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        if "parameters" in arrays:
            self.trainer.restore(arrays)

    def _estimates(self) -> dict[str, Estimate]:
        if not self.releases[EVALUATION]:
            return {}
        predictor = self._predictors.of(self.trainer.encoding)
        statistic = scores(predictor, self.trainer.average, self._bins())
        return statistic.estimates(average(self.releases[EVALUATION]))

    def _bins(self) -> int:
        deviation = self.outlook.noise[EVALUATION] / math.sqrt(SHORT_STAGE_ATTEMPTS)
        classes = len(self.study.classes) if self.study.classes else 2
        return bins_for(self.fit.count * self.study.holdout, deviation, classes)

"""The training job's stages, and the statistic that each of its queries stands for."""

from typing import Any

import numpy as np

from hushfed.dp.mechanisms.adaptive import MAX_COUNT_SHARE, AdaptiveClip
from hushfed.task.data.records import Records
from hushfed.task.errors import InputError
from hushfed.task.jobs.encoding_stages import encoding_stages
from hushfed.task.jobs.job import Job, Outlook, Question, Stage
from hushfed.task.jobs.result import Arrays
from hushfed.task.jobs.train.evaluation import EVALUATION, EvaluationQuery, scores
from hushfed.task.jobs.train.gradients import (
    TRAINING,
    ClippedGradients,
    ClippedGradientsAndCount,
    TrainingQuery,
)
from hushfed.task.jobs.train.learner import TrainLearner
from hushfed.task.jobs.train.result import TrainedModel, TrainingFacts
from hushfed.task.model import Model, Vector
from hushfed.task.models.predictor import PredictorCache
from hushfed.task.models.rehearsal import check_size, declared_predictor, rehearse
from hushfed.task.study import Study

# The metrics do not feed back into the model, so they get little of what training could use.
_EVALUATION_SHARE = 0.05


class TrainJob(Job):
    def __init__(self, study: Study, model: Model | None = None) -> None:
        super().__init__(study, model)
        _check_complete(study)
        self._predictors = predictors = PredictorCache(study, model)

        def gradients(query: TrainingQuery, parameters: Vector | None) -> ClippedGradients:
            fitted = predictors.fitting(query.encoding, parameters)
            if query.count_share is None:
                return ClippedGradients(*fitted, query.clip)
            return ClippedGradientsAndCount(*fitted, AdaptiveClip(query.clip, query.count_share))

        training = Stage(
            TRAINING,
            TrainingQuery,
            gradients,
            share=None,
            attempts=study.rounds,
            sampling_rate=study.sampling_rate,
            units="not held out",
        )
        evaluation = Stage(
            EVALUATION,
            EvaluationQuery,
            lambda query, given: scores(*predictors.fitting(query.encoding, given), query.bins),
            share=_EVALUATION_SHARE,
            units="held out",
        )
        scored = study.holdout and (study.classes or study.regression)
        self.stages = [*encoding_stages(study), training, *([evaluation] if scored else [])]

    def learner(self, outlook: Outlook) -> TrainLearner:
        return TrainLearner(self, outlook, self._predictors)

    def stored_result(self, facts: dict[str, Any], arrays: Arrays) -> TrainedModel:
        found = TrainingFacts.model_validate(facts)
        result = TrainedModel(self.study, found, arrays["parameters"], self.model)
        if self.model or not self.study.custom:
            predictor, parameters = result.fitted()
            if parameters.shape != (predictor.size,) or not np.isfinite(parameters).all():
                raise ValueError("its weights do not fit its model")
        return result

    def check(self) -> None:
        check_size(self.study)

    def rehearse(self, like: Records) -> None:
        if self.model and self.study.custom:
            rehearse(self.study, self.model, like)

    def trials(self) -> dict[str, Question]:
        predictor = declared_predictor(self.study, self.model)
        encoding, start = (
            predictor.encoder.encoding,
            np.asarray(predictor.model.initial_parameters()),
        )
        share = MAX_COUNT_SHARE if self.study.adaptive_clipping else None
        queries = {
            TRAINING: TrainingQuery(encoding=encoding, clip=1, count_share=share),
            EVALUATION: EvaluationQuery(encoding=encoding),
        }
        return {s.name: Question(queries[s.name], start) for s in self.stages if s.name in queries}

    def check_start(self, parameters: Vector) -> None:
        columns = self.study.columns.values()
        if not self.study.custom and any(not (c.range or c.categories) for c in columns):
            raise InputError(
                "the model's size is not known until its encoding is learned. To start from given "
                "parameters, declare every column's range or categories"
            )
        size = declared_predictor(self.study, self.model).size
        if len(parameters) != size:
            raise InputError(f"the model has {size} parameters, not {len(parameters)}")
        if not np.isfinite(parameters).all():
            raise InputError("the initial parameters must be finite")


def _check_complete(study: Study) -> None:
    """The study must declare all that a site needs in order to read its data."""
    if not (study.input_shape or (study.label and study.columns)):
        missing = "columns" if study.label else "label"
    elif not (study.classes or study.regression or study.raw_targets):
        missing = 'classes (or task = "regression")'
    else:
        return
    raise InputError(f"the study has no {missing}; `hushfed init` writes a complete one")

"""The training job's stages, and the statistic that each of its queries stands for."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from hushfed.dp.mechanisms.adaptive import MAX_COUNT_SHARE, AdaptiveClip
from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.format_1 import earlier_encoding
from hushfed.task.errors import InputError
from hushfed.task.jobs.encoding_stages import SCALES, SURVEY
from hushfed.task.jobs.job import Job, Outlook, Query, Question, Stage, Units, saved_releases
from hushfed.task.jobs.result import Arrays, Display, JobResult
from hushfed.task.jobs.screening.stage import screened_encoding_stages, screened_encoding_trials
from hushfed.task.jobs.train.additive.gradients import WeightedGradients
from hushfed.task.jobs.train.additive.stored import check_format, stored_parameters
from hushfed.task.jobs.train.additive.trial import trial_encoding, trial_parameters
from hushfed.task.jobs.train.calibration import (
    CALIBRATION,
    SCORES,
    CalibrationQuery,
    Residuals,
    ScoreHistogram,
    ScoresQuery,
)
from hushfed.task.jobs.train.gradients import (
    TRAINING,
    ClippedGradients,
    ClippedGradientsAndCount,
    TrainingQuery,
)
from hushfed.task.jobs.train.learner import TrainLearner
from hushfed.task.jobs.train.metrics.query import EVALUATION, EvaluationQuery, scores
from hushfed.task.jobs.train.precision import expected_precision
from hushfed.task.jobs.train.result import TrainedModel, TrainingFacts
from hushfed.task.model import Model, Vector
from hushfed.task.models.predictor import Predictor, PredictorCache
from hushfed.task.models.rehearsal import (
    check_size,
    declared_encoding,
    declared_predictor,
    memory_for,
    most_parameters,
    rehearse,
)
from hushfed.task.study import Study

# Enough for an AUC within 0.06 from 500 people in the rarer class, at ε = 1.
_EVALUATION_SHARE = 0.12
# Enough for a mean risk within about a tenth from 300 of them.
_SCORES_SHARE, _CALIBRATION_SHARE = 0.012, 0.04

_OfModel = Callable[[Predictor, Vector, Any], Statistic]


class TrainJob(Job):
    def __init__(self, study: Study, model: Model | None = None) -> None:
        super().__init__(study, model)
        _check_complete(study)
        self._predictors = predictors = PredictorCache(study, model)

        def gradients(query: TrainingQuery, parameters: Vector | None) -> Statistic:
            if study.model == "additive":
                return WeightedGradients(predictors.of(query.encoding), parameters, query)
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

        def on_model(
            name: str, query: type[Query], statistic: _OfModel, share: float, units: Units
        ) -> Stage[Any]:
            def of(asked: Any, parameters: Vector | None) -> Statistic:
                return statistic(*predictors.fitting(asked.encoding, parameters), asked)

            return Stage(name, query, of, share, units=units)

        spread = on_model(SCORES, ScoresQuery, ScoreHistogram, _SCORES_SHARE, "not held out")
        calibration = on_model(
            CALIBRATION, CalibrationQuery, Residuals, _CALIBRATION_SHARE, "not held out"
        )
        judged: Units = "held out" if study.held_out_share else "all"
        evaluation = on_model(EVALUATION, EvaluationQuery, scores, _EVALUATION_SHARE, judged)
        # A custom model's scores mean what its own loss makes of them, so they are left alone.
        scored, built_in = (
            study.holdout != 0 and bool(study.classes or study.regression),
            not study.custom,
        )
        after: dict[Stage[Any], bool] = {
            spread: built_in or (scored and len(study.classes or ()) == 2),
            calibration: built_in,
            evaluation: scored,
        }
        self.stages = [
            *screened_encoding_stages(study),
            training,
            *(s for s, wanted in after.items() if wanted),
        ]

    def learner(self, outlook: Outlook) -> TrainLearner:
        return TrainLearner(self, outlook, self._predictors)

    def stored_result(self, facts: dict[str, Any], arrays: Arrays) -> TrainedModel:
        if additive := self.study.model == "additive":
            check_format(arrays)
        found = TrainingFacts.model_validate(facts)
        if additive:
            arrays = {"parameters": stored_parameters(found.encoding, arrays, self.study.scores)}
        result = TrainedModel(self.study, found, arrays["parameters"], self.model)
        if self.model or not self.study.custom:
            predictor, parameters = result.fitted()
            if parameters.shape != (predictor.size,) or not np.isfinite(parameters).all():
                raise ValueError("its weights do not fit its model")
        if additive:
            result.terms()  # so that a model which cannot be read fails now, and not in a report
        return result

    def earlier_result(self, arrays: Arrays) -> JobResult:
        if "average" not in arrays or not arrays["position"][0]:
            return super().earlier_result(arrays)
        releases = saved_releases(arrays, SURVEY), saved_releases(arrays, SCALES)
        facts = TrainingFacts(
            encoding=earlier_encoding(self.study, *releases), uncalibrated=not self.study.custom
        )
        return self.stored_result(
            dict(facts), {"parameters": arrays["average"].astype(arrays["parameters"].dtype)}
        )

    def precision(self, people: int, outlook: Outlook) -> Display:
        return expected_precision(self.study, people, outlook)

    def check(self) -> None:
        if self.study.model == "additive":
            Predictor(self.study, trial_encoding(self.study))
        else:
            check_size(self.study)

    def memory_needed(self) -> int:
        """As `SizedJob` describes. What a custom model takes for its own layers is not known."""
        study, parameters = self.study, 0
        if study.model == "additive":  # it has tables of cells beside its coefficients
            parameters = 2 * Predictor(study, trial_encoding(study)).size
        elif not study.custom:
            parameters = most_parameters(study)
        elif self.model:
            with suppress(Exception):  # `rehearse` says what is wrong with it
                parameters = len(self.model.initial_parameters())
        return memory_for(parameters)

    def rehearse(self, like: Records) -> None:
        if self.model and self.study.custom:
            rehearse(self.study, self.model, like)

    def trials(self) -> dict[str, Question]:
        additive = self.study.model == "additive"
        encoding = trial_encoding(self.study) if additive else declared_encoding(self.study)
        start = np.asarray(Predictor(self.study, encoding, self.model).model.initial_parameters())
        share = MAX_COUNT_SHARE if self.study.adaptive_clipping else None
        classes = len(self.study.classes or ())
        shares = (1 / classes,) * classes if classes else ()
        queries = {
            TRAINING: TrainingQuery(encoding=encoding, clip=1, count_share=share),
            SCORES: ScoresQuery(encoding=encoding, knots=(0, 1), class_shares=shares),
            CALIBRATION: CalibrationQuery(encoding=encoding, class_shares=shares),
            EVALUATION: EvaluationQuery(encoding=encoding),
        }
        own = {s.name: Question(queries[s.name], start) for s in self.stages if s.name in queries}
        if additive:
            own[TRAINING] = Question(queries[TRAINING], trial_parameters(self.study, encoding))
        return screened_encoding_trials(self.study) | own

    def check_start(self, parameters: Vector) -> None:
        if self.study.model == "additive":
            raise InputError(
                "the additive model learns its own layout, so it cannot start from given "
                'parameters. Set model = "linear" or "mlp"'
            )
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
    if not (study.takes_arrays or (study.label and study.columns)):
        missing = "columns" if study.label else "label"
    elif not (study.classes or study.regression or study.raw_targets):
        missing = 'classes (or task = "regression")'
    else:
        return
    raise InputError(f"the study has no {missing}; `hushfed init` writes a complete one")

"""The stages of the job `evaluate`."""

from functools import cached_property
from typing import Any

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.encoding.knots import MAX_KNOTS
from hushfed.task.encoding.survey import Survey
from hushfed.task.errors import InputError
from hushfed.task.jobs.encoding_stages import SURVEY, SurveyQuery
from hushfed.task.jobs.evaluate.figures import Figures, figures_for
from hushfed.task.jobs.evaluate.groups import Groups
from hushfed.task.jobs.evaluate.learner import EvaluateLearner, counts_only
from hushfed.task.jobs.evaluate.result import Evaluation, EvaluationFacts
from hushfed.task.jobs.evaluate.row_cap import ROWS, RowsQuery, UnitsWithMoreRows
from hushfed.task.jobs.evaluate.saved import SavedModel, digest, saved_predictor, scored_run
from hushfed.task.jobs.evaluate.sums import (
    GROUPS,
    SITES,
    ByGroup,
    FiguresQuery,
    Spread,
    SpreadQuery,
)
from hushfed.task.jobs.evaluate.unfamiliar import COLUMNS, Unfamiliar
from hushfed.task.jobs.job import ROUND_KEYS, Job, Outlook, Query, Question, Stage
from hushfed.task.jobs.result import Arrays
from hushfed.task.jobs.train.calibration import SCORES
from hushfed.task.jobs.train.metrics.query import EVALUATION
from hushfed.task.jobs.train.metrics.two_classes import MAX_BINS
from hushfed.task.model import Model, Vector
from hushfed.task.models.predictor import Predictor
from hushfed.task.models.rehearsal import memory_for, rehearse
from hushfed.task.study import Study
from hushfed.task.validation import explained

_SURVEY_SHARE, _SURVEY_SHARE_WITH_UNIT, _ROWS_SHARE = 0.01, 0.05, 0.14
_COLUMNS_SHARE, _SCORES_SHARE = 0.03, 0.06
# Sites' and groups' sums add to the overall figures too, and under `local` trust the sites' lose
# nothing by it. So the overall stage, with what is left, gets the least.
_SITES_SHARE, _SHARE_WITH_GROUPS = 0.5, 0.33


class EvaluateJob(Job):
    """Its stages need no saved run, so that a study can be planned before there is one."""

    keys, needs_start = ("by", "scored", "family", "exposure"), True
    ignores = ROUND_KEYS

    def __init__(self, study: Study, model: Model | None = None) -> None:
        super().__init__(study, model)
        if study.scored and not (study.classes or study.regression):
            raise InputError("the job evaluate needs a label with classes, or one that is a number")
        survey = Survey(counts_only(study))
        share = _SHARE_WITH_GROUPS if study.by else _SITES_SHARE
        rows = Stage(ROWS, RowsQuery, lambda query, _: UnitsWithMoreRows(query), _ROWS_SHARE)
        self.stages = [
            Stage(
                SURVEY,
                SurveyQuery,
                lambda *_: survey,
                _SURVEY_SHARE_WITH_UNIT if study.unit else _SURVEY_SHARE,
            ),
            *([rows] if study.unit else []),
            Stage(COLUMNS, Query, lambda *_: self._unfamiliar, _COLUMNS_SHARE, by_site=True),
            Stage(SCORES, SpreadQuery, self._spread, _SCORES_SHARE),
            *([Stage(GROUPS, FiguresQuery, self._by_group, share)] if study.by else []),
            Stage(SITES, FiguresQuery, self._figures, share, by_site=True),
            Stage(EVALUATION, FiguresQuery, self._figures, share=None),
        ]

    def learner(self, outlook: Outlook) -> EvaluateLearner:
        groups = self._groups.names if self.study.by else []
        return EvaluateLearner(
            self, outlook, self._predictor, self._saved.decision_weights, groups, self._unfamiliar
        )

    def stored_result(self, facts: dict[str, Any], arrays: Arrays) -> Evaluation:
        return Evaluation(self.study, EvaluationFacts.model_validate(facts))

    def check(self) -> None:
        if self.study.scored and self.study.by:
            Groups(self.study)

    def check_start(self, parameters: Vector) -> None:
        if digest(parameters) != (scored := scored_run(self.study)).parameters:
            raise InputError(
                f"the parameters are not those of the run {scored.run}; give it as --run"
            )

    def memory_needed(self) -> int:
        """As `SizedJob` describes."""
        known = self.study.scored and (self.model or not self.study.custom)
        return memory_for(self._predictor.size if known else 0)

    def rehearse(self, like: Records) -> None:
        """The trials use the coordinator's model, so a later failure would count as the site's."""
        self.check()
        trial = self.trials()[EVALUATION]
        if self.model and self.study.custom:
            rehearse(self.study, self.model, like)
        try:
            with np.errstate(all="ignore"):
                self._figures(FiguresQuery(), trial.parameters).total(like.made_up(2))
                self._unfamiliar.total(like.made_up(2))
        except Exception as error:
            raise InputError(f"the saved run's model fails on made-up rows: {error}") from error

    def trials(self) -> dict[str, Question]:
        kind = np.asarray(self._predictor.model.initial_parameters()).dtype
        zeros, points = np.zeros(self._predictor.size, kind), np.linspace(-1, 1, MAX_BINS)
        figures = Question(FiguresQuery(edges=tuple(points), ends=tuple(points)), zeros)
        own = {
            SURVEY: Question(SurveyQuery()),
            ROWS: Question(RowsQuery()),
            COLUMNS: Question(Query()),
            SCORES: Question(SpreadQuery(knots=tuple(range(MAX_KNOTS))), zeros),
        }
        return {stage.name: own.get(stage.name, figures) for stage in self.stages}

    @cached_property
    def _saved(self) -> SavedModel:
        with explained("the saved run's model"):
            return SavedModel.model_validate_json(scored_run(self.study).model)

    @cached_property
    def _predictor(self) -> Predictor:
        return saved_predictor(self.study, self._saved, self.model)

    @cached_property
    def _unfamiliar(self) -> Unfamiliar:
        return Unfamiliar(self.study, self._saved)

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self.study)

    def _fitted(self, parameters: Vector | None) -> tuple[Predictor, Vector]:
        """A site scores only the model that the plan names, or the zeros of a trial."""
        if parameters is None or len(parameters) != self._predictor.size:
            raise ValueError("the parameters do not fit the model")
        if parameters.any():
            self.check_start(parameters)
        return self._predictor, parameters

    def _spread(self, query: SpreadQuery, parameters: Vector | None) -> Spread:
        return Spread(*self._fitted(parameters), query)

    def _figures(self, query: FiguresQuery, parameters: Vector | None) -> Figures:
        return figures_for(*self._fitted(parameters), query, self._saved.decision_weights)

    def _by_group(self, query: FiguresQuery, parameters: Vector | None) -> ByGroup:
        fitted = self._fitted(parameters)
        each = figures_for(*fitted, query, self._saved.decision_weights)
        return ByGroup(*fitted, each, self._groups)

"""The two stages in which any job can learn its encoding: the survey, and then the scales."""

import math
from typing import Any

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.encoding.fitting import EncodingFit, listed_to_count, ranges_to_learn
from hushfed.task.encoding.knots import MAX_KNOTS, Knots
from hushfed.task.encoding.scales import Scales
from hushfed.task.encoding.survey import LABEL, Survey
from hushfed.task.errors import InputError
from hushfed.task.jobs.job import (
    SHORT_STAGE_ATTEMPTS,
    Job,
    Learner,
    Outlook,
    Query,
    Question,
    Stage,
)
from hushfed.task.model import Vector
from hushfed.task.study import Study

SURVEY, SCALES = "survey", "scales"

# With a tenth of the budget for both, tables of under a thousand rows often lost columns.
_SURVEY_SHARE, _SCALES_SHARE = 0.14, 0.06
# Counts of units and of classes are a few values and not a histogram a column, so need far less.
_COUNTS_ONLY_SHARE = 0.015


class SurveyQuery(Query):
    """The study settles all of it."""


class ScalesQuery(Query):
    """Knots, and some usual ranges, by position in `Records.numbers`."""

    knots: dict[int, Knots]
    usual: dict[int, tuple[float, float]] = {}


def encoding_stages(study: Study) -> list[Stage[Any]]:
    """The survey, and the scales too if there is a number to scale."""
    survey, listed = Survey(study), listed_to_count(study)

    def scales(query: ScalesQuery, _: Vector | None) -> Scales:
        if not set(query.knots) <= set(range(LABEL, len(study.numbers))):
            raise ValueError("the query names a number that the study does not have")
        if not (query.knots or listed):
            raise ValueError("the query asks for nothing")
        return Scales(query.knots, query.usual, listed)

    share = _SURVEY_SHARE if survey.learns_columns else _COUNTS_ONLY_SHARE
    stages: list[Stage[Any]] = [Stage(SURVEY, SurveyQuery, lambda *_: survey, share)]
    if ranges_to_learn(study) or listed:
        stages.append(Stage(SCALES, ScalesQuery, scales, _SCALES_SHARE))
    return stages


def encoding_trials(study: Study) -> dict[str, Question]:
    """`Job.trials` for `encoding_stages`."""
    trials = {SURVEY: Question(SurveyQuery())}
    knots = dict.fromkeys(ranges_to_learn(study), tuple(map(float, range(MAX_KNOTS))))
    if knots or listed_to_count(study):
        trials[SCALES] = Question(ScalesQuery(knots=knots))
    return trials


class EncodingLearner(Learner):
    """A learner for a job that starts with `encoding_stages`. Extend `ask` for its own stages."""

    most_far = math.inf  # see `EncodingFit`

    def __init__(self, job: Job, outlook: Outlook) -> None:
        super().__init__(job, outlook)
        self.study = job.study
        self._fit: EncodingFit | None = None

    @property
    def fit(self) -> EncodingFit:
        """What is known of the columns, once the survey is over."""
        if self._fit is None:
            if not self.releases[SURVEY]:
                raise InputError("every attempt at the survey was lost, so the run cannot go on")
            noise = self.outlook.noise.get(SCALES, 0)
            self._fit = EncodingFit(self.study, self.releases[SURVEY], noise, self.most_far)
        return self._fit

    def ask(self, stage: str) -> Question | None:
        if stage == SURVEY:
            return Question(SurveyQuery())
        if not ((knots := self.fit.knots()) or listed_to_count(self.study)):
            return None
        return Question(
            ScalesQuery(knots=knots, usual=self.fit.usual, rows_per_unit=self.fit.rows_per_unit)
        )

    def absorb(self, stage: str, release: Noised) -> None:
        super().absorb(stage, release)
        if stage == SCALES:
            self.fit.absorb(release, last=len(self.releases[SCALES]) == SHORT_STAGE_ATTEMPTS)

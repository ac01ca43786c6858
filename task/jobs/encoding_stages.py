"""The two stages in which any job can learn its encoding: the survey, and then the scales."""

from typing import Annotated, Any

from pydantic import Field

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.encoding.fitting import EncodingFit
from hushfed.task.encoding.scales import MAX_POINTS, Scales
from hushfed.task.encoding.survey import LABEL, Survey
from hushfed.task.errors import InputError
from hushfed.task.jobs.job import Job, Learner, Outlook, Query, Question, Stage
from hushfed.task.model import Vector
from hushfed.task.study import Study
from hushfed.task.study.keys import Range

SURVEY, SCALES = "survey", "scales"

# With a tenth of the budget for both, tables of under a thousand rows often lost columns.
_SURVEY_SHARE, _SCALES_SHARE = 0.14, 0.07
# A count is one value and not a histogram for each column, so it needs far less.
_COUNT_ONLY_SHARE = 0.005


class SurveyQuery(Query):
    """The study settles all of it."""


class ScalesQuery(Query):
    """For some positions in `Records.numbers`, `points` evenly spaced values across a range."""

    ranges: Annotated[dict[int, Range], Field(min_length=1)]
    points: Annotated[int, Field(ge=2, le=MAX_POINTS)]


def encoding_stages(study: Study) -> list[Stage[Any]]:
    """The survey, and the scales too if some number has no declared range."""
    survey = Survey(study)

    def scales(query: ScalesQuery, _: Vector | None) -> Scales:
        if min(query.ranges) < LABEL or max(query.ranges) >= len(study.numbers):
            raise ValueError("the query names a number that the study does not have")
        return Scales(query.ranges, query.points)

    share = _SURVEY_SHARE if survey.learns_columns else _COUNT_ONLY_SHARE
    stages: list[Stage[Any]] = [Stage(SURVEY, SurveyQuery, lambda *_: survey, share)]
    if survey.numbers:
        stages.append(Stage(SCALES, ScalesQuery, scales, _SCALES_SHARE))
    return stages


class EncodingLearner(Learner):
    """A learner for a job that starts with `encoding_stages`. Extend `ask` for its own stages."""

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
            self._fit = EncodingFit(self.study, self.releases[SURVEY])
        return self._fit

    def ask(self, stage: str) -> Question | None:
        if stage == SURVEY:
            return Question(SurveyQuery())
        fit = self.fit
        return Question(ScalesQuery(ranges=fit.ranges, points=fit.points)) if fit.ranges else None

    def absorb(self, stage: str, release: Noised) -> None:
        super().absorb(stage, release)
        if stage == SCALES:
            self.fit.absorb(release)

"""The evaluation stage's query, and the statistic that suits each kind of label."""

from typing import Annotated

from pydantic import Field

from hushfed.task.encoding.encoder import Encoding
from hushfed.task.jobs.job import Query
from hushfed.task.jobs.train.metrics.errors import ErrorHistograms
from hushfed.task.jobs.train.metrics.many_classes import ClassHistograms
from hushfed.task.jobs.train.metrics.two_classes import MAX_BINS, RiskHistogram
from hushfed.task.model import Vector
from hushfed.task.models.predictor import Predictor, threshold_of
from hushfed.task.study.keys import MAX_CLASSES

EVALUATION = "evaluation"
Logit = Annotated[float, Field(ge=-30, le=30)]
ByClass = Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Field(max_length=MAX_CLASSES)]


class EvaluationQuery(Query):
    """The model's parameters travel beside it. `edges` divide the scores into bins."""

    encoding: Encoding
    edges: Annotated[tuple[Logit, ...], Field(max_length=MAX_BINS)] = ()
    class_shares: ByClass = ()
    decision_weights: ByClass | None = None


def scores(
    predictor: Predictor, parameters: Vector, query: EvaluationQuery
) -> RiskHistogram | ClassHistograms | ErrorHistograms:
    classes = len(predictor.study.classes or ())
    if classes == 2:
        return RiskHistogram(
            predictor, parameters, query.edges, threshold_of(query.decision_weights)
        )
    if classes:
        shares = query.class_shares or [1 / classes] * classes
        return ClassHistograms(predictor, parameters, query.edges, shares, query.decision_weights)
    return ErrorHistograms(predictor, parameters)

"""After training, at a site: how the model's scores are spread, and how they miss the labels.

Both releases are of a few values, so they cost little.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import expit

from hushfed.task.data.records import Records
from hushfed.task.data.steady import LOGIT_REACH, chances_of
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.encoding.knots import Knots, knot_histogram
from hushfed.task.jobs.job import Query
from hushfed.task.jobs.train.metrics.estimate import Scores
from hushfed.task.jobs.train.metrics.query import ByClass
from hushfed.task.model import Floats, Vector
from hushfed.task.models.predictor import Predictor

SCORES, CALIBRATION = "scores", "calibration"


class ScoresQuery(Query):
    """The model's parameters travel beside it. `class_shares` are for more than two classes."""

    encoding: Encoding
    knots: Knots
    class_shares: ByClass = ()


class CalibrationQuery(Query):
    """A score counts as its distance from `centre`, up to `reach`; a residual, up to `cap`."""

    encoding: Encoding
    centre: float = 0
    reach: Annotated[float, Field(ge=1e-6, le=1e6)] = 1
    cap: Annotated[float, Field(ge=1e-6, le=1e6)] = 1
    class_shares: ByClass = ()


class ScoreHistogram(Scores):
    """Of a logit or a standardised prediction; for many classes, of the `leads`."""

    bound = 1.0

    def __init__(self, predictor: Predictor, parameters: Vector, query: ScoresQuery) -> None:
        super().__init__(predictor, parameters)
        self._query, self.size = query, len(query.knots) + 1
        self._base = _base_logits(predictor, query.class_shares)

    def _of_chunk(self, sample: Records) -> Floats:
        scores = self._predictor.scores(self._parameters, sample)
        if scores.shape[1] > 1:
            scores = leads(scores - self._base)
        return knot_histogram(scores[:, 0], self._query.knots, sample.weights)


class Residuals(Scores):
    """A unit adds its residual for each score, and its residual times its score."""

    def __init__(self, predictor: Predictor, parameters: Vector, query: CalibrationQuery) -> None:
        super().__init__(predictor, parameters)
        self._query, self._base = query, _base_logits(predictor, query.class_shares)
        self.size, self.bound = len(self._base) + 1, math.sqrt(2 if len(self._base) == 1 else 3)

    def _of_chunk(self, sample: Records) -> Floats:
        query, scores = self._query, self._predictor.scores(self._parameters, sample)
        if scores.shape[1] > 1:
            chances, gaps = chances_and_gaps(scores, self._base)
            member = sample.labels[:, None] == np.arange(scores.shape[1])
            residuals = member - chances
            slopes = levers((member * gaps).sum(axis=1), 0, query.reach)
        else:
            targets = self._predictor.encoder.targets(sample)[:, None]
            predicted = (
                expit(scores.clip(-LOGIT_REACH, LOGIT_REACH))
                if self._predictor.study.classes
                else scores
            )
            residuals = np.clip((targets - predicted) / query.cap, -1, 1)
            slopes = residuals[:, 0] * levers(scores[:, 0], query.centre, query.reach)
        return np.asarray(sample.weights @ np.nan_to_num(np.column_stack([residuals, slopes])))


def levers(scores: Floats, centre: float, reach: float) -> Floats:
    """By how much each residual counts towards the slope."""
    return np.clip((scores - centre) / reach, -1, 1)


def leads(logits: Floats) -> Floats:
    """By how much each row's largest logit leads the others: 0 if they are all alike."""
    chances = chances_of(logits)
    first = chances.argmax(axis=1, keepdims=True) == np.arange(logits.shape[1])
    others = (chances * ~first).sum(axis=1, keepdims=True) / (logits.shape[1] - 1)
    return np.asarray(np.log(chances.max(axis=1, keepdims=True) / others))


def chances_and_gaps(scores: Floats, base: Floats) -> tuple[Floats, Floats]:
    """Each class's probability, and by how much its score over `base` exceeds the expected one."""
    chances, over = chances_of(scores), scores - base
    return chances, over - (chances * over).sum(axis=1, keepdims=True)


def _base_logits(predictor: Predictor, shares: tuple[float, ...]) -> Floats:
    classes = len(predictor.study.classes or ())
    if classes <= 2:
        return np.zeros(1)
    if len(shares) != classes:
        raise ValueError("the query must give each class's share")
    return np.log(shares)

"""After training: how the model's scores are spread, and a correction of their level and slope.

Noise, clipping and a short run leave scores too bold or too timid, and a skewed label pulls a
regression towards its median. Both releases are of a few values, so they cost little.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import expit

from hushfed.dp.mechanisms.noise import Noised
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

# What is expected before the release: the deviation of the level, in logits, and of the slope.
_LEVEL, _SLOPE = 0.25, 0.35
_LOST_SLOPE = 0.6  # as found on made-up counts and costs, for each spread of skew
_LEAST_SLOPE = 0.05  # any lower could reverse or lose the scores' order
_MANY_CLASSES_REACH = 4.0  # logits; a rarer surprise counts as this large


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
    """Of a logit or a standardised prediction; for many classes, of the logits' own deviation."""

    bound = 1.0

    def __init__(self, predictor: Predictor, parameters: Vector, query: ScoresQuery) -> None:
        super().__init__(predictor, parameters)
        self._query, self.size = query, len(query.knots) + 1
        self._base = _base_logits(predictor, query.class_shares)

    def _of_chunk(self, sample: Records) -> Floats:
        scores = self._predictor.scores(self._parameters, sample)
        if scores.shape[1] > 1:
            chances, gaps = _chances_and_gaps(scores, self._base)
            scores = np.sqrt((chances * gaps**2).sum(axis=1, keepdims=True))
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
            chances, gaps = _chances_and_gaps(scores, self._base)
            member = sample.labels[:, None] == np.arange(scores.shape[1])
            residuals = member - chances
            slopes = np.clip((member * gaps).sum(axis=1) / _MANY_CLASSES_REACH, -1, 1)
        else:
            targets = self._predictor.encoder.targets(sample)[:, None]
            predicted = (
                expit(np.maximum(scores, -LOGIT_REACH)) if self._predictor.study.classes else scores
            )
            residuals = np.clip((targets - predicted) / query.cap, -1, 1)
            slopes = residuals[:, 0] * _levers(scores[:, 0], query)
        return np.asarray(sample.weights @ np.nan_to_num(np.column_stack([residuals, slopes])))


def correction(
    query: CalibrationQuery,
    released: Noised,
    scores: Floats,
    units: float,
    *,
    fitted: float,
    skew: float | None = None,
) -> tuple[Floats, float]:
    """The likeliest levels a and slope b, such that a + b × score is calibrated.

    `scores` stand for their distribution, and training `fitted` that many parameters to each.
    `skew` is for a regression: how far the label's mean is from its median, in spreads.
    """
    if query.class_shares:
        return _for_many_classes(query, released, scores, units, fitted)
    basis = np.array([np.ones_like(scores), scores - query.centre])
    levers = (
        np.array([np.ones_like(scores), _levers(scores, query)]) * units / len(scores) / query.cap
    )
    link = expit if skew is None else np.asarray
    variances = (
        link(scores) * (1 - link(scores))
        if skew is None
        else np.full_like(scores, max(1 - scores.var(), 0.1))
    )
    noise = released.deviation**2 + np.square(levers) @ variances * len(scores) / units
    # On the units that it was trained on, each parameter makes the slope look better than it is.
    seen = released.total - [
        0,
        fitted * (1 if skew is None else variances[0]) / query.reach / query.cap,
    ]
    prior = np.diag([(_LEVEL if skew is None else 0.05 + skew) ** -2, _SLOPE**-2])
    # Clipping cuts off a skewed label's long tail, and with it some of the slope.
    expected = np.array([0, _LOST_SLOPE * (skew or 0) * variances[0] ** 2])
    change = expected.copy()
    for _ in range(8):  # Gauss-Newton
        now = link(scores + change @ basis)
        slopes = levers * (now * (1 - now) if skew is None else 1) @ basis.T
        misfit = seen - levers @ (now - link(scores))
        curvature = slopes.T / noise @ slopes + prior
        pull = slopes.T @ (misfit / noise) - prior @ (change - expected)
        step = np.linalg.solve(curvature, pull)
        if change[1] + step[1] < _LEAST_SLOPE - 1:  # then the level must suit that slope
            step[1] = _LEAST_SLOPE - 1 - change[1]
            step[0] = (pull[0] - curvature[0, 1] * step[1]) / curvature[0, 0]
        change += np.clip(step, -0.5, 0.5)
    slope = 1 + change[1]
    return np.array([change[0] + (1 - slope) * query.centre]), slope


def _for_many_classes(
    query: CalibrationQuery, released: Noised, deviations: Floats, units: float, fitted: float
) -> tuple[Floats, float]:
    """One Newton step for each: counted from the shares' logits, they barely interact."""
    shares, reach = np.array(query.class_shares), _MANY_CLASSES_REACH
    seen = released.total * np.append(np.ones_like(shares), reach)
    seen[-1] -= fitted * (len(shares) - 1)
    curvature = units * np.append(shares, np.square(deviations).mean())
    noise = released.deviation**2 * np.append(np.ones_like(shares), reach**2) + curvature
    prior = np.append(np.full_like(shares, _LEVEL), _SLOPE) ** -2
    change = seen * curvature / noise / (curvature**2 / noise + prior)
    slope = float(np.clip(1 + change[-1], _LEAST_SLOPE, 2))
    return change[:-1] + (1 - slope) * np.log(shares), slope


def _levers(scores: Floats, query: CalibrationQuery) -> Floats:
    return np.clip((scores - query.centre) / query.reach, -1, 1)


def _chances_and_gaps(scores: Floats, base: Floats) -> tuple[Floats, Floats]:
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

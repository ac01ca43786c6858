"""The last release: histograms and sums over held-out units, and the metrics that follow."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.encoding.survey import count_cells
from hushfed.task.jobs.job import Query
from hushfed.task.model import Vector
from hushfed.task.models.predictor import Predictor

Floats = NDArray[np.float64]
EVALUATION = "evaluation"
MAX_BINS = 32
_DRAWS = 1000  # puts 25 draws beyond each end of a 95% interval


class EvaluationQuery(Query):
    """The model's parameters travel beside it."""

    encoding: Encoding
    bins: Annotated[int, Field(ge=2, le=MAX_BINS, multiple_of=2)] = 2


@dataclass(frozen=True)
class Estimate:
    """A metric and a 95% interval for it. An end that the noise leaves open is `None`."""

    value: float | None
    low: float | None
    high: float | None


class Scores(Statistic):
    """A statistic of the model's predictions."""

    def __init__(self, predictor: Predictor, parameters: Vector) -> None:
        self._predictor, self._parameters = predictor, parameters

    def batch_rows(self, like: Records) -> int:
        return self._predictor.batch_rows(like)


class ClassScores(Scores):
    """For each class, histograms of its score among members and among others; and hits and misses.

    With two classes one pair of histograms says everything, and a unit fills a single cell.
    """

    def __init__(self, predictor: Predictor, parameters: Vector, bins: int) -> None:
        super().__init__(predictor, parameters)
        self._bins = bins
        self._classes = len(predictor.study.classes or ())
        binary = self._classes == 2
        # Even steps in the logit, so that a rare class's scores are still told apart.
        self._edges = np.linspace(-1, 1, bins + 1)[1:-1] * min(1 + bins / 3, 6)
        self._edges -= math.log(self._classes - 1)
        self._scored = [1] if binary else list(range(self._classes))
        weights = np.ones((len(self._scored), 2, bins))
        weights[:, 0] /= math.sqrt(self._classes - 1)
        self._weights = np.append(weights, [] if binary else [1.0, 1.0])
        self.size = len(self._weights)
        self.bound = 1.0 if binary else math.sqrt(3)

    def total(self, sample: Records) -> Floats:
        chances = self._predictor.probabilities(self._parameters, sample)
        bins = (1 / (1 + np.exp(-self._edges))).searchsorted(chances[:, self._scored])
        member = sample.labels[:, None] == self._scored
        counts = count_cells(member * self._bins + bins, 2 * self._bins, sample)
        if self._classes > 2:
            hits = chances.argmax(axis=1) == sample.labels
            counts = np.append(counts, count_cells(hits[:, None], 2, sample))
        return counts * self._weights

    def estimates(self, released: Noised) -> dict[str, Estimate]:
        counts = released.total / self._weights
        # A cell varies with the noise, and with which people happened to be held out.
        deviations = np.sqrt((released.deviation / self._weights) ** 2 + np.maximum(counts, 0))
        draws = _draws(counts, deviations)
        cells = len(self._scored) * 2 * self._bins
        histograms = draws[:, :cells].reshape(len(draws), -1, 2, self._bins)
        others, members = histograms[:, :, 0], histograms[:, :, 1]
        if self._classes == 2:
            half = self._bins // 2
            hits = others[:, 0, :half].sum(-1) + members[:, 0, half:].sum(-1)
            accuracy = _ratio(hits, draws.sum(-1))
        else:
            accuracy = _ratio(draws[:, -1], draws[:, -2:].sum(-1))
        # The share of (member, other) pairs in the right order, over all classes' pairs.
        pairs = (members.sum(-1) * others.sum(-1)).sum(-1)
        ties = _ratio((members * others).sum((1, 2)), pairs)
        auc = _ratio((members * others.cumsum(-1)).sum((1, 2)), pairs) - ties / 2
        # Pairs that share a bin count half, though a useful model orders more of them.
        slack = float(np.nan_to_num(np.clip(ties[0], 0, 1))) / 4
        return {"accuracy": _estimate(accuracy, 0, 1), "auc": _estimate(auc, 0, 1, slack)}


class Errors(Scores):
    """Sums of 1, the label, its square and the squared error, in the label's spreads.

    Labels and errors are capped at 3 spreads. The weights give most of the bound to the errors.
    """

    _CAP = 3.0
    _WEIGHTS = np.array([0.3, 0.2, 0.5, 0.78])
    size = 4
    bound = 1.0

    def total(self, sample: Records) -> Floats:
        standardised = self._predictor.encoder.standardised
        with np.errstate(all="ignore"):
            labels = standardised(sample.labels)
            errors = standardised(self._predictor.values(self._parameters, sample)) - labels
            labels = np.clip(labels / self._CAP, -1, 1)
            errors = np.fmin(np.abs(errors) / self._CAP, 1)
        weights = sample.weights
        labels, errors = labels * weights, errors * weights
        sums = [weights.sum(), labels.sum(), labels @ labels, errors @ errors]
        return np.asarray(self._WEIGHTS * sums)

    def estimates(self, released: Noised) -> dict[str, Estimate]:
        sums = released.total / self._WEIGHTS
        # Every term lies in [-1, 1], so a sum of squares bounds its sampling variance.
        sampling = np.maximum([0, sums[2], sums[2], sums[3]], 0)
        draws = _draws(sums, np.sqrt((released.deviation / self._WEIGHTS) ** 2 + sampling))
        mean, square, error = _ratio(draws[:, 1:].T, draws[:, 0])
        error = np.maximum(error, 0)
        largest = self._CAP * self._predictor.encoder.label.spread
        return {
            "rmse": _estimate(largest * np.sqrt(error), 0, math.inf),
            "r2": _estimate(1 - _ratio(error, square - mean**2), -math.inf, 1),
        }


def scores(predictor: Predictor, parameters: Vector, bins: int) -> ClassScores | Errors:
    """The statistic that suits the study's label."""
    if predictor.study.classes:
        return ClassScores(predictor, parameters, bins)
    return Errors(predictor, parameters)


def bins_for(held_out: float, deviation: float, classes: int) -> int:
    """Fewer bins for fewer people, since every bin brings its own noise."""
    return 2 * int(
        np.clip(math.sqrt(held_out / (4 * classes * max(deviation, 1))), 2, MAX_BINS // 2)
    )


def _draws(values: Floats, deviations: Floats) -> Floats:
    """The values, then plausible alternatives. This is post-processing: any randomness will do."""
    count = max(200, min(_DRAWS, 2_000_000 // len(values)))
    shifts = np.random.default_rng(0).standard_normal((count, len(values)))
    shifts[0] = 0
    return values + deviations * shifts


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _estimate(draws: Floats, least: float, most: float, slack: float = 0) -> Estimate:
    """An undefined draw could be anything, so it counts against both ends."""
    undefined = np.isnan(draws)
    low = np.quantile(np.where(undefined, least, draws), 0.025, method="lower")
    high = np.quantile(np.where(undefined, most, draws), 0.975, method="higher") + slack
    ends = np.clip([draws[0], low, high], least, most)
    return Estimate(*(float(end) if math.isfinite(end) else None for end in ends))

"""For each kind of label: the sum over some people, and the figures that it gives."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.data.records import Records
from hushfed.task.data.steady import edges_below
from hushfed.task.encoding.survey import count_cells
from hushfed.task.jobs.estimate.design import tame
from hushfed.task.jobs.evaluate.sums import FiguresQuery, Parts
from hushfed.task.jobs.train.metrics.errors import ErrorHistograms
from hushfed.task.jobs.train.metrics.estimate import (
    Assessment,
    Estimate,
    Overfit,
    count_draws,
    draws,
    estimate,
    ratio,
)
from hushfed.task.jobs.train.metrics.many_classes import ClassHistograms
from hushfed.task.jobs.train.metrics.two_classes import RiskHistogram
from hushfed.task.model import Floats, Vector
from hushfed.task.models.predictor import Predictor, threshold_of

_WIDEST_MEAN = 2.0  # in the label's spreads
_SAME_CENTRE = 0.1  # spreads, within which guessing the model's centre is guessing the mean


@dataclass(frozen=True)
class Point:
    """The mean prediction and outcome of rows predicted `above` one value and `up_to` another."""

    above: float
    up_to: float
    predicted: Estimate
    observed: Estimate


@dataclass(frozen=True)
class Threshold:
    """How well it would do to flag the rows whose risk is `above` this."""

    above: float
    metrics: dict[str, Estimate]


@dataclass(frozen=True)
class Measured:
    """`count` is of the rows in the sum, with its noise."""

    count: tuple[float, float]
    assessment: Assessment
    calibration: tuple[Point, ...]
    thresholds: tuple[Threshold, ...] = ()


class Figures(Parts):
    """Its part `along` has how far each bin's predictions are from its middle, between `_ends`."""

    _ends: Floats

    @abstractmethod
    def read(self, released: Noised, everyone: Noised) -> Measured:
        """`everyone` is a sum that has these rows, and maybe more."""

    def _placed(self, predicted: Floats) -> tuple[NDArray[np.intp], Floats]:
        """Each row's bin, and where in it, from −1 to 1."""
        ends, bins = self._ends, edges_below(self._ends[1:-1], predicted)
        return bins, tame(2 * (predicted - ends[bins]) / np.diff(ends)[bins] - 1, 1)

    def _by_bin(self, bins: NDArray[np.intp], values: Floats) -> Floats:
        return np.asarray(np.bincount(bins, values, len(self._ends) - 1), np.float64)

    def _predicted(self, n: int, along: Floats, counts: Floats) -> Floats:
        """Draws of a bin's mean prediction."""
        low, high = self._ends[n : n + 2]
        return np.asarray(low + (high - low) * (1 + ratio(along, counts).clip(-1, 1)) / 2)

    def _rates(self, counts: Noised, along: Noised) -> tuple[Floats, Floats, tuple[Point, ...]]:
        """Draws of each bin's rows without and with the outcome, and the calibration points."""
        cells = counts.total.reshape(2, -1)
        sampled = np.vstack([cells, cells.sum(axis=0) / 2])
        noise = np.array([[counts.deviation], [counts.deviation], [along.deviation]])
        no, yes, places = count_draws(sampled, noise).transpose(1, 0, 2)
        places, rows = places + (along.total - sampled[2]), no + yes
        points = tuple(
            Point(
                low,
                high,
                estimate(self._predicted(n, places[:, n], rows[:, n]), low, high),
                estimate(ratio(yes[:, n], rows[:, n]), 0, 1),
            )
            for n, (low, high) in enumerate(_spans(self._ends))
        )
        return no, yes, points


class _TwoClasses(Figures):
    def __init__(self, predictor: Predictor, parameters: Vector, risks: RiskHistogram) -> None:
        self._risks, self._ends = risks, risks.ends
        parts = {"risks": (risks.size, 0.94), "along": (len(risks.ends) - 1, 0.06)}
        super().__init__(predictor, parameters, parts)

    def _parts(self, predictions: Floats, sample: Records) -> list[Floats]:
        bins, along = self._placed(predictions[:, 1])
        risks = self._risks.of_predictions(predictions, sample)
        return [risks, self._by_bin(bins, along * sample.weights)]

    def read(self, released: Noised, everyone: Noised) -> Measured:
        parts = self.split(released)
        counts = self._risks.counts(parts["risks"])
        no, yes, points = self._rates(counts, parts["along"])
        thresholds = []
        for n, (above, _) in enumerate(_spans(self._ends)[1:], 1):
            cleared, missed = no[:, :n].sum(axis=1), yes[:, :n].sum(axis=1)
            false, found = no[:, n:].sum(axis=1), yes[:, n:].sum(axis=1)
            pairs = {
                "flagged": (found + false, cleared + missed),
                "sensitivity": (found, missed),
                "specificity": (cleared, false),
                "ppv": (found, false),
                "npv": (cleared, missed),
            }
            shares = {name: estimate(ratio(a, a + b), 0, 1) for name, (a, b) in pairs.items()}
            thresholds.append(Threshold(above, shares))
        assessment = self._risks.assessment(parts["risks"], Overfit(), calibrated=False)
        return Measured(_sum(counts), assessment, points, tuple(thresholds))


class _ManyClasses(Figures):
    """Calibration is that of the likeliest class: its probability, and how often it is right."""

    def __init__(
        self, predictor: Predictor, parameters: Vector, classes: ClassHistograms, ends: Floats
    ) -> None:
        self._classes, self._ends, bins = classes, ends, len(ends) - 1
        parts = {"classes": (classes.size, 0.8), "hits": (2 * bins, 0.17), "along": (bins, 0.03)}
        super().__init__(predictor, parameters, parts)

    def _parts(self, predictions: Floats, sample: Records) -> list[Floats]:
        (bins, along), width = self._placed(predictions.max(axis=1)), len(self._ends) - 1
        cells = (predictions.argmax(axis=1) == sample.labels) * width + bins
        return [
            self._classes.of_predictions(predictions, sample) / self._classes.bound,
            count_cells(cells[:, None], 2 * width, sample),
            self._by_bin(bins, along * sample.weights),
        ]

    def read(self, released: Noised, everyone: Noised) -> Measured:
        parts, bound = self.split(released), self._classes.bound
        own = Noised(parts["classes"].total * bound, parts["classes"].deviation * bound)
        points = self._rates(parts["hits"], parts["along"])[2]
        return Measured(_sum(parts["hits"]), self._classes.assessment(own, Overfit()), points)


class _Numbers(Figures):
    """In the label's spreads. A prediction beyond the outer `ends` is in no calibration point."""

    def __init__(self, predictor: Predictor, parameters: Vector, query: FiguresQuery) -> None:
        self._errors, self._caps = ErrorHistograms(predictor, parameters), query.caps
        self._ends, bins = np.array(query.ends), len(query.ends) - 1
        parts = {
            "errors": (self._errors.size, 0.58),
            "counts": (bins + 1, 0.08),
            "along": (bins, 0.04),
            "residuals": (bins, 0.22),
            "squares": (bins, 0.02),
            "labels": (1, 0.06),
        }
        super().__init__(predictor, parameters, parts)

    def _parts(self, predictions: Floats, sample: Records) -> list[Floats]:
        standardised, ends = self._predictor.encoder.standardised, self._ends
        predicted, labels = standardised(predictions), standardised(sample.labels)
        (bins, along), within = (
            self._placed(predicted),
            (ends[0] < predicted) & (predicted <= ends[-1]),
        )
        residuals, weights = tame((labels - predicted) / self._caps[0], 1), within * sample.weights
        return [
            self._errors.of_predictions(predictions, sample),
            count_cells(np.where(within, bins, len(ends) - 1)[:, None], len(ends), sample),
            *(self._by_bin(bins, each * weights) for each in (along, residuals, residuals**2)),
            np.array([tame(labels / self._caps[1], 1) @ sample.weights]),
        ]

    def read(self, released: Noised, everyone: Noised) -> Measured:
        parts = self.split(released)
        errors, labels = self._errors.sizes(self.split(everyone)["errors"])
        count, noise = _sum(parts["counts"])
        total = parts["labels"]
        lost = np.nan_to_num(np.median(labels.excess(self._caps[1])), nan=0, posinf=0)
        deviation = math.hypot(total.deviation, lost / self._caps[1], math.sqrt(abs(count)) / 4)
        sums, rows = draws(np.append(total.total, count), np.array([deviation, noise])).T
        offset = self._caps[1] * ratio(sums, rows)
        assessment = self._errors.assessment(parts["errors"], Overfit(), offset)
        if not abs(offset[0]) < _SAME_CENTRE:
            assessment.estimates["mae"] = replace(assessment.estimates["mae"], guess=None)
        points = self._means(parts, errors.excess(self._caps[0]))
        return Measured((count, noise), assessment, points)

    def _means(self, parts: dict[str, Noised], excess: Floats) -> tuple[Point, ...]:
        """All that the cap takes from everyone's residuals, the `excess`, may be in any one bin."""
        counts, squares = parts["counts"].total[:-1], parts["squares"]
        names = "counts", "along", "residuals"
        sampling = np.maximum([0 * counts, counts / 2, squares.total + squares.deviation], 0)
        noise = np.array([[parts[name].deviation] for name in names])
        values = np.array([counts, parts["along"].total, parts["residuals"].total])
        rows, along, residuals = draws(values, np.sqrt(noise**2 + sampling)).transpose(1, 2, 0)
        scale, points = self._predictor.encoder.label, []

        def restored(values: Floats) -> Floats:
            return values * scale.spread + scale.centre

        widest = _WIDEST_MEAN * scale.spread
        for n, (low, high) in enumerate(_spans(restored(self._ends))):
            predicted = self._predicted(n, along[n], rows[n])
            observed = restored(predicted + self._caps[0] * ratio(residuals[n], rows[n]))
            bias = scale.spread * ratio(excess, rows[n])
            mean = estimate(observed, -math.inf, math.inf, lower=bias, higher=bias, widest=widest)
            place = estimate(restored(predicted), low, high, widest=widest)
            points.append(Point(low, high, place, mean))
        return tuple(points)


def figures_for(
    predictor: Predictor, parameters: Vector, query: FiguresQuery, weights: tuple[float, ...] | None
) -> Figures:
    """`weights` are those by which the model chooses a class."""
    classes = len(predictor.study.classes or ())
    if classes == 2:
        risks = RiskHistogram(predictor, parameters, query.edges, threshold_of(weights))
        return _TwoClasses(predictor, parameters, risks)
    if not classes:
        return _Numbers(predictor, parameters, query)
    shares = query.class_shares or [1 / classes] * classes
    histograms = ClassHistograms(predictor, parameters, query.edges, shares, weights)
    return _ManyClasses(predictor, parameters, histograms, np.array(query.ends))


def _spans(ends: Floats) -> list[tuple[float, float]]:
    """Without the last digits, which a trip through logits leaves on a round number."""
    return list(pairwise(float(f"{end:.12g}") for end in ends))


def _sum(cells: Noised) -> tuple[float, float]:
    return float(cells.total.sum()), cells.deviation * math.sqrt(cells.total.size)

"""Metrics for more than two classes, each class against the rest."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.data.records import Records
from hushfed.task.data.steady import edges_below
from hushfed.task.encoding.survey import count_cells
from hushfed.task.jobs.train.metrics.estimate import (
    Assessment,
    OfPredictions,
    Overfit,
    count_draws,
    estimate,
    ratio,
    shows_gain,
)
from hushfed.task.jobs.train.metrics.two_classes import MAX_BINS, flattering_shift
from hushfed.task.model import Floats, Vector
from hushfed.task.models.predictor import Predictor


class ClassHistograms(OfPredictions):
    """For each class, histograms of its score among others and among members. Then two pairs of
    cells between which a unit is split: by whether it is a hit, and by its squared error.

    `edges` are logits, counted from that of each class's share.
    """

    bound = 2.0

    def __init__(
        self,
        predictor: Predictor,
        parameters: Vector,
        edges: Sequence[float],
        shares: Sequence[float],
        decision_weights: Sequence[float] | None,
    ) -> None:
        super().__init__(predictor, parameters)
        self._classes = classes = len(predictor.study.classes or ())
        if len(shares) != classes or len(decision_weights or shares) != classes:
            raise ValueError("the query must give a share and a weight for each class")
        # Not so small that a chance times a weight could be subnormal, and so slow.
        self._decision_weights = np.maximum(decision_weights or [1.0] * classes, 1e-100)
        self._edges = expit(logit(np.array(shares))[:, None] + np.unique(edges))
        self._bins = self._edges.shape[1] + 1
        weights = np.ones((classes, 2, self._bins))
        weights[:, 0] /= math.sqrt(classes - 1)
        self._weights = np.append(weights, np.ones(4))
        self.size = len(self._weights)

    def of_predictions(self, predictions: Floats, sample: Records) -> Floats:
        chances = predictions
        bins = np.column_stack(
            [edges_below(e, p) for e, p in zip(self._edges, chances.T, strict=True)]
        )
        member = sample.labels[:, None] == np.arange(self._classes)
        hits = (chances * self._decision_weights).argmax(axis=1) == sample.labels
        errors = np.minimum(np.square(chances - member).sum(axis=1) / 2, 1)
        pairs = np.array([~hits, hits, 1 - errors, errors]) @ sample.weights
        return (
            np.append(count_cells(member * self._bins + bins, 2 * self._bins, sample), pairs)
            * self._weights
        )

    def assessment(self, released: Noised, overfit: Overfit) -> Assessment:
        found = count_draws(released.total / self._weights, released.deviation / self._weights)
        histograms = found[:, :-4].reshape(len(found), self._classes, 2, self._bins)
        others, members = histograms[:, :, 0], histograms[:, :, 1]
        # The share of (member, other) pairs in the right order, over all classes' pairs.
        pairs = (members.sum(-1) * others.sum(-1)).sum(-1)
        ties = ratio((members * others).sum((1, 2)), pairs)
        auc = ratio((members * others.cumsum(-1)).sum((1, 2)), pairs) - ties / 2
        # Pairs that share a bin count half, though a useful model orders more of them.
        unseen = float(np.nan_to_num(np.clip(ties[0], 0, 1))) / 5
        units = max(found[0, -4:].sum() / 2, 1)
        counts = np.maximum(members[0].sum(-1), 1e-9)
        shares = counts / counts.sum()
        impurity = float(1 - shares @ shares)
        shift = flattering_shift(
            float(auc[0]), units * max(impurity, 1e-9) / self._classes, overfit
        )
        brier = 2 * ratio(found[:, -1], found[:, -2:].sum(-1))
        flattery = overfit.squared_error(units) * np.abs(brier)
        accuracy = ratio(found[:, -3], found[:, -4:-2].sum(-1))
        estimates = {
            "auc": estimate(auc, 0, 1, lower=0.3 * shift, higher=unseen, guess=0.5),
            "brier": estimate(brier, 0, 2, higher=flattery, guess=impurity),
            "accuracy": estimate(accuracy, 0, 1, lower=0.3 * shift, guess=float(shares.max())),
        }
        ordered = (estimates["auc"].low or 0) > 0.6
        return Assessment(estimates, shows_gain(impurity - brier - flattery, other_sign=ordered))


def even_edges(units: float, deviation: float, classes: int) -> list[float]:
    """Fewer bins for fewer people, since every bin brings its own noise."""
    bins = int(np.clip(math.sqrt(units / (classes * max(deviation, 1))), 4, MAX_BINS))
    return list(np.linspace(-1, 1, bins + 1)[1:-1] * min(1 + bins / 4, 6))

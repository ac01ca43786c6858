"""Metrics for two classes, all from one histogram of each class's predicted risks."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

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
from hushfed.task.model import Floats, Vector
from hushfed.task.models.predictor import Predictor

MAX_BINS = 32
# Of the squared bound: most for the histogram, and the rest for what its bins leave out.
_BINS, _REST = math.sqrt(0.86), math.sqrt(0.07)
_CLEAR_AUC = 0.55  # a calibrated model with this much beats guessing


class RiskHistogram(OfPredictions):
    """A unit adds to its class's bin for its risk p. It also adds how far p and its squared error
    are from those in the middle of that bin, so that their sums are exact.

    `edges` are logits, and `threshold` is the one from which the model predicts the second class.
    """

    bound = 1.0

    def __init__(
        self, predictor: Predictor, parameters: Vector, edges: Sequence[float], threshold: float
    ) -> None:
        super().__init__(predictor, parameters)
        self._edges = np.unique([*edges, threshold])
        self._says_yes = np.append(False, self._edges >= threshold)
        self.ends = risks = np.concatenate([[0], expit(self._edges), [1]])
        ends = np.array([risks, risks**2, (1 - risks) ** 2])  # p, and each class's squared error
        self._middles = (ends[:, 1:] + ends[:, :-1]) / 2
        self._reach = np.abs(np.diff(ends)).max(axis=1) / 2
        self._bins = len(self._edges) + 1
        self.size = 2 * self._bins + 2

    def of_predictions(self, predictions: Floats, sample: Records) -> Floats:
        risks, yes = predictions[:, 1], sample.labels == 1
        bins = edges_below(expit(self._edges), risks)
        counts = count_cells((yes * self._bins + bins)[:, None], 2 * self._bins, sample)
        rest = [
            (risks - self._middles[0, bins]) / self._reach[0],
            ((risks - yes) ** 2 - self._middles[1 + yes, bins]) / self._reach[1:].max(),
        ]
        return np.append(_BINS * counts, _REST * (np.clip(rest, -1, 1) @ sample.weights))

    def expected(self, logits: Floats, units: float) -> Floats:
        """The sum for that many units, if their scores are like `logits` and are calibrated."""
        risks, bins = expit(logits), self._edges.searchsorted(logits)
        counts = [np.bincount(bins, chance, self._bins) for chance in (1 - risks, risks)]
        errors = (
            risks * (1 - risks)
            - (1 - risks) * self._middles[1, bins]
            - risks * self._middles[2, bins]
        )
        rest = [
            (risks - self._middles[0, bins]).sum() / self._reach[0],
            errors.sum() / self._reach[1:].max(),
        ]
        return (
            np.append(_BINS * np.concatenate(counts), _REST * np.array(rest)) * units / len(logits)
        )

    def counts(self, released: Noised) -> Noised:
        """A row for each class, and a column for each bin between `ends`."""
        return Noised(released.total[:-2].reshape(2, -1) / _BINS, released.deviation / _BINS)

    def assessment(
        self, released: Noised, overfit: Overfit, *, calibrated: bool = True
    ) -> Assessment:
        """`calibrated` says that the model and its bins were fitted to people like these."""
        weights = np.append(np.full(2 * self._bins, _BINS), [_REST, _REST])
        values = released.total / weights
        # The last two are sums of terms within ±1, of which an even spread has a variance of 1/3.
        sampled = np.append(values[:-2], [values[:-2].sum() / 12] * 2)
        found = count_draws(sampled, released.deviation / weights) + (values - sampled)
        no, yes = found[:, : self._bins], found[:, self._bins : -2]
        negatives, positives = no.sum(axis=1), yes.sum(axis=1)
        units = negatives + positives
        rate = ratio(positives, units)
        risks = (no + yes) @ self._middles[0] + found[:, -2] * self._reach[0]
        errors = (
            no @ self._middles[1] + yes @ self._middles[2] + found[:, -1] * self._reach[1:].max()
        )

        pairs = np.where(np.minimum(negatives, positives) > 0, negatives * positives, np.nan)
        auc = (yes * (no.cumsum(axis=1) - no / 2)).sum(axis=1) / pairs
        seen = np.maximum([no[0], yes[0]], 0)
        ties, right, wrong = seen.prod(axis=0) / pairs[0], self._ordered_within(), np.zeros(1)
        if not calibrated:
            by_counts = _ordered_by_counts(seen, float(auc[0]))
            # Nothing shows the order within a bin that holds most of the pairs.
            right = np.max([right, by_counts * (auc[0] > 0.5), ties / 4], axis=0)
            wrong = np.maximum(by_counts * (auc[0] < 0.5), ties / 4)
        unseen, reversed_order = float(ties @ right), float(np.sum(ties * wrong))
        shift = flattering_shift(float(auc[0]), float(pairs[0] / units[0]), overfit)
        separation = math.sqrt(2) * ndtri(np.clip(auc[0], 0.5, 0.999))
        auc_flattery = ndtr(separation / math.sqrt(2)) - ndtr((separation - shift) / math.sqrt(2))
        share = float(np.clip(np.nan_to_num(rate[0], nan=0.5), 0, 1))
        # Each class's scores move by its part of the shift. A normal density is at most 0.4.
        for_yes, for_no = 0.4 * shift * (1 - share), 0.4 * shift * share
        hits = yes @ self._says_yes, no @ ~self._says_yes
        brier = ratio(errors, units)
        brier_flattery = overfit.squared_error(float(units[0])) * np.abs(brier)
        guess = float(self._says_yes[self._edges.searchsorted(logit(share))])
        estimates = {
            "rate": estimate(rate, 0, 1),
            "auc": estimate(
                auc, 0, 1, lower=auc_flattery + 2 * reversed_order, higher=2 * unseen, guess=0.5
            ),
            "brier": estimate(brier, 0, 1, higher=brier_flattery, guess=share * (1 - share)),
            "calibration": estimate(ratio(risks, positives), 0, math.inf, guess=1),
            "accuracy": estimate(
                ratio(hits[0] + hits[1], units),
                0,
                1,
                lower=share * for_yes + (1 - share) * for_no,
                guess=max(share, 1 - share),
            ),
            "sensitivity": estimate(ratio(hits[0], positives), 0, 1, lower=for_yes, guess=guess),
            "specificity": estimate(ratio(hits[1], negatives), 0, 1, lower=for_no, guess=1 - guess),
        }
        gains = rate * (1 - rate) - brier - brier_flattery
        ordered = (estimates["auc"].low or 0) > _CLEAR_AUC
        return Assessment(estimates, shows_gain(gains, other_sign=ordered))

    def _ordered_within(self) -> Floats:
        """By how much more than half of the pairs that share a bin are in the right order.

        For a calibrated model and a bin that is w logits wide, that is about w / 12. An outer bin
        is taken to be twice as wide as the usual one.
        """
        widths = np.diff(self._edges)
        outer = 2 * float(np.median(widths)) if len(widths) else 3.0
        every = np.concatenate([[outer], np.minimum(widths, outer), [outer]])
        return np.asarray(np.minimum(every / 12, 0.25))


def _ordered_by_counts(counts: Floats, auc: float) -> Floats:
    """As `_ordered_within`, but with each bin's width in true logits, were both classes normal."""
    separation = math.sqrt(2) * abs(float(ndtri(np.clip(auc, 0.001, 0.999))))
    below = np.append(0, ratio(counts, counts.sum(axis=1, keepdims=True)).mean(axis=0).cumsum())
    widths = np.diff(ndtri(below.clip(0.01, 0.99))) * separation * math.hypot(1, separation / 2)
    return np.asarray(np.minimum(widths / 12, 0.25))


def flattering_shift(auc: float, effective_units: float, overfit: Overfit) -> float:
    """By how many deviations training may have pushed the classes' own scores apart.

    With p parameters, a squared distance in the sample exceeds the true one by p (1/n₀ + 1/n₁)
    (Lachenbruch, 1968). Privacy also bounds it: no unit moves its own score by much over `mu`.
    Shrunk scores fit less of the noise, but that little can be most of their spread.
    """
    separation = math.sqrt(2) * float(ndtri(np.clip(auc, 0.51, 0.999)))
    shift = overfit.parameters / (effective_units * min(separation, overfit.spread))
    return float(np.fmin(shift, min(overfit.mu, separation)))


def edges_for(logits: Floats, rarer: float, deviation: float) -> list[float]:
    """Bins that each hold alike of the two classes together, by the model's own account.

    Every bin brings its own noise, so there are fewer for fewer units in the `rarer` class.
    """
    risks, bins = expit(logits), int(np.clip(math.sqrt(rarer / max(deviation, 0.5)), 3, MAX_BINS))
    both = np.cumsum(risks / risks.sum() + (1 - risks) / (1 - risks).sum()) / 2
    return list(np.unique(np.interp(np.arange(1, bins) / bins, both, logits).clip(-30, 30)))

"""Metrics for a regression, from histograms of the errors' sizes.

Nothing is capped. Where the noise hides the largest errors, the interval allows for a tail that
goes on falling as it did. If the tail falls too slowly for that, the upper end is open.
"""

import math

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.data.records import Records
from hushfed.task.encoding.knots import knot_histogram
from hushfed.task.jobs.train.metrics.estimate import (
    SURE,
    Assessment,
    Estimate,
    OfPredictions,
    Overfit,
    count_draws,
    estimate,
    ratio,
    shows_gain,
)
from hushfed.task.model import Floats

# In the label's spreads. Each error is split between the two nearest, so as to keep its square.
_SIZES = np.append(0, 2.0 ** np.arange(-8, 11))
_WEIGHTS = np.sqrt([0.6, 0.4])[:, None]  # for the model's errors, and those of guessing
_STANDS_OUT, _STANDS_OUT_ALONE = 2.5, 4  # deviations of the noise
# Splitting by squares understates a size by up to 6%, and by 4% for sizes spread evenly.
_UNDERSTATED = 0.06


class ErrorHistograms(OfPredictions):
    """A unit adds its error to one histogram, and that of guessing the centre to another."""

    size, bound = 2 * len(_SIZES), 1.0

    def of_predictions(self, predictions: Floats, sample: Records) -> Floats:
        standardised = self._predictor.encoder.standardised
        labels = standardised(sample.labels)
        errors = standardised(predictions) - labels
        return self.of(errors, labels, sample.weights)

    @staticmethod
    def of(errors: Floats, labels: Floats, weights: Floats) -> Floats:
        squares = (np.fmin(np.square(values), _SIZES[-1] ** 2) for values in (errors, labels))
        histograms = [knot_histogram(values, _SIZES**2, weights)[:-1] for values in squares]
        return np.ravel(_WEIGHTS * histograms)

    @staticmethod
    def sizes(released: Noised) -> tuple["Sizes", "Sizes"]:
        """Of the model's errors, and of the labels' distances from their centre."""
        noise = np.maximum(released.deviation / _WEIGHTS, 0.3)
        counts = released.total.reshape(2, -1) / _WEIGHTS
        found = count_draws(counts, released.deviation / _WEIGHTS)
        return Sizes(found[:, 0], float(noise[0, 0])), Sizes(found[:, 1], float(noise[1, 0]))

    def assessment(
        self, released: Noised, overfit: Overfit, offset: Floats | float = 0
    ) -> Assessment:
        """`offset`, or draws of it, is how far the label's mean is from its centre, in spreads."""
        model, guess = self.sizes(released)
        (square, square_tail), (size, size_tail) = model.mean(2), model.mean(1)
        variance, variance_tail = guess.mean(2)
        variance = variance - offset**2
        flattery = overfit.squared_error(model.units)
        most = (square + square_tail) * (1 + flattery)
        guessed_size, guessed_tail = guess.mean(1)
        unexplained = ratio(square, variance)
        estimates = {
            "rmse": self._error(
                _root(square), _root(most), _root(variance), _root(variance + variance_tail)
            ),
            "mae": self._error(
                size,
                (size + size_tail) * (1 + _UNDERSTATED + flattery / 2),
                guessed_size,
                (guessed_size + guessed_tail) * (1 + _UNDERSTATED),
            ),
            "r2": estimate(
                1 - unexplained,
                -math.inf,
                1,
                lower=ratio(most, variance) - unexplained,
                higher=unexplained - ratio(square, variance + variance_tail),
                guess=0,
            ),
        }
        smaller = np.mean(size * (1 + flattery / 2) < guessed_size) > SURE
        return Assessment(
            estimates, shows_gain(1 - unexplained * (1 + flattery), other_sign=smaller)
        )

    def _error(self, seen: Floats, most: Floats, guess: Floats, guess_most: Floats) -> Estimate:
        """From draws, in spreads, of what is seen and of the most that there may be."""
        spread = self._predictor.encoder.label.spread
        guessing = estimate(spread * guess, 0, math.inf, higher=spread * (guess_most - guess))
        return estimate(
            spread * seen, 0, math.inf, higher=spread * (most - seen), guess=guessing.value
        )


def _root(squares: Floats) -> Floats:
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


class Sizes:
    """Draws of one histogram, up to the first cell in which nothing stands out."""

    def __init__(self, found: Floats, noise: float) -> None:
        counts = found[0]
        last = int(counts.argmax())
        while last + 1 < len(counts) and counts[last + 1] > _STANDS_OUT * noise:
            last += 1
        last = max(last, *np.flatnonzero(counts > _STANDS_OUT_ALONE * noise), 1)
        self._last = min(last + 1, len(counts) - 1)
        first = max(int(np.argmax(counts > _STANDS_OUT * noise)) - 2, 0)
        first = min(first, self._last - 2)
        self._cells, self._sizes = found[:, first : self._last + 1], _SIZES[first : self._last + 1]
        self.units = float(self._cells[0].sum())
        self.reach = float(self._sizes[-1])  # few sizes are larger

    def excess(self, cap: float) -> Floats:
        """Draws of the most that capping the sizes takes from their sum."""
        # Splitting by squares understates it by up to a third.
        seen = 1.5 * self._cells @ np.maximum(self._sizes - cap, 0)
        return np.asarray(np.maximum(seen, 0) + self.mean(1)[1] * self._cells.sum(axis=1))

    def mean(self, power: int) -> tuple[Floats, Floats]:
        """Draws of the mean of size^power in those cells, and of the most that lies beyond them."""
        terms = self._cells * self._sizes**power
        # With normal, exponential, log-normal or Pareto errors, the fall never slows down.
        before = ratio(terms[:, -2], terms[:, -3])
        falls = np.fmin(ratio(terms[:, -1], terms[:, -2]), before).clip(0)
        terms[:, -1] = np.fmin(terms[:, -1], falls * terms[:, -2])
        beyond = np.where(falls < 1, np.maximum(terms[:, -1], 0) * ratio(falls, 1 - falls), np.inf)
        units = self._cells.sum(axis=1)
        return ratio(terms.sum(axis=1), units), ratio(beyond, units)

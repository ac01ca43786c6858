"""A metric with its interval, from plausible alternatives to the released values."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.model import Floats, Vector
from hushfed.task.models.predictor import Predictor

_DRAWS = 1000  # puts 25 draws beyond each end of a 95% interval
# Across over half of a share's scale, the middle figure is noise that would read as a verdict.
_WIDEST_SHARE = 0.5
_WIDEST_FACTOR = 2.5  # the same for the ends of a size, such as an error
SURE, _LIKELY = 0.975, 0.6


@dataclass(frozen=True)
class Estimate:
    """A metric and a 95% interval for it. `None` is an open end, or a figure that is withheld.

    `guess` is what a model would score that knew only the classes' shares, or the label's mean.
    """

    value: float | None
    low: float | None
    high: float | None
    guess: float | None = None

    def as_json(self) -> dict[str, float | None]:
        """With `guess` only if there is one."""
        return {key: v for key, v in vars(self).items() if key != "guess" or v is not None}


@dataclass(frozen=True)
class Assessment:
    """`beats_guessing` is true only if the release shows it."""

    estimates: dict[str, Estimate] = field(default_factory=dict)
    beats_guessing: bool = False


@dataclass(frozen=True)
class Overfit:
    """How far a model may flatter itself on the units that it was trained on.

    It has fitted `parameters` for each score, and one unit moves all of training by at most `mu`
    deviations of the noise (Dong, Roth and Su, 2022). Both are 0 on held-out units. `spread` is
    the deviation of its logits, for a model that shrinks them.
    """

    parameters: int = 0
    mu: float = 0.0
    spread: float = math.inf

    def squared_error(self, units: float) -> float:
        """By what share the mean squared error may be higher on new units.

        A fitted parameter lowers their sum by twice a unit's variance (Efron, 2004), and half as
        much again allows for units whose variance is above the mean. Privacy bounds it too, by
        `mu` times a squared error's deviation, which is about one and a half times its mean.
        """
        return min(3 * self.parameters / max(units, 1), 1.5 * self.mu)


class Scores(Statistic):
    """A statistic of the model's predictions."""

    def __init__(self, predictor: Predictor, parameters: Vector) -> None:
        self._predictor, self._parameters = predictor, parameters

    def batch_rows(self, like: Records) -> int:
        return self._predictor.batch_rows(like)

    def prepared(self, records: Records) -> Records:
        return self._predictor.with_outputs(self._parameters, records)

    def total(self, sample: Records) -> Floats:
        if sample.present is not None:
            return self._of_chunk(sample)
        return sum(map(self._of_chunk, self._predictor.chunks(sample)), np.zeros(self.size))

    @abstractmethod
    def _of_chunk(self, sample: Records) -> Floats:
        """The total of a few rows, since each row has a score for each class."""


class OfPredictions(Scores):
    """One that needs only the predictions, so that several can share them."""

    @abstractmethod
    def of_predictions(self, predictions: Floats, sample: Records) -> Floats:
        """The total, given each row's probability of each class, or its predicted value."""

    def _of_chunk(self, sample: Records) -> Floats:
        predictor = self._predictor
        predict = predictor.probabilities if predictor.study.classes else predictor.values
        return self.of_predictions(predict(self._parameters, sample), sample)


def counted(count: float, deviation: float) -> Estimate:
    """A noised count, in whole numbers."""
    return Estimate(*(float(max(round(count + z * deviation), 0)) for z in (0, -1.96, 1.96)))


def draws(values: Floats, deviations: Floats) -> Floats:
    """The values, then plausible alternatives. This is post-processing: any randomness will do."""
    count = max(200, min(_DRAWS, 2_000_000 // values.size))
    shifts = np.random.default_rng(0).standard_normal((count, *values.shape))
    shifts[0] = 0
    return values + deviations * shifts


def count_draws(counts: Floats, noise: Floats | float) -> Floats:
    """A count varies with the noise, and with which people happened to be in the data."""
    return draws(counts, np.sqrt(np.square(noise) + np.maximum(counts, 0)))


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def shows_gain(gains: Floats, *, other_sign: bool | np.bool_) -> bool:
    """Whether draws of the gain in squared error over guessing show one.

    They are too noisy to show a small gain alone, so with a clear `other_sign` it need only be
    likely.
    """
    return bool(np.mean(gains > 0) > (_LIKELY if other_sign else SURE))


def estimate(
    found: Floats,
    least: float,
    most: float,
    *,
    lower: Floats | float = 0,
    higher: Floats | float = 0,
    guess: float | None = None,
    widest: float | None = None,
) -> Estimate:
    """From a metric's draws. The truth may be `lower` or `higher` by that much, through bias.

    An undefined draw could be anything, so it counts against both ends. `widest` is the longest
    interval that still gets a figure, for a metric that is neither a share nor a size.
    """
    below, above = found - lower, found + higher
    low = np.quantile(np.where(np.isnan(below), least, below), 0.025, method="lower")
    high = np.quantile(np.where(np.isnan(above), most, above), 0.975, method="higher")
    ends = np.clip(
        [(below[0] + above[0]) / 2, low, high, np.nan if guess is None else guess], least, most
    )
    # Measured before clipping: noise far beyond an end would pass for a figure at that end.
    width, (low, high) = high - low, ends[1:3]
    narrow = high <= _WIDEST_FACTOR * low if most == math.inf else width <= _WIDEST_SHARE
    if widest is not None:
        narrow = high - low <= widest
    if not (narrow and math.isfinite(high)):
        ends[0] = np.nan
    return Estimate(*(float(end) if math.isfinite(end) else None for end in ends))

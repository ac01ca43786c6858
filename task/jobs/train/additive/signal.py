"""How much the rounds can tell of a coefficient, from the noised count and the planned noise."""

import math

import numpy as np

from hushfed.task.model import Floats
from hushfed.task.study import Study
from hushfed.task.study.keys import usual_sampling_rate

# Found by trial. The clip, for functions whose mean squared length is 1; a regression's then tracks
# a quantile, which takes a small share of each release.
_TWO_CLASSES_CLIP, _MANY_CLASSES_CLIP, _REGRESSION_CLIP = 0.6, 0.8, 0.8
_MOST_CLIPPED, _FEWEST_CLIPPED, _COUNT_SHARE = 0.5, 0.02, 0.03
_SURER = 0.6  # a fitted model's p(1 − p), over that of the classes' shares
# Beyond this many rows in a round and this `strength`, more rows no longer make a better model.
_ENOUGH_ROWS, _ENOUGH_STRENGTH = 50_000, 40_000


class Signal:
    """`units` is a noised count, so whatever is chosen from it costs no further privacy.

    Attributes:
        first_clip: The clip to start with.
        count_share: Of each release, for a clip that adapts; otherwise `None`.
        thinning: The share of the plan's sample that a round needs.
        rate: The chance that a unit then joins a round.
        rows: How many rows a round should get.
        strength: The rows of all rounds together, over the deviation of their noise at a clip of 1.
        curvature: Of a row's clipped loss, in a column with a value for each score.
    """

    def __init__(
        self, study: Study, class_shares: Floats, noise_multiplier: float, units: float
    ) -> None:
        self._units, self._classes = units * (1 - study.held_out_share), bool(study.classes)
        adapts = study.adaptive_clipping or not (study.classes or study.clip)
        self.count_share = _COUNT_SHARE if adapts else None
        self._quantile = study.clip_quantile if study.adaptive_clipping else None

        rows = self._units * study.sampling_rate
        strength = rows * math.sqrt(study.rounds * (1 - adapts * _COUNT_SHARE)) / noise_multiplier
        needed = min(max(_ENOUGH_ROWS / rows, _ENOUGH_STRENGTH / strength, 1e-6), 1.0)
        self.thinning = needed if study.sampling_rate == usual_sampling_rate(study) else 1.0
        self.rate = study.sampling_rate * self.thinning
        self.rows, self.strength = rows * self.thinning, strength * self.thinning

        if not study.classes:
            clip, worst, self._variance = _REGRESSION_CLIP, 1.0, np.ones((1, 1))
        elif study.scores == 1:
            clip, worst = _TWO_CLASSES_CLIP, class_shares.max()
            self._variance = _SURER * class_shares.prod(keepdims=True)[:, None]
        else:
            clip = _MANY_CLASSES_CLIP
            worst = math.sqrt(class_shares @ class_shares - 2 * class_shares.min() + 1)
            self._variance = _SURER * (class_shares * (1 - class_shares))[:, None]
        self.first_clip = study.clip or clip
        self.curvature = self._variance * min(self.first_clip / worst, 1)

    def quantile(self, weights: Floats, explained: float) -> float:
        """The share of rows to leave unclipped.

        Clipping pulls a regression from the mean towards the median, and most where the model has
        `explained` little of the label's variance. There, if the noise is below the sampling error,
        fewer rows are clipped.
        """
        room = float(self.strength * weights.max()) ** 2 / self._units
        clipped = max(_MOST_CLIPPED / room, explained, _FEWEST_CLIPPED)
        return self._quantile or 1 - min(clipped, _MOST_CLIPPED)

    def noise(self, clip: float) -> float:
        """The variance that all rounds' noise leaves in a coefficient that has all the weight."""
        return float(clip / self.strength / self.curvature.mean()) ** 2

    def sampling(self, clip: float) -> Floats:
        """The variance of a coefficient that comes from which people happen to be in the data."""
        return self.row_variance(clip) / self._units

    def row_variance(self, clip: float) -> Floats:
        """The variance of one row's gradient, over the square of the curvature."""
        if self._classes:
            return 1 / self._variance
        return np.asarray(min(clip**2 / 3, 1) / self.curvature**2)

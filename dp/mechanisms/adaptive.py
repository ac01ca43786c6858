"""A clip that tracks a quantile of the gradients' norms (Andrew et al., NeurIPS 2021).

The gradients and the count of unclipped ones come from one sample, so they are one vector and one
release: charging them apart would understate ε. The count takes `count_share` of the squared bound.
With a noise multiplier σ on the whole, the gradient's own is σ / √(1 − share) and the count's noise
is σ / (2 √share), so that 1/σ² = 1/σ_grad² + 1/(2 σ_count)² (their Theorem 1).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.mechanisms.clipping import MAX_CLIP, MIN_CLIP, check_clip
from hushfed.dp.mechanisms.noise import Noised

# At this share, the count raises the gradient's noise by 1 / √0.9, or 5.4%.
MAX_COUNT_SHARE = 0.1


@dataclass(frozen=True)
class AdaptiveClip:
    """The clip for one round, and the rule that gives the next.

    Attributes:
        clip: The longest that one unit's gradient may be.
        count_share: The share of the release's squared bound that goes to the count.
        quantile: The share of units that the clip aims to leave unclipped.
        rate: How fast the clip's logarithm moves.
    """

    clip: float
    count_share: float
    quantile: float = 0.5
    rate: float = 0.2

    def __post_init__(self) -> None:
        check_clip(self.clip)
        for name in ("count_share", "quantile"):
            if not 0 < getattr(self, name) < 1:
                raise ValueError(f"{name} must be between 0 and 1, not {getattr(self, name)}")

    @property
    def bound(self) -> float:
        """The longest vector that one unit adds to `joined`."""
        return self.clip / math.sqrt(1 - self.count_share)

    def joined(self, clipped_sum: NDArray[np.floating], centred: float) -> NDArray[np.floating]:
        """The vector to release: the gradients' sum, then the scaled count of unclipped units.

        `centred` is that count less half the sample's size, so one unit moves it by ½.
        """
        return np.append(clipped_sum, np.array(centred * self._weight, clipped_sum.dtype))

    def split(self, released: Noised, batch_size: float) -> tuple[Noised, "AdaptiveClip"]:
        """Take a released `joined` vector apart, into the gradients' sum and the next clip.

        `batch_size` is the sample's expected size.
        """
        # Limited, so that noise on the count cannot move the clip far in one round.
        within = float(np.clip(0.5 + released.total[-1] / self._weight / batch_size, -1, 2))
        clip = self.clip * math.exp(-self.rate * (within - self.quantile))
        following = replace(self, clip=min(max(clip, MIN_CLIP), MAX_CLIP))
        return Noised(released.total[:-1], released.deviation), following

    @property
    def _weight(self) -> float:
        return 2 * self.bound * math.sqrt(self.count_share)


def default_count_share(noise_multiplier: float, batch_size: float) -> float:
    """The `count_share` that gives the paper's count noise, `batch_size` / 20, within limits."""
    return min(max((10 * noise_multiplier / batch_size) ** 2, 1e-6), MAX_COUNT_SHARE)

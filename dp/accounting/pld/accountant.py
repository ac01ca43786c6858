"""The accountant that composes privacy loss distributions."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from hushfed.dp.accounting.accountant import PrivacyAccountant
from hushfed.dp.accounting.gaussian import gaussian_delta, gaussian_epsilon
from hushfed.dp.accounting.leaves import Leaf, merge_gaussians
from hushfed.dp.accounting.pld.grid import REFERENCE_STEP
from hushfed.dp.accounting.pld.loss import GaussianLoss, LaplaceLoss, PrivacyLoss
from hushfed.dp.accounting.pld.query import bound_delta, bound_epsilon, directions
from hushfed.dp.events import GaussianDpEvent, LaplaceDpEvent

# ε is raised by this factor, which is far more than rounding can take from it.
_ROUNDING_MARGIN = 1 + 1.6e-6
# Beyond these, squares of losses leave the range of a float. More noise is charged as the most,
# and less as none.
_LEAST_NOISE, _MOST_NOISE = 1e-50, 1e50


class PLDAccountant(PrivacyAccountant):
    """The `pld` accountant, the tightest: it composes whole privacy loss distributions.

    It takes Gaussian and Laplace events, sampled or not, and is typically 0.05% to 0.2% above the
    true ε. Its grid adapts to the events and the query. So among mixed events, one that costs
    less than that margin can lower the answer slightly; it stays an upper bound.

    Example:
        >>> from hushfed import dp
        >>> step = dp.PoissonSampledDpEvent(0.02, dp.GaussianDpEvent(1.15))
        >>> round(dp.PLDAccountant().compose(step, 1000).get_epsilon(1e-5), 1)
        3.0
    """

    def _supports(self, leaf: Leaf) -> bool:
        return isinstance(leaf.mechanism, GaussianDpEvent | LaplaceDpEvent)

    def _epsilon(self, leaves: Mapping[Leaf, int], delta: float) -> float:
        counts = _losses(leaves)
        if counts is None:
            return math.inf
        if noise := _single_gaussian(counts, sum(leaves.values())):
            return gaussian_epsilon(noise, delta) * _ROUNDING_MARGIN
        if delta == 0:
            return _pure_epsilon(counts) * _ROUNDING_MARGIN
        epsilon = _remembered_epsilon(tuple(counts.items()), delta)
        return min(epsilon, _pure_epsilon(counts)) * _ROUNDING_MARGIN

    def _delta(self, leaves: Mapping[Leaf, int], epsilon: float) -> float:
        counts = _losses(leaves)
        if counts is None:
            return 1.0
        if noise := _single_gaussian(counts, sum(leaves.values())):
            return gaussian_delta(noise, epsilon / _ROUNDING_MARGIN)
        delta = 0.0
        if epsilon < _pure_epsilon(counts) * _ROUNDING_MARGIN:
            # At ε = 0, δ is the total variation, which is the same in both directions.
            for direction in directions(counts)[: 2 if epsilon else 1]:
                delta = max(delta, bound_delta(direction, epsilon / _ROUNDING_MARGIN, enough=delta))
        return delta


def _losses(leaves: Mapping[Leaf, int]) -> Counter[PrivacyLoss] | None:
    """How often each loss occurs, or None if one has no bound."""
    counts: Counter[PrivacyLoss] = Counter()
    for leaf, count in merge_gaussians(leaves).items():
        mechanism = leaf.mechanism
        if not isinstance(mechanism, GaussianDpEvent | LaplaceDpEvent):
            return None
        if (noise := float(mechanism.noise_multiplier)) < _LEAST_NOISE:
            return None
        kind = GaussianLoss if isinstance(mechanism, GaussianDpEvent) else LaplaceLoss
        counts[kind(1 / min(noise, _MOST_NOISE), leaf.rate)] += count
    return counts


def _single_gaussian(counts: Counter[PrivacyLoss], releases: int) -> float | None:
    """The noise multiplier to charge, if the closed form applies."""
    match list(counts):
        case [GaussianLoss(shift, 1)]:
            # Charge the most variance that the reference grid could add, up to about 0.16% of ε.
            padding = min(releases * REFERENCE_STEP**2 / 4, 3e-3 * shift**2)
            return 1 / math.sqrt(shift**2 + padding)
    return None


@lru_cache(maxsize=256)
def _remembered_epsilon(counts: tuple[tuple[PrivacyLoss, int], ...], delta: float) -> float:
    """A run's calibration, gate, observers and report all ask about the same plan."""
    return bound_epsilon(dict(counts), delta)


def _pure_epsilon(counts: Counter[PrivacyLoss]) -> float:
    """ε at δ = 0: the sum of ln(1 + rate (e^shift - 1)) (Balle, Barthe and Gaboardi, 2018)."""
    if any(isinstance(loss, GaussianLoss) for loss in counts):
        return math.inf
    total = 0.0
    for loss, count in counts.items():
        log_gain = math.log(loss.rate) + loss.shift + math.log(-math.expm1(-loss.shift))
        total += count * float(np.logaddexp(0, log_gain))
    return total

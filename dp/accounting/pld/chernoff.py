"""Cheap Chernoff bounds on a total loss. They place the grid for the exact composition."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from hushfed.dp.accounting.pld.loss import (
    LOSS_ROUND_OFF,
    MASS_ROUND_OFF,
    Atoms,
    Floats,
    PrivacyLoss,
)

# The share of δ that a cut tail may take: too little to show beside the grid's own error.
_TAIL_SHARE = 1e-6
# The orders tried, evenly spaced in their logarithm. Any order is sound, so these only set how
# tight and how cheap the bounds are.
_ORDER_SPACING = np.linspace(0, 1, 48)


class EpsilonBound(NamedTuple):
    """An upper bound on ε, and how fast ln δ falls with ε there."""

    epsilon: float
    slope: float


@dataclass(frozen=True)
class ChernoffBounds:
    """Tail bounds on the sum of the losses in `counts`, for queries near `delta`.

    `upper` and `lower` hold ln E exp(±order x sum) at each of `orders`. `deviation` is that of the
    sum, and `bias` about the most by which the coarse `atoms` overstate its mean.
    """

    counts: Mapping[PrivacyLoss, int]
    atoms: Mapping[PrivacyLoss, Atoms]
    delta: float
    deviation: float
    bias: float
    orders: Floats
    upper: Floats
    lower: Floats

    @cached_property
    def releases(self) -> int:
        return sum(self.counts.values())

    @cached_property
    def spans(self) -> dict[PrivacyLoss, Floats]:
        """The least and the most of each loss, but for its cut tails."""
        return {loss: atoms.losses[[0, -1]] for loss, atoms in self.atoms.items()}

    @property
    def log_cut(self) -> float:
        """The log of a mass that is negligible beside δ."""
        return math.log(self.delta) + math.log(_TAIL_SHARE)

    def estimate(self) -> EpsilonBound:
        """An upper bound on ε at `self.delta`."""
        if self._infinite >= self.delta:
            return EpsilonBound(math.inf, 0.0)
        bounds = (self._log_factors - math.log(self.delta - self._infinite)) / self.orders
        epsilon = float(bounds.min())
        rise = float((bounds + 1 / self.orders).min()) - epsilon
        return EpsilonBound(max(epsilon, 0.0), 1 / max(rise, 1 / float(self.orders[-1])))

    def bound_delta(self, epsilon: float) -> float:
        exponent = float((self._log_factors - self.orders * min(epsilon, 1e280)).min())
        return self._infinite + math.exp(min(exponent, 0)) + math.ulp(0)

    @property
    def _log_factors(self) -> Floats:
        """δ <= factor x exp(-order x ε) (Canonne, Kamath and Steinke, 2020, Proposition 12)."""
        t = self.orders
        factors: Floats = self.upper - np.log1p(t) - t * np.log1p(1 / t)
        return factors + self.releases * (MASS_ROUND_OFF + t * LOSS_ROUND_OFF)

    @cached_property
    def _infinite(self) -> float:
        return sum(count * self.atoms[loss].infinite for loss, count in self.counts.items())


def chernoff_bounds(counts: Mapping[PrivacyLoss, int], delta: float) -> ChernoffBounds:
    """Bound the sum of the losses, each repeated by its count. Tails are cut far below `delta`."""
    tail = max(_TAIL_SHARE * delta / sum(counts.values()), 1e-300)
    atoms = {loss: loss.coarse_atoms(tail) for loss in counts}
    variance, widest, bias = 1e-24, 1e-12, 0.0
    for loss, (losses, masses, _) in atoms.items():
        variance += counts[loss] * float(masses @ (losses - masses @ losses) ** 2)
        widest = max(widest, float(losses[-1] - losses[0]))
        gaps = losses[1:] - losses[:-1]
        bias += counts[loss] * float(masses[1:] @ (gaps * np.minimum(gaps / 8, 1)))
    deviation = math.sqrt(variance)
    lowest, highest = 0.3 / (deviation + widest), 500 / deviation
    orders = lowest * (highest / lowest) ** _ORDER_SPACING
    signed = np.concatenate([orders, -orders])
    moments = reduce(np.add, (n * log_moments(atoms[loss], signed) for loss, n in counts.items()))
    return ChernoffBounds(counts, atoms, delta, deviation, bias, orders, *moments.reshape(2, -1))


def log_moments(atoms: Atoms, orders: Floats) -> Floats:
    """ln E exp(order x loss) over the finite losses, at each order."""
    held = atoms.masses > 0
    terms = orders[:, None] * atoms.losses[held] + np.log(atoms.masses[held])
    peak = terms.max(axis=1)
    terms -= peak[:, None]
    # The floor keeps exp away from its slow path for numbers that underflow.
    total: Floats = np.exp(np.maximum(terms, -100, out=terms), out=terms).sum(axis=1)
    moments: Floats = peak + np.log(total)
    return moments

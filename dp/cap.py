"""A lifetime budget for runs that are chosen one after another.

Later runs depend on earlier results, so neither PLD nor a best order is valid across them. Rényi
divergences at one order, fixed beforehand, still add up (Feldman and Zrnic, NeurIPS 2021).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from hushfed.dp.accounting.rdp import renyi_budget, renyi_divergence, renyi_epsilon
from hushfed.dp.release import Release, composed, epsilon_of

Plans = Sequence[Sequence[Release]]
_ORDERS = [1.1, 1.25, 1.5, 1.75, 2.5, *np.unique(np.geomspace(2, 16_384, 120).round()).tolist()]

# PLD alone would admit almost no noise at a rate below δ, which now and then shows a whole record.
_LEAST_NOISE = 0.3


class Verdict(Enum):
    FITS = auto()
    FITS_ALONE = auto()  # a first run, chosen before any result, may use PLD; none can follow it
    TOO_COSTLY = auto()


@dataclass(frozen=True)
class RenyiFilter:
    epsilon: float
    delta: float
    order: float

    def verdict(self, earlier: Plans, plan: Sequence[Release]) -> Verdict:
        if self._filtered([*earlier, plan]) <= self.epsilon:
            return Verdict.FITS
        noised = all(release.noise_multiplier >= _LEAST_NOISE for release in plan)
        if not earlier and noised and epsilon_of(plan, self.delta) <= self.epsilon:
            return Verdict.FITS_ALONE
        return Verdict.TOO_COSTLY

    def spent(self, runs: Plans) -> float:
        """The ε that counts against the cap."""
        if not runs:
            return 0.0
        filtered = self._filtered(runs)
        alone = len(runs) == 1 and filtered > self.epsilon
        return epsilon_of(runs[0], self.delta) if alone else filtered

    def share_left(self, runs: Plans) -> float:
        """How much of the divergence that the cap allows is still free."""
        allowed = renyi_budget(self.epsilon, self.delta, self.order)
        return max(0.0, 1 - self._divergence(runs) / allowed) if allowed > 0 else 0.0

    def _filtered(self, runs: Plans) -> float:
        return renyi_epsilon(self._divergence(runs), self.delta, self.order)

    def _divergence(self, runs: Plans) -> float:
        return renyi_divergence(composed(release for run in runs for release in run), self.order)


def best_order(epsilon: float, delta: float) -> float:
    """The order at which the cap holds the most Gaussian releases."""
    return max(_ORDERS, key=lambda order: renyi_budget(epsilon, delta, order) / order)

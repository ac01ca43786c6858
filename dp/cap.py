"""A lifetime budget for runs that are chosen one after another.

Later runs depend on earlier results, so neither PLD nor a best order is valid across them. Rényi
divergences at one order, fixed beforehand, still add up (Feldman and Zrnic, NeurIPS 2021).
"""

import math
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

# The part of δ that pays for a sample that overflows a site's fixed batches. It is too small to
# show in any ε.
OVERFLOW_SHARE = 2.0**-30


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
        if not earlier and noised and epsilon_of(plan, self._noise_delta) <= self.epsilon:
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
        allowed = self.divergence_allowed
        return max(0.0, 1 - self._divergence(runs) / allowed) if allowed > 0 else 0.0

    def room_for(self, runs: Plans, plan: Sequence[Release]) -> int:
        """How many more runs like `plan` would be admitted."""
        left, each = self.divergence_allowed - self._divergence(runs), self._divergence([plan])
        return int(min(left / max(each, 1e-300), 1e9)) if left > 0 else 0

    @property
    def divergence_allowed(self) -> float:
        return renyi_budget(self.epsilon, self._noise_delta, self.order)

    @property
    def log_overflow_odds(self) -> float:
        """−ln of the chance allowed for overflow, in all. A chance p adds (1 + e^ε) p to δ."""
        return float(np.logaddexp(0, self.epsilon)) - math.log(self.delta * OVERFLOW_SHARE)

    @property
    def _noise_delta(self) -> float:
        return self.delta * (1 - OVERFLOW_SHARE)

    def _filtered(self, runs: Plans) -> float:
        return renyi_epsilon(self._divergence(runs), self._noise_delta, self.order)

    def _divergence(self, runs: Plans) -> float:
        return renyi_divergence(composed(release for run in runs for release in run), self.order)


def best_order(epsilon: float, delta: float) -> float:
    """The order at which the cap holds the most Gaussian releases."""
    return max(_ORDERS, key=lambda order: renyi_budget(epsilon, delta, order) / order)

"""A lifetime budget for runs that are chosen one after another.

Later runs depend on earlier results, so neither PLD nor a best order is valid across them. Rényi
divergences at one order, fixed beforehand, still add up (Feldman and Zrnic, NeurIPS 2021).
Each release may be chosen after the last, so a run that stops early costs only what it released.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from hushfed.dp.accounting.rdp import renyi_budget, renyi_divergence, renyi_epsilon
from hushfed.dp.release import Release, composed, epsilon_of

_ORDERS = [1.1, 1.25, 1.5, 1.75, 2.5, *sorted(set(np.geomspace(2, 16_384, 120).round().tolist()))]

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
class Spent:
    """What a plan is judged against: a divergence at the cap's order, and whether it is first."""

    divergence: float = 0.0
    untouched: bool = True

    def plus(self, releases: Iterable[Release], order: float) -> "Spent":
        return Spent(self.divergence + renyi_divergence(composed(releases), order), untouched=False)


@dataclass(frozen=True)
class RenyiFilter:
    epsilon: float
    delta: float
    order: float

    def verdict(self, spent: Spent, plan: Sequence[Release]) -> Verdict:
        if self._filtered(spent.plus(plan, self.order)) <= self.epsilon:
            return Verdict.FITS
        noised = all(release.noise_multiplier >= _LEAST_NOISE for release in plan)
        if spent.untouched and noised and epsilon_of(plan, self._noise_delta) <= self.epsilon:
            return Verdict.FITS_ALONE
        return Verdict.TOO_COSTLY

    def spent_epsilon(self, spent: Spent, alone: Sequence[Release] = ()) -> float:
        """The ε that counts against the cap. `alone` is all that was spent, if one fixed plan."""
        filtered = 0.0 if spent.untouched else self._filtered(spent)
        return epsilon_of(alone, self.delta) if alone and filtered > self.epsilon else filtered

    def share_left(self, spent: Spent) -> float:
        """How much of the divergence that the cap allows is still free."""
        allowed = self.divergence_allowed
        return max(0.0, 1 - spent.divergence / allowed) if allowed > 0 else 0.0

    def share_of(self, releases: Sequence[Release]) -> float:
        """How much of the divergence that the cap allows these take, up to all of it."""
        return 1 - self.share_left(Spent().plus(releases, self.order)) if releases else 0.0

    def room_for(self, spent: Spent, plan: Sequence[Release]) -> int:
        """How many more runs like `plan` would be admitted, if each ran to its end."""
        left = self.divergence_allowed - spent.divergence
        each = Spent().plus(plan, self.order).divergence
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

    def _filtered(self, spent: Spent) -> float:
        return renyi_epsilon(spent.divergence, self._noise_delta, self.order)


def best_order(epsilon: float, delta: float) -> float:
    """The order at which the cap holds the most Gaussian releases."""
    return max(_ORDERS, key=lambda order: renyi_budget(epsilon, delta, order) / order)

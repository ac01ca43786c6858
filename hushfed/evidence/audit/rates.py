"""From an attacker's hits and false alarms to lower bounds on ε.

By definition, an (ε, δ)-private run lets no test have TPR > e^ε FPR + δ, nor the same with members
and others swapped. Holding measured rates against the whole curve δ(ε), and not one point of it,
follows Nasr et al. 2023 (arXiv:2302.07956).
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from hushfed.dp.accounting.methods import ACCOUNTANTS
from hushfed.dp.release import Release, composed, epsilon_of, scaled

# Where the curves are compared. All use the same intervals, so more of them cost no confidence.
_EPSILONS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 4.0)
# Multiples of the plan's noise, falling from 64 to 1/8. Exactly 1 is among them.
_FACTORS = [2 ** (step / 32) for step in range(6 * 32, -3 * 32 - 1, -1)]


@dataclass(frozen=True)
class Rates:
    """For each test, the least true and the most false positive rate that the trials allow."""

    true: NDArray[np.float64]
    false: NDArray[np.float64]

    @classmethod
    def of(cls, guesses: NDArray[np.bool_], members: NDArray[np.bool_], error: float) -> "Rates":
        """`guesses` has a row for each test and a column for each independent trial.

        The chance that any of the bounds is wrong is at most `error`.
        """
        each = error / (2 * len(guesses))
        found, cleared = _least(guesses[:, members], each), _least(~guesses[:, ~members], each)
        return cls(np.concatenate([found, cleared]), 1 - np.concatenate([cleared, found]))

    def epsilon(self, delta: float) -> float:
        """A lower bound on ε that assumes nothing about the mechanism."""
        return float(np.log(max(1.0, ((self.true - delta) / self.false).max())))

    def refute(self, releases: Sequence[Release]) -> bool:
        """Whether some test did better than these releases' privacy curve allows."""
        curve = ACCOUNTANTS["pld"]().compose(composed(releases))
        needed = ((e, (self.true - np.exp(e) * self.false).max()) for e in _EPSILONS)
        return any(delta > 0 and delta > curve.get_delta(e) for e, delta in needed)

    def fitted_epsilon(self, releases: Sequence[Release], delta: float) -> float:
        """A lower bound on ε, if the truth is these releases with their noise scaled."""
        refuted = bisect_left(
            _FACTORS, True, key=lambda factor: not self.refute(scaled(releases, factor))
        )
        return epsilon_of(scaled(releases, _FACTORS[refuted - 1]), delta) if refuted else 0.0


def _least(outcomes: NDArray[np.bool_], error: float) -> NDArray[np.float64]:
    """Each row's one-sided Clopper-Pearson lower bound on the chance of true."""
    hits = outcomes.sum(axis=1)
    return np.where(hits > 0, betaincinv(hits, outcomes.shape[1] - hits + 1, error), 0.0)

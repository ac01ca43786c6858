"""Composition when only each round's (ε, δ) is known."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from hushfed.dp.checks import check_count, check_non_negative, check_probability

RoundEpsilons = Sequence[tuple[float, int]]  # each ε, and how many rounds have it


class Guarantee(NamedTuple):
    """An (ε, δ) guarantee.

    Attributes:
        epsilon: The bound on the privacy loss.
        delta: The δ at which it holds.
    """

    epsilon: float
    delta: float


class FederatedCompositionMethod(Enum):
    """A theorem that totals the cost of rounds, when only each round's (ε, δ) is known.

    Each member's value names the accountant to use where the noise and the sampling rate are
    known too.

    Attributes:
        BASIC: Adds up ε and δ.
        ADVANCED_COMPOSITION: The advanced composition theorem, or `BASIC`'s ε if that is less.
        FEDERATED_MOMENTS_ACCOUNTANT: The same, as (ε, δ) says nothing of the noise or the rate.
        RENYI_DP: The same again.
        ZCDP: Adds up ρ = ε²/2, or gives `BASIC`'s ε if that is less.
    """

    BASIC = "basic"
    ADVANCED_COMPOSITION = "advanced"
    FEDERATED_MOMENTS_ACCOUNTANT = "moments"
    RENYI_DP = "rdp"
    ZCDP = "zcdp"

    @classmethod
    def default(cls) -> "FederatedCompositionMethod":
        """The member to use when none is named: `ADVANCED_COMPOSITION`."""
        return cls.ADVANCED_COMPOSITION

    def compose(
        self,
        epsilon: float,
        delta: float,
        rounds: int,
        *,
        slack: float | None = None,
        converted_from_zcdp: bool = False,
    ) -> Guarantee:
        """Total the cost of equal rounds.

        Args:
            epsilon: One round's ε.
            delta: One round's δ.
            rounds: How many rounds there are.
            slack: The δ that every member but `BASIC` adds to the total. By default, `delta`.
            converted_from_zcdp: For `ZCDP` only: recover the round's ρ, and give the total at
                `delta` itself. It under-reports unless `epsilon` was made as ρ + 2√(ρ ln(1/δ)).

        Returns:
            The total, as a named tuple of `epsilon` and `delta`.

        Raises:
            ValueError: If a number is out of range, or `converted_from_zcdp` is given with
                another member or with a `delta` of 0 or 1.

        Example:
            >>> method = FederatedCompositionMethod.ADVANCED_COMPOSITION
            >>> total = method.compose(0.1, 1e-7, 100, slack=1e-6)
            >>> print(f"{total.epsilon:.2f} {total.delta:.1e}")
            6.31 1.1e-05
        """
        slack = delta if slack is None else slack
        check_non_negative("epsilon", epsilon)
        check_probability("delta", delta)
        check_probability("slack", slack)
        check_count("rounds", rounds)
        if converted_from_zcdp and (self is not self.ZCDP or not 0 < delta < 1):
            raise ValueError("converted_from_zcdp is for ZCDP, with a delta between 0 and 1")
        if rounds == 0:
            return Guarantee(0.0, 0.0)
        if converted_from_zcdp:
            log = -math.log(delta)
            root = epsilon / (math.sqrt(log + epsilon) + math.sqrt(log))
            return Guarantee(from_rho(rounds * root * root, delta), delta)
        if self is self.BASIC:
            return Guarantee(basic([(epsilon, rounds)]), min(rounds * delta, 1.0))
        theorem = concentrated if self is self.ZCDP else advanced
        return Guarantee(theorem([(epsilon, rounds)], slack), min(rounds * delta + slack, 1.0))


def basic(rounds: RoundEpsilons) -> float:
    return sum(count * epsilon for epsilon, count in rounds)


def advanced(rounds: RoundEpsilons, slack: float) -> float:
    """Dwork and Roth (2014), Theorem 3.20, whose proof allows each round its own ε."""
    if slack == 0:
        return basic(rounds)
    # e^ε overflows past 709. Long before 700, the basic bound is the lesser anyway.
    mean_loss = sum(count * epsilon * math.expm1(min(epsilon, 700)) for epsilon, count in rounds)
    return min(basic(rounds), mean_loss + math.sqrt(-2 * math.log(slack) * _squares(rounds)))


def concentrated(rounds: RoundEpsilons, slack: float) -> float:
    """(ε, δ)-DP is δ-approximate ε²/2-zCDP (Bun and Steinke 2016, section 8)."""
    return min(basic(rounds), from_rho(_squares(rounds) / 2, slack))


def from_rho(rho: float, delta: float) -> float:
    """Bun and Steinke (2016), Proposition 1.3."""
    return rho + 2 * math.sqrt(-rho * math.log(delta)) if delta else math.inf


def _squares(rounds: RoundEpsilons) -> float:
    return sum(count * epsilon * epsilon for epsilon, count in rounds)

"""Composition when only each round's (ε, δ) is known."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from hushfed.dp.checks import check_count, check_non_negative, check_probability

Rounds = Sequence[tuple[float, int]]  # each ε, and how many rounds have it


class Guarantee(NamedTuple):
    epsilon: float
    delta: float


class FederatedCompositionMethod(Enum):
    """Each value is the name of the accountant to use where σ and the rate are known too."""

    BASIC = "basic"
    ADVANCED_COMPOSITION = "advanced"
    FEDERATED_MOMENTS_ACCOUNTANT = "moments"
    RENYI_DP = "rdp"
    ZCDP = "zcdp"

    @classmethod
    def default(cls) -> "FederatedCompositionMethod":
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
        """The total of `rounds` rounds. `slack` is the δ that the theorems add, by default `delta`.

        `converted_from_zcdp` is sound only if `epsilon` was made from a ρ by `from_rho`'s formula.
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


def basic(rounds: Rounds) -> float:
    return sum(count * epsilon for epsilon, count in rounds)


def advanced(rounds: Rounds, slack: float) -> float:
    """Dwork and Roth (2014), Theorem 3.20, whose proof allows each round its own ε."""
    if slack == 0:
        return basic(rounds)
    # Where the cap bites, the basic bound is the lesser anyway.
    drift = sum(count * epsilon * math.expm1(min(epsilon, 700)) for epsilon, count in rounds)
    return min(basic(rounds), drift + math.sqrt(-2 * math.log(slack) * _squares(rounds)))


def concentrated(rounds: Rounds, slack: float) -> float:
    """(ε, δ)-DP is δ-approximate ε²/2-zCDP (Bun and Steinke 2016, section 8)."""
    return min(basic(rounds), from_rho(_squares(rounds) / 2, slack))


def from_rho(rho: float, delta: float) -> float:
    """Bun and Steinke (2016), Proposition 1.3."""
    return rho + 2 * math.sqrt(-rho * math.log(delta)) if delta else math.inf


def _squares(rounds: Rounds) -> float:
    return sum(count * epsilon * epsilon for epsilon, count in rounds)

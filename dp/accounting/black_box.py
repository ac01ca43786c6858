"""Accountants that reduce each release to one (ε, δ), and compose those."""

import math
from collections.abc import Mapping

from hushfed.dp.accounting.accountant import PrivacyAccountant
from hushfed.dp.accounting.composition import RoundEpsilons, advanced, basic, concentrated, from_rho
from hushfed.dp.accounting.gaussian import gaussian_epsilon
from hushfed.dp.accounting.leaves import Leaf
from hushfed.dp.brent import Trial, find_limit
from hushfed.dp.events import GaussianDpEvent, LaplaceDpEvent, ZCDpEvent

# Raises each release's ε by thousands of float64 roundings, so that it stays an upper bound.
_ROUND_OFF = 1 + 1e-12


class BasicAccountant(PrivacyAccountant):
    """The `basic` accountant: it shares δ evenly among the releases, and adds up their ε."""

    def _supports(self, leaf: Leaf) -> bool:
        return True

    def _epsilon(self, leaves: Mapping[Leaf, int], delta: float) -> float:
        return basic(_rounds(leaves, delta))

    def _delta(self, leaves: Mapping[Leaf, int], epsilon: float) -> float:
        def evaluate(log_delta: float) -> Trial:
            return Trial(log_delta, self._epsilon(leaves, math.exp(log_delta)) - epsilon)

        # From a δ of 1e-261, which the releases can share without underflow, to just below 1.
        least, most = evaluate(-600.0), evaluate(-1e-9)
        if least.fits or not most.fits:
            return math.exp(least.at) if least.fits else 1.0
        return math.exp(find_limit(evaluate, least, most, 1e-9))


class AdvancedAccountant(BasicAccountant):
    """The `advanced` accountant, which applies the advanced composition theorem.

    Half of δ is shared evenly among the releases, and the other half is the theorem's slack.
    """

    def _epsilon(self, leaves: Mapping[Leaf, int], delta: float) -> float:
        return advanced(_rounds(leaves, delta / 2), delta / 2)


class ZCdpAccountant(BasicAccountant):
    """The `zcdp` accountant, which adds up ρ as in zero-concentrated privacy.

    It takes the lesser of two bounds. One uses each mechanism's own ρ, with no credit for
    sampling, as q²/(2σ²) is not a bound. The other uses each sampled release's (ε, δ).
    """

    def _epsilon(self, leaves: Mapping[Leaf, int], delta: float) -> float:
        rho = sum(count * _rho(leaf) for leaf, count in leaves.items())
        return min(from_rho(rho, delta), concentrated(_rounds(leaves, delta / 2), delta / 2))


def _rounds(leaves: Mapping[Leaf, int], delta: float) -> RoundEpsilons:
    each = delta / sum(leaves.values())
    return [(_amplified(leaf, each) * _ROUND_OFF, count) for leaf, count in leaves.items()]


def _amplified(leaf: Leaf, delta: float) -> float:
    """Sampling turns (ε, δ/q) into (ln(1 + q(e^ε − 1)), δ) (Balle, Barthe and Gaboardi 2018)."""
    inner = min(delta / leaf.rate, 1.0)
    match leaf.mechanism:
        case GaussianDpEvent(noise):
            epsilon = gaussian_epsilon(float(noise), inner) if inner < 1 else 0.0
        case LaplaceDpEvent(scale):
            epsilon = 1 / float(scale)
        case _:
            epsilon = from_rho(_rho(leaf), inner)
    # e^ε overflows past 709. The rest is added outside the logarithm, which only raises the result.
    capped = min(epsilon, 700.0)
    return math.log1p(leaf.rate * math.expm1(capped)) + (epsilon - capped)


def _rho(leaf: Leaf) -> float:
    """Bun and Steinke (2016), Propositions 1.4 and 1.6."""
    match leaf.mechanism:
        case GaussianDpEvent(noise) | LaplaceDpEvent(noise):
            return 0.5 / float(noise) / float(noise)
        case ZCDpEvent(rho):
            return float(rho)
    return math.inf

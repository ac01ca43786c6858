"""Upper bounds on the Rényi divergence of each mechanism, at many orders at once."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushfed.dp.accounting.leaves import Leaf
from hushfed.dp.events import GaussianDpEvent, LaplaceDpEvent, ZCDpEvent

Floats = NDArray[np.float64]

_MARGIN = 1 + 1e-7  # above the error of the sums and of the quadrature
_LARGEST_EXPONENT = 600.0  # exp overflows past 709, and its result is still to be multiplied
_MOST_NODES = 20_000  # bounds the quadrature's time and memory; past it, a looser formula is used


class Orders:
    """Rényi orders α, all above 1, in rising order.

    A whole order's divergence is a sum of α terms. With `integrated` it is an integral, like any
    other order's, which is far cheaper where α/σ is far below α.
    """

    def __init__(self, values: ArrayLike, *, integrated: bool = False) -> None:
        self.values: Floats = np.asarray(values, np.float64)
        self.less_one = self.values - 1
        self.integrated = integrated or bool((self.values % 1).any())

    @cached_property
    def binomials(self) -> tuple[Floats, Floats]:
        """k from 2 up, and ln C(α, k) with a row for each whole order."""
        k, alpha = np.arange(1.0, self.values[-1] + 1), self.values[:, None]
        return k[1:], np.log(np.maximum(alpha - k + 1, 0) / k).cumsum(axis=1)[:, 1:]


@np.errstate(all="ignore")
def divergences(leaves: Mapping[Leaf, int], orders: Orders, *, rough: bool = False) -> Floats:
    """The total divergence at each order: divergences add up (Mironov 2017, Proposition 1).

    With `rough` they are quick estimates, and no bounds.
    """
    total = np.zeros(len(orders.values))
    for leaf, count in leaves.items():
        total += float(count) * _MARGIN * _divergence(leaf, orders, rough)
    return total


def _divergence(leaf: Leaf, orders: Orders, rough: bool) -> Floats:
    """Only the Gaussian gets credit for sampling, which never raises a divergence."""
    alpha = orders.values
    match leaf.mechanism:
        case ZCDpEvent(rho):
            return alpha * float(rho)
        case LaplaceDpEvent(scale):  # Mironov 2017, Proposition 6; Bun and Steinke 2016, 1.4
            epsilon, weight = 1 / float(scale), orders.less_one / (2 * alpha - 1)
            exact = np.log1p(weight * np.expm1((1 - 2 * alpha) * epsilon)) / orders.less_one
            return np.minimum(epsilon * (1 + 1e-14) + exact, alpha * (epsilon * epsilon / 2))
        case GaussianDpEvent(noise):
            shift = 1 / float(noise)
            if leaf.rate == 1 or not 1e-100 < shift < 1e100:
                return alpha * (shift * shift / 2)
            if rough:
                return _rough(shift, leaf.rate, orders)
            excess = _quadrature if orders.integrated else _binomial_sum
            return np.logaddexp(0, excess(shift, leaf.rate, orders)) / orders.less_one
    return np.full(len(alpha), math.inf)


def _rough(shift: float, rate: float, orders: Orders) -> Floats:
    """The divergence grows in step with α from its value at 2, until the last term takes over."""
    alpha = orders.values
    steady = alpha * (np.log1p(np.square(rate * np.sqrt(np.expm1(shift * shift)))) / 2)
    last = alpha * (shift * shift / 2 + math.log(rate) / orders.less_one)
    return np.asarray(np.maximum(steady, last))


# For the sampled Gaussian, (α − 1) D = ln A with A = E[(1 + x)^α], where x = q(e^(μz − μ²/2) − 1)
# and z is standard normal (Mironov, Talwar and Zhang 2019, Theorems 4 and 5). Both functions below
# give ln(A − 1), since A can be within rounding of 1.


def _binomial_sum(shift: float, rate: float, orders: Orders) -> Floats:
    k, log_binomials = orders.binomials
    exponents, log_rest = k * (k - 1) * (shift * shift / 2), math.log1p(-rate)
    terms = exponents + np.log(-np.expm1(-exponents)) + k * (math.log(rate) - log_rest)
    return _log_sum(log_binomials + terms) + orders.values * log_rest


def _quadrature(shift: float, rate: float, orders: Orders) -> Floats:
    """The trapezoid rule, whose error falls exponentially, as the integrand is analytic within
    π/μ of the real line (Trefethen and Weideman 2014, Theorem 5.1)."""
    alpha, highest = orders.values[:, None], max(float(orders.values[-1]), 2.0)
    # This step makes the error about exp(−2π²/0.7) ≈ 1e-12, and 8 deviations leave out about 1e-15.
    step, end = min(0.6, 0.7 / shift), highest * shift + 8
    if end / step > _MOST_NODES:  # by convexity, A − 1 ≤ q e^(α(α − 1)μ²/2)
        return math.log(rate) + orders.values * orders.less_one * (shift * shift / 2)
    z = np.arange(-8, end, step)
    ratio = shift * z - shift * shift / 2
    capped = np.minimum(ratio, _LARGEST_EXPONENT)
    loss = np.log1p(rate * np.expm1(capped)) + (ratio - capped)
    # As E[x] = 0, integrate (1 + x)^α − 1 − αx, which is never negative. Caps only raise it.
    powers = alpha * loss
    kept = np.minimum(powers, _LARGEST_EXPONENT)
    x = np.expm1(np.minimum(loss, _LARGEST_EXPONENT / highest))
    integrand = np.expm1(kept) - alpha * (x - 2e-15 * np.abs(x) - 1e-300)
    logs = np.log(np.abs(integrand)) + (powers - kept) - z * z / 2
    return _log_sum(logs) + math.log(step / math.sqrt(2 * math.pi))


def _log_sum(logs: Floats) -> Floats:
    largest = logs.max(axis=1)
    logs -= largest[:, None]
    # Tiny terms are rounded up, which also keeps exp off its slow path.
    return np.asarray(
        np.log(np.exp(np.maximum(logs, -60, out=logs), out=logs).sum(axis=1)) + largest
    )

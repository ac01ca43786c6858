"""Accountants that add Rényi divergences and then take the best order."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from hushfed.dp.accounting.accountant import PrivacyAccountant
from hushfed.dp.accounting.leaves import Leaf, flatten
from hushfed.dp.accounting.renyi import Floats, Orders, divergences
from hushfed.dp.checks import check_non_negative, check_probability
from hushfed.dp.events import DpEvent

# Every order up to 64, then four for each doubling up to 16,384, as an order's cost grows with it.
# Each block starts where the last one ended, so the search can stop at any block. An order above
# 512 can be the best only where σ is large, and there the integral is the cheaper.
_WHOLE_ORDERS = [
    Orders(range(2, 33)),
    Orders(range(32, 65)),
    *(Orders(np.arange(4, 9) * 2 ** (power - 2), integrated=power >= 9) for power in range(6, 14)),
]
_BLOCK_STARTS = Orders([orders.values[0] for orders in _WHOLE_ORDERS])
# Tenths around the low orders only: there, a whole step is a large change in the order.
_ORDERS_NEAR = {whole: Orders(whole + np.arange(-9, 10) / 10) for whole in range(3, 12)}
_ORDERS_NEAR[2] = Orders([1.01, 1.02, 1.05, *(np.arange(11, 30) / 10)])

BoundByOrder = Callable[[Floats, Orders], Floats]


class MomentsAccountant(PrivacyAccountant):
    """The `moments` accountant of Abadi et al. (2016).

    It adds up Rényi divergences at whole orders, and converts them by that paper's Theorem 2.
    """

    def _supports(self, leaf: Leaf) -> bool:
        return True

    def _epsilon(self, leaves: Mapping[Leaf, int], delta: float) -> float:
        if delta == 0:
            return math.inf
        return self._least(leaves, lambda d, orders: d - math.log(delta) / orders.less_one)

    def _delta(self, leaves: Mapping[Leaf, int], epsilon: float) -> float:
        return _exp(self._least(leaves, lambda d, orders: orders.less_one * (d - epsilon)))

    def _least(self, leaves: Mapping[Leaf, int], bound: BoundByOrder) -> float:
        return _best_whole(leaves, bound)[0]


class RdpAccountant(MomentsAccountant):
    """The `rdp` accountant, which adds up Rényi divergences and takes the best order.

    It improves on `MomentsAccountant` with fractional orders, and with the tighter conversion of
    Canonne, Kamath and Steinke (2020).
    """

    def _epsilon(self, leaves: Mapping[Leaf, int], delta: float) -> float:
        if delta == 0:
            return math.inf

        def bound(d: Floats, orders: Orders) -> Floats:
            # Total variation, the δ at ε = 0, is at most √D (Pinsker's inequality).
            return (
                d + _conversion(orders.values, delta)
                if d[0] >= delta * delta
                else 0 * orders.values
            )

        return self._least(leaves, bound)

    def _delta(self, leaves: Mapping[Leaf, int], epsilon: float) -> float:
        def bound(d: Floats, orders: Orders) -> Floats:
            return orders.less_one * (d - epsilon + _conversion(orders.values, 1.0))

        variation = math.sqrt(divergences(leaves, Orders([2]))[0])
        return min(_exp(self._least(leaves, bound)), variation + math.ulp(0))

    def _least(self, leaves: Mapping[Leaf, int], bound: BoundByOrder) -> float:
        least, order = _best_whole(leaves, bound)
        if (near := _ORDERS_NEAR.get(order)) is not None:
            least = min(least, float(bound(divergences(leaves, near), near).min()))
        return least


def renyi_divergence(event: DpEvent, order: float) -> float:
    """Bound an event's Rényi divergence at one order.

    Args:
        event: What was released.
        order: The Rényi order α.

    Returns:
        An upper bound, possibly infinite. Bounds at one order add up under composition.

    Raises:
        UnsupportedEventError: If the event is of no known kind, or several releases share one
            sample and not all are Gaussian.
        ValueError: Unless `order` is finite and above 1.

    Example:
        >>> from hushfed.dp import GaussianDpEvent
        >>> round(renyi_divergence(GaussianDpEvent(2.0), order=8), 3)
        1.0
    """
    _check_order(order)
    return float(divergences(flatten(event), Orders([order]))[0])


def renyi_epsilon(divergence: float, delta: float, order: float) -> float:
    """Convert a Rényi divergence to an ε.

    Args:
        divergence: A bound on the divergence, possibly infinite.
        delta: The δ at which ε must hold.
        order: The divergence's order, finite and above 1.

    Returns:
        The ε that the divergence guarantees.

    Raises:
        ValueError: If an argument is out of range.
    """
    if divergence != math.inf:
        check_non_negative("divergence", divergence)
    return max(0.0, divergence + _conversion_at(order, delta))


def renyi_budget(epsilon: float, delta: float, order: float) -> float:
    """Convert an (ε, δ) budget to a budget of Rényi divergence at one order.

    Args:
        epsilon: The budget's ε.
        delta: The budget's δ.
        order: The Rényi order, finite and above 1.

    Returns:
        The largest divergence that `renyi_epsilon` converts to at most `epsilon`. It is negative
        if no divergence at this order does.

    Raises:
        ValueError: If an argument is out of range.
    """
    check_non_negative("epsilon", epsilon)
    # One float down, so that converting back cannot round to more than `epsilon`.
    return math.nextafter(epsilon - _conversion_at(order, delta), -math.inf)


def _check_order(order: float) -> None:
    if not 1 < order < math.inf:
        raise ValueError(f"order must be finite and above 1, not {order!r}")


def _conversion_at(order: float, delta: float) -> float:
    _check_order(order)
    check_probability("delta", delta)
    return float(_conversion(np.array([order], np.float64), delta)[0]) if delta else math.inf


def _conversion(alpha: Floats, delta: float) -> Floats:
    """What ε adds to the divergence (Canonne, Kamath and Steinke 2020, Proposition 12)."""
    return np.log1p(-1 / alpha) - (math.log(delta) + np.log(alpha)) / (alpha - 1)


def _best_whole(leaves: Mapping[Leaf, int], bound: BoundByOrder) -> tuple[float, int]:
    """Each bound falls and then rises with the order, so walk from a likely block to the turn."""
    rough = bound(divergences(leaves, _BLOCK_STARTS, rough=True), _BLOCK_STARTS)
    # The turn lies on either side of the best start, and lower blocks are cheaper.
    block, seen = max(int(rough.argmin()) - 1, 0), set()
    found = []
    while block not in seen and 0 <= block < len(_WHOLE_ORDERS):
        seen.add(block)
        orders = _WHOLE_ORDERS[block]
        bounds = bound(divergences(leaves, orders), orders)
        best = int(bounds.argmin())
        found.append((float(bounds[best]), int(orders.values[best])))
        block += (best == len(bounds) - 1) - (best == 0)
    return min(found)


def _exp(log_delta: float) -> float:
    return math.exp(min(log_delta, 0.0)) + math.ulp(0)

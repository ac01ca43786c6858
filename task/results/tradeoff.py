"""How well any attacker can tell a run's members from non-members, from its privacy curve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hushfed.dp.accounting.pld import PLDAccountant
from hushfed.dp.release import Release, composed

# Where the curve is read, as shares of its δ at ε = 0. Any choice gives a bound; more is tighter.
_SHARES = (0.9, 0.7, 0.5, 0.33, 0.2, 0.1, 0.04, 0.012, 0.002)
# e^ε must fit a float. A point beyond this could only tighten the bound at rates below 1e-300.
_MAX_EPSILON = 700


@dataclass(frozen=True)
class TradeOff:
    """Points (ε, δ) that all hold for a run."""

    points: tuple[tuple[float, float], ...]

    def found(self, flagged: float) -> float:
        """An upper bound on the true-positive rate, at the false-positive rate `flagged`.

        Each point bounds it by two lines (Kairouz, Oh and Viswanath, 2015, Theorem 2.1).
        """
        bound = 1.0
        for epsilon, delta in self.points:
            odds = math.exp(epsilon)
            bound = min(bound, delta + odds * flagged, 1 - (1 - delta - flagged) / odds)
        return bound

    def right_guesses(self) -> float:
        """An upper bound on the share of right guesses, if a unit is as likely in as out.

        Each point's two lines meet where the attacker does best.
        """
        return min(1 - (1 - delta) / (1 + math.exp(epsilon)) for epsilon, delta in self.points)


def trade_off(releases: Sequence[Release], delta: float) -> TradeOff:
    """Reads the tightest curve, whichever method the run used, down to the run's own `delta`."""
    accountant = PLDAccountant().compose(composed(releases))
    widest = accountant.get_delta(0)
    deltas = [delta, *(share * widest for share in _SHARES)]
    points = [(0.0, widest), *((accountant.get_epsilon(d), d) for d in deltas)]
    return TradeOff(tuple(point for point in points if point[0] <= _MAX_EPSILON))

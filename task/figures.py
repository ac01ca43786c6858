"""Figures as people read them, in a terminal, a report or the live page."""

import math
from decimal import ROUND_CEILING, Context


def ceiling(value: float | None, figures: int = 4) -> float | None:
    """Rounded up: the safe side for an ε and for a noise multiplier. `None` is no bound."""
    if value is None or value == math.inf:
        return None
    return float(Context(prec=figures, rounding=ROUND_CEILING).create_decimal(repr(float(value))))


def rounded_up(value: float) -> str:
    rounded = ceiling(value)
    return "inf" if rounded is None else f"{rounded:g}"


def figure(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")


def percent_left(share: float) -> str:
    """Rounded down: the safe side for a budget."""
    return f"{math.floor(1000 * share) / 10:g}%"


def budget_left(share: float, room: int | None, like: str) -> str:
    """A site's budget, rounded down. `room` is how many more runs `like` a given one would fit."""
    left = f"{percent_left(share)} of the budget is left"
    return left if room is None else f"{left}: room for {room:,} more like {like}"

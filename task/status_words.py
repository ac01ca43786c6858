"""A run's status in words, alike in `hushfed status` and on the live page."""

from collections.abc import Sequence
from datetime import datetime

_OPEN = "not settled"  # of a run that has not begun


def utc_minute(moment: str) -> str:
    """`moment` is ISO 8601, in UTC."""
    return f"{datetime.fromisoformat(moment):%Y-%m-%d %H:%M} UTC"


def trust_of(trust: str) -> str:
    return trust or _OPEN


def sites_of(first: Sequence[str], count: int, epsilon: float) -> str:
    """A run that has spent some `epsilon` had sites, even if it left no record of them."""
    if not count:
        return "not recorded" if epsilon else _OPEN
    return ", ".join(first) + (f" and {count - len(first):,} more" if count > len(first) else "")

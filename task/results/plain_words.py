"""A run's guarantee and declarations in a lay reader's terms. Every bound is rounded to be safe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context, Decimal

import numpy as np

from hushfed.dp.mechanisms.trust import honest_sites
from hushfed.task.figures import ceiling
from hushfed.task.models.points import as_value
from hushfed.task.results.record import RunRecord
from hushfed.task.results.tradeoff import TradeOff
from hushfed.task.study import Column

# A rule of thumb: each grade's largest ε, and its most right guesses in 100. It takes both, as ε
# alone ignores δ, and the guesses alone ignore a rare but revealing result.
_GRADES = ("strong", 2, 60), ("moderate", 5, 70), ("weak", 20, 95)
_LARGE_NUMBERS = (10**12, "trillion"), (10**9, "billion"), (10**6, "million")


@dataclass(frozen=True)
class Protection:
    """How well one unit is hidden from someone who sees only the run's results.

    Attributes:
        grade: "strong", "moderate", "weak" or "almost none".
        right_in_100: At most how often they can guess whether it was in the data, from even odds.
        factor: e^ε, in words.
        allowance: δ, in words.
    """

    grade: str
    right_in_100: int
    factor: str
    allowance: str


def protection(epsilon: float, delta: float, attack: TradeOff) -> Protection:
    right = math.ceil(100 * attack.right_guesses())
    grades = (name for name, most, guesses in _GRADES if epsilon <= most and right <= guesses)
    return Protection(next(grades, "almost none"), right, factor_text(epsilon), one_in(delta))


def factor_text(epsilon: float) -> str:
    if (digits := math.floor(epsilon / math.log(10)) + 1) > 6:
        return f"a number with {digits} digits"
    return f"{ceiling(math.exp(epsilon), 2 if epsilon > 0.5 else 4):,.10g}"


def one_in(chance: float) -> str:
    """Such as "one in a million", and never less than the chance."""
    rounded_down = Context(prec=2, rounding=ROUND_FLOOR).divide(1, Decimal(repr(chance)))
    odds = min(int(rounded_down), 10**12)
    for size, name in _LARGE_NUMBERS:
        if odds >= size:
            return f"one in {'a' if odds == size else f'{odds / size:g}'} {name}"
    return f"one in {odds:,}"


def shares_noise(record: RunRecord) -> bool:
    """Whether any site may have left part of the noise to its peers."""
    study, receipts = record.study, record.receipts
    planned = honest_sites(study.trust or "central", len(record.sites), study.colluders)
    terms = (receipts[site].terms if site in receipts else None for site in record.sites)
    return any((used.honest if used else planned) > 1 for used in terms)


def range_text(ends: Sequence[float], kind: str = "number") -> str:
    """A declared range as it was typed: a study keeps a date as a number of days."""
    values = (as_value(end, Column.model_validate(kind)) for end in ends)
    return " to ".join(
        str(np.datetime_as_string(v, "auto")) if isinstance(v, np.datetime64) else f"{v:.15g}"
        for v in values
    )


def first_names(names: Sequence[str], letters: int) -> Sequence[str]:
    """As many as fit in that many letters, and at least one."""
    used = np.cumsum([len(name) + 2 for name in names])
    return names[: max(int((used <= letters).sum()), 1)]

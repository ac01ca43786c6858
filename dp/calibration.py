"""Finds the noise, rate or number of steps at which a budget is just met."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hushfed.dp.accounting.accountant import PrivacyAccountant
from hushfed.dp.brent import Trial, find_limit
from hushfed.dp.checks import check_non_negative, check_probability
from hushfed.dp.errors import NoBracketIntervalFoundError, NonEmptyAccountantError
from hushfed.dp.events import DpEvent, NoOpDpEvent

_DOUBLINGS = 30


@dataclass(frozen=True)
class BracketInterval:
    """Where calibration looks for the parameter."""


@dataclass(frozen=True)
class ExplicitBracketInterval(BracketInterval):
    """Between two ends, in either order, of which exactly one is within budget."""

    endpoint_1: float
    endpoint_2: float

    def __post_init__(self) -> None:
        if not math.isfinite(self.endpoint_2 - self.endpoint_1):
            raise ValueError(f"both endpoints must be finite in {self}")


@dataclass(frozen=True)
class LowerEndpointAndGuess(BracketInterval):
    """Upward from `lower_endpoint`, doubling the distance to `initial_guess` up to 30 times."""

    lower_endpoint: float
    initial_guess: float

    def __post_init__(self) -> None:
        if not -math.inf < self.lower_endpoint < self.initial_guess < math.inf:
            raise ValueError(f"lower_endpoint must be below initial_guess, both finite, in {self}")


def calibrate_dp_mechanism(
    make_fresh_accountant: Callable[[], PrivacyAccountant],
    make_event_from_param: Callable[[Any], DpEvent],
    target_epsilon: float,
    target_delta: float,
    bracket_interval: BracketInterval | None = None,
    discrete: bool = False,
    tol: float | None = None,
) -> float:
    """The parameter at which the event just meets (`target_epsilon`, `target_delta`).

    ε may fall with the parameter or rise with it. The result was evaluated as within budget and
    lies within `tol` (by default 1e-6) of the optimum. With `discrete`, the callback gets ints,
    the result is an int and `tol` is at least 0.5. The default bracket searches up from [0, 1].
    """
    check_non_negative("target_epsilon", target_epsilon)
    check_probability("target_delta", target_delta)
    tol = 1e-6 if tol is None else tol
    check_non_negative("tol", tol)

    def attempt(value: float) -> Trial:
        accountant = make_fresh_accountant()
        if accountant.ledger != NoOpDpEvent():
            raise NonEmptyAccountantError("make_fresh_accountant returned a charged accountant")
        param = round(value) if discrete else float(value)
        epsilon = accountant.compose(make_event_from_param(param)).get_epsilon(target_delta)
        return Trial(param, _excess(epsilon, target_epsilon))

    first, second = _bracket(attempt, bracket_interval or LowerEndpointAndGuess(0, 1))
    if first.fits == second.fits:
        raise NoBracketIntervalFoundError(
            f"ε is {'within' if first.fits else 'above'} target_epsilon = {target_epsilon} "
            f"at both {first.at} and {second.at}"
        )
    return find_limit(attempt, first, second, tol, discrete=discrete)


def _excess(epsilon: float, target: float) -> float:
    """Positive when over budget. Interpolation follows ln ε better than ε."""
    if epsilon == 0:
        return -math.inf
    return math.log(max(epsilon / target, math.ulp(0))) if target else math.inf


def _bracket(attempt: Callable[[float], Trial], interval: BracketInterval) -> tuple[Trial, Trial]:
    match interval:
        case ExplicitBracketInterval(one, other):
            return attempt(one), attempt(other)
        case LowerEndpointAndGuess(start, guess):
            lowest = lower = attempt(start)
            for doublings in range(_DOUBLINGS + 1):
                upper = attempt(start + (guess - start) * 2**doublings)
                if upper.fits != lower.fits:
                    return lower, upper
                lower = upper
            return lowest, lower
    raise ValueError(f"bracket_interval is of no known kind: {interval!r}")

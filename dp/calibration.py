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

# Ends a search that has no answer, at about a billion times the first guess.
_DOUBLINGS = 30


@dataclass(frozen=True)
class BracketInterval:
    """The base of the ranges in which `calibrate_dp_mechanism` can search."""


@dataclass(frozen=True)
class ExplicitBracketInterval(BracketInterval):
    """A search between two values, of which exactly one must be within budget.

    Attributes:
        endpoint_1: One end of the range, lower or upper.
        endpoint_2: The other end.

    Raises:
        ValueError: If an end is not finite.
    """

    endpoint_1: float
    endpoint_2: float

    def __post_init__(self) -> None:
        if not math.isfinite(self.endpoint_2 - self.endpoint_1):
            raise ValueError(f"both endpoints must be finite in {self}")


@dataclass(frozen=True)
class LowerEndpointAndGuess(BracketInterval):
    """A search upward from a value, for when no upper end is known.

    Attributes:
        lower_endpoint: The least value to try.
        initial_guess: The first upper end. Its distance from `lower_endpoint` is doubled, up to
            30 times, until the range holds the answer.

    Raises:
        ValueError: Unless both are finite and `lower_endpoint` is the lesser.
    """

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
    """Find the noise, rate or number of steps at which an event just meets a budget.

    Args:
        make_fresh_accountant: Returns an empty accountant, as the class `PLDAccountant` does.
        make_event_from_param: Returns the event for one value of the parameter. Its ε may fall
            with the parameter or rise with it.
        target_epsilon: The budget's ε.
        target_delta: The budget's δ.
        bracket_interval: Where to search. By default, upward from 0 with a first guess of 1.
        discrete: Whether to try integers only, as for a number of steps.
        tol: How far the result may be from the best value. By default 1e-6, which with
            `discrete` gives the best integer.

    Returns:
        A value that was evaluated as within budget. With `discrete` it is an int.

    Raises:
        NoBracketIntervalFoundError: If both ends of the search are within budget, or neither is.
        NonEmptyAccountantError: If `make_fresh_accountant` returns a charged accountant.
        UnsupportedEventError: If the accountant has no bound for the event.
        ValueError: If the budget or `tol` is out of range.

    Example:
        >>> from hushfed import dp
        >>> def training(noise):
        ...     step = dp.PoissonSampledDpEvent(0.02, dp.GaussianDpEvent(noise))
        ...     return dp.SelfComposedDpEvent(step, 1000)
        >>> round(dp.calibrate_dp_mechanism(dp.PLDAccountant, training, 3.0, 1e-5), 2)
        1.15
    """
    check_non_negative("target_epsilon", target_epsilon)
    check_probability("target_delta", target_delta)
    tol = 1e-6 if tol is None else tol
    check_non_negative("tol", tol)

    def evaluate(value: float) -> Trial:
        accountant = make_fresh_accountant()
        if accountant.ledger != NoOpDpEvent():
            raise NonEmptyAccountantError("make_fresh_accountant returned a charged accountant")
        param = round(value) if discrete else float(value)
        epsilon = accountant.compose(make_event_from_param(param)).get_epsilon(target_delta)
        return Trial(param, _excess(epsilon, target_epsilon))

    first, second = _bracket(evaluate, bracket_interval or LowerEndpointAndGuess(0, 1))
    if first.fits == second.fits:
        raise NoBracketIntervalFoundError(
            f"ε is {'within' if first.fits else 'above'} target_epsilon = {target_epsilon} "
            f"at both {first.at} and {second.at}"
        )
    return find_limit(evaluate, first, second, tol, discrete=discrete)


def _excess(epsilon: float, target: float) -> float:
    """Positive when over budget. Interpolation follows ln ε better than ε."""
    if epsilon == 0:
        return -math.inf
    return math.log(max(epsilon / target, math.ulp(0))) if target else math.inf


def _bracket(evaluate: Callable[[float], Trial], interval: BracketInterval) -> tuple[Trial, Trial]:
    match interval:
        case ExplicitBracketInterval(one, other):
            return evaluate(one), evaluate(other)
        case LowerEndpointAndGuess(start, guess):
            lowest = lower = evaluate(start)
            for doublings in range(_DOUBLINGS + 1):
                upper = evaluate(start + (guess - start) * 2**doublings)
                if upper.fits != lower.fits:
                    return lower, upper
                lower = upper
            return lowest, lower
    raise ValueError(f"bracket_interval is of no known kind: {interval!r}")

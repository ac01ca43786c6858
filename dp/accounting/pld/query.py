"""Answers a query, refining the grid for each direction of adjacency until it is tight.

Every pass gives an upper bound, so the least is kept. A query ends early once its bound is at most
`enough`, the other direction's answer, because only the larger of the two counts.
"""

import math
from collections.abc import Mapping

import numpy as np

from hushfed.dp.accounting.pld.chernoff import ChernoffBounds, chernoff_bounds
from hushfed.dp.accounting.pld.convolution import Arithmetic
from hushfed.dp.accounting.pld.curve import DeltaCurve, compose
from hushfed.dp.accounting.pld.grid import choose_grid, choose_step, with_margin
from hushfed.dp.accounting.pld.loss import PrivacyLoss

# The share of ε that each pass may add. A pass runs only if the one before missed this looser aim.
_ERRORS = (4e-4, 6.5e-4, 8e-4, 9e-4, 1e-3)
# The second direction's ε is usually lower by more than this share, which a cheap pass then shows.
_SCREENING_ERROR = 5e-3
# At smaller shifts the two directions are so alike that the first one's grid can check the second.
_ALIKE_BELOW = 0.5
# Once the allowance for round-off takes this share of δ, a pass takes the next arithmetic.
_ROUND_OFF_SHARE = 1e-5
# Extended precision comes last, as on Windows and Apple silicon it is no more than float64.
_ARITHMETICS = (
    Arithmetic(np.float64, by_parts=False),
    Arithmetic(np.float64, by_parts=True),
    Arithmetic(np.longdouble, by_parts=True),
)
# The search for δ stops here, as tails are cut no lower than 1e-300, near float64's underflow.
_LEAST_DELTA = 1e-280


def bound_epsilon(counts: Mapping[PrivacyLoss, int], delta: float) -> float:
    """The larger of the two directions' ε."""
    removing, *others = directions(counts)
    chernoff = chernoff_bounds(removing, delta)
    epsilon, curve = _refine(chernoff, 0.0)
    for adding in others:
        if curve and all(loss.rate == 1 or loss.shift < _ALIKE_BELOW for loss in counts):
            spans = {loss.reverse(): -span[::-1] for loss, span in chernoff.spans.items()}
            spans |= chernoff.spans  # a loss that is its own reverse keeps its atoms
            if compose(adding, spans, curve.grid, curve.arithmetic).delta(epsilon) <= delta:
                break
        epsilon = max(epsilon, _refine(chernoff_bounds(adding, delta), epsilon)[0])
    return epsilon


def directions(counts: Mapping[PrivacyLoss, int]) -> list[Mapping[PrivacyLoss, int]]:
    """Removing a unit, then adding one. Without sampling the two are the same."""
    adding = {loss.reverse(): count for loss, count in counts.items()}
    return [counts] if adding == counts else [counts, adding]


def bound_delta(counts: Mapping[PrivacyLoss, int], epsilon: float, enough: float) -> float:
    """A grid is made for a given δ, so each pass aims at the δ that the one before found."""
    bound, aim = 1.0, 0.5
    while True:
        chernoff = chernoff_bounds(counts, aim)
        bound = min(bound, chernoff.bound_delta(epsilon))
        if bound > max(aim / 100, enough) and (curve := _refine(chernoff, -1)[1]):
            bound = min(bound, curve.delta(epsilon))
        if bound <= max(enough, _LEAST_DELTA) or bound > 0.9 * aim:
            return bound
        aim = bound


def _refine(chernoff: ChernoffBounds, enough: float) -> tuple[float, DeltaCurve | None]:
    near = first = chernoff.estimate()
    bound, step, curve = near.epsilon, math.inf, None
    arithmetic, *finer = _ARITHMETICS
    for error in (_SCREENING_ERROR, *_ERRORS) if enough > 0 else _ERRORS:
        if bound <= enough or bound == math.inf:
            break
        wanted = choose_step(chernoff, near, error)
        if curve and finer and curve.round_off_at(bound) > _ROUND_OFF_SHARE * chernoff.delta:
            arithmetic = finer.pop(0)
        elif wanted >= step:
            break
        step = min(step, with_margin(wanted))
        # The grid is placed from the Chernoff bounds, whose losses run high by up to `bias`.
        grid = choose_grid(chernoff, step, min(bound + chernoff.bias, first.epsilon))
        if grid is None or (curve and (grid, arithmetic) == (curve.grid, curve.arithmetic)):
            break
        curve = compose(chernoff.counts, chernoff.spans, grid, arithmetic)
        if (found := curve.epsilon(chernoff.delta, bound)).epsilon < math.inf:
            near, bound = found, min(bound, found.epsilon)
    return bound, curve

"""Answers a query for one direction of adjacency, refining the grid until it is tight.

Every pass gives an upper bound, so the least is kept. A query ends early at a bound of `enough`.
"""

import math
from collections.abc import Mapping

import numpy as np

from hushfed.dp.accounting.pld.curve import Curve, compose
from hushfed.dp.accounting.pld.grid import choose_grid, choose_step
from hushfed.dp.accounting.pld.loss import Loss
from hushfed.dp.accounting.pld.sketch import Sketch, sketch

# The share of ε that each pass may add. A pass runs only if the one before missed this looser aim.
_ERRORS = (4e-4, 6.5e-4, 8e-4, 9e-4, 1e-3)
# The second direction usually loses by more than this, which a cheap pass then shows.
_SCREENING_ERROR = 5e-3
# Once the allowance for round-off takes this share of δ, passes use extended precision.
_ROUND_OFF_SHARE = 1e-4
_LEAST_DELTA = 1e-280


def bound_epsilon(counts: Mapping[Loss, int], delta: float, enough: float) -> float:
    return _refine(sketch(counts, delta), enough)[0]


def bound_delta(counts: Mapping[Loss, int], epsilon: float, enough: float) -> float:
    """A grid is made for a given δ, so each pass aims at the δ that the one before found."""
    bound, aim = 1.0, 0.5
    while True:
        rough = sketch(counts, aim)
        bound = min(bound, rough.bound_delta(epsilon))
        if bound > max(aim / 100, enough) and (curve := _refine(rough, -1)[1]):
            bound = min(bound, curve.delta(epsilon))
        if bound <= max(enough, _LEAST_DELTA) or bound > 0.9 * aim:
            return bound
        aim = bound


def _refine(rough: Sketch, enough: float) -> tuple[float, Curve | None]:
    near = first = rough.estimate()
    bound, step, curve, tried = near.epsilon, math.inf, None, None
    precision: type[np.floating] = np.float64
    for error in (_SCREENING_ERROR, *_ERRORS) if enough > 0 else _ERRORS:
        if bound <= enough or bound == math.inf:
            break
        wanted = choose_step(rough, near, error)
        if curve and curve.round_off_at(bound) > _ROUND_OFF_SHARE * rough.delta:
            precision = np.longdouble
        elif wanted >= step:
            break
        step = min(step, wanted)
        # The grid is placed from the sketch, whose losses run high by up to its bias.
        grid = choose_grid(rough, step, min(bound + rough.bias, first.epsilon))
        if grid is None or (grid, precision) == tried:
            break
        curve, tried = compose(rough, grid, precision), (grid, precision)
        if (found := curve.epsilon(rough.delta)).epsilon < math.inf:
            near, bound = found, min(bound, found.epsilon)
    return bound, curve

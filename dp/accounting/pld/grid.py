"""Chooses the grid on which losses are composed.

A poor choice here makes a query slow or loose, but cannot make it unsound.
"""

import math
from typing import NamedTuple

import numpy as np

from hushfed.dp.accounting.pld.loss import LaplaceLoss
from hushfed.dp.accounting.pld.sketch import LossBounds, Sketch

CUSTOMARY_STEP = 1e-4
"""The step of Google's `dp_accounting`, which an auditor is likely to check a report with.

A coarser grid gives a larger ε, so ours is no finer unless this step would cost too much.
"""

_CUSTOMARY_ERROR = 1.8e-3
_MAX_POINTS = 2**19
_MAX_RELEASES = 10**12
_MIN_STEP = 1e-12
# How much wider than the narrowest window a tilt may make it.
_MAX_STRETCH = 3


class Grid(NamedTuple):
    """The total loss is computed from `low` to `high`, weighted by exp(tilt x loss).

    The weight lifts the tail that decides δ clear of the round-off. `tail_order` is the order of
    the Chernoff bound for the mass above `high`.
    """

    step: float
    low: float
    high: float
    tilt: float
    tail_order: float


def choose_step(sketch: Sketch, near: LossBounds, error: float) -> float:
    """The step that raises ε by about the share `error`."""
    step = _step_for(sketch, near, error)
    # A new step moves ε by itself, and must not hide the cost of one more release. With one kind
    # of release the step varies smoothly. In a mix, where a release may cost next to nothing, it
    # stays put between rungs.
    if len(sketch.counts) > 1:
        step = 2 ** (math.floor(2 * math.log2(step)) / 2)
    # The estimate of the error holds for a loss that is smooth on the grid's scale.
    roughness = min(2 * sketch.releases * (CUSTOMARY_STEP / sketch.deviation) ** 2, 1)
    coarsest = _step_for(sketch, near, _CUSTOMARY_ERROR / (1 + roughness))
    return max(step, min(1.03 * CUSTOMARY_STEP, coarsest))


def choose_grid(sketch: Sketch, step: float, epsilon: float) -> Grid | None:
    """A grid for queries near `epsilon`, coarser than `step` if memory demands, if any fits."""
    if sketch.releases > _MAX_RELEASES:
        return None
    reach = max(float(atoms.losses[-1] - atoms.losses[0]) for atoms in sketch.atoms.values())
    grid = _place(sketch, max(step, reach / _MAX_POINTS), epsilon)
    if grid.high - grid.low > grid.step * _MAX_POINTS:
        grid = _place(sketch, (grid.high - grid.low) / _MAX_POINTS, epsilon)
    return grid if grid.high - grid.low <= 2 * grid.step * _MAX_POINTS else None


def _step_for(sketch: Sketch, near: LossBounds, error: float) -> float:
    # The grid adds a variance of step²/6 to a release, and so step² (slope + 1)/12 to ε. It
    # never adds more than a whole step. Laplace's atoms and short compositions do worse than
    # this average, so they are counted high.
    releases = 12 + sum(
        count * (2 if isinstance(loss, LaplaceLoss) else 1) for loss, count in sketch.counts.items()
    )
    allowed = error * max(near.epsilon, 0.01 * sketch.deviation) / releases
    return max(math.sqrt(12 * allowed / (near.slope + 1)), allowed, _MIN_STEP)


def _place(sketch: Sketch, step: float, epsilon: float) -> Grid:
    t, log_cut = sketch.orders, sketch.log_cut
    widening = sketch.releases * step * t * np.minimum(step * (t + 1) / 8, 1)
    rising = sketch.rising + widening
    low = -float(((sketch.falling + widening - log_cut) / t).min()) - sketch.bias
    tops = (rising - log_cut) / t

    # The transform is circular: the width must hold the tilted tail, or that comes back in.
    tilts = np.append(0, t[:-1])
    room = np.maximum(t - tilts[:, None], 1e-9 * t)
    widths = (np.maximum(rising - t * max(low, 0) - log_cut, t * step) / room).min(axis=1)
    widths = np.maximum(widths, tops.min() - low)

    # Take the least tilt that hides the round-off, or else the best that can be afforded.
    round_off = np.append(0, rising[:-1]) - tilts * epsilon + math.log(sketch.releases * 1e-15)
    affordable = widths <= _MAX_STRETCH * widths[0]
    best = np.argmin(np.where(affordable, np.maximum(round_off, log_cut), np.inf))
    return Grid(
        step=step,
        low=low,
        high=low + float(widths[best]) + 2 * step,
        tilt=float(tilts[best]),
        tail_order=float(t[tops.argmin()]),
    )

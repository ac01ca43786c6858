"""Chooses the grid on which losses are composed.

A poor choice here makes a query slow or loose, but cannot make it unsound.
"""

import math
from typing import NamedTuple

import numpy as np

from hushfed.dp.accounting.pld.chernoff import ChernoffBounds, EpsilonBound
from hushfed.dp.accounting.pld.loss import LaplaceLoss

REFERENCE_STEP = 1e-4
"""The step of Google's `dp_accounting`, which an auditor is likely to check a report with.

A coarser grid gives a larger ε, so ours is no finer unless this step would cost too much.
"""

_ABOVE_REFERENCE = 1.03 * REFERENCE_STEP
# The most that the reference step may add to ε: just inside the 0.2% that the manual promises.
_REFERENCE_ERROR = 1.8e-3
# Bounds a query's time and memory: a float64 array of this length takes 4 MiB.
_MAX_POINTS = 2**19
# Here the allowances for round-off reach a tenth of δ. Beyond, only Chernoff bounds are used.
_MAX_RELEASES = 10**12
# A hundred times LOSS_ROUND_OFF, so that rounding cannot blur neighbouring losses.
_MIN_STEP = 1e-12
# How many times wider a tilt may make the grid. Unbounded, it can reach millions of points.
_MAX_STRETCH = 3


class LossGrid(NamedTuple):
    """The values, `step` apart from `low` to `high`, at which the total loss is computed.

    Each probability is multiplied by exp(tilt x loss), so that the small ones that decide δ are
    not lost in round-off. `tail_order` is the order of the Chernoff bound on the mass above `high`.
    """

    step: float
    low: float
    high: float
    tilt: float
    tail_order: float


def choose_step(chernoff: ChernoffBounds, near: EpsilonBound, error: float) -> float:
    """The grid spacing that overstates ε by about the fraction `error`."""
    step = _step_for(chernoff, near, error)
    # Changing the step changes ε too, which must not hide the cost of one more release. Among
    # several kinds of release, one may cost almost nothing. So round the step down to a power of
    # √2, and such a release will rarely change it.
    if len(chernoff.counts) > 1:
        step = 2 ** (math.floor(2 * math.log2(step)) / 2)
    # The estimate of the error holds for a loss that is smooth on the grid's scale.
    roughness = min(2 * chernoff.releases * (REFERENCE_STEP / chernoff.deviation) ** 2, 1)
    coarsest = _step_for(chernoff, near, _REFERENCE_ERROR / (1 + roughness))
    return max(step, min(_ABOVE_REFERENCE, coarsest))


def with_margin(step: float) -> float:
    """Where the reference step is out of reach anyway, a finer one, so that one pass will do."""
    return step * min(max(step / _ABOVE_REFERENCE, 0.85), 1)


def choose_grid(chernoff: ChernoffBounds, step: float, epsilon: float) -> LossGrid | None:
    """A grid for queries near `epsilon`, coarser than `step` to fit in memory, or else None."""
    if chernoff.releases > _MAX_RELEASES:
        return None
    widest = max(float(atoms.losses[-1] - atoms.losses[0]) for atoms in chernoff.atoms.values())
    grid = _place(chernoff, max(step, widest / _MAX_POINTS), epsilon)
    if grid.high - grid.low > grid.step * _MAX_POINTS:
        grid = _place(chernoff, (grid.high - grid.low) / _MAX_POINTS, epsilon)
    return grid if grid.high - grid.low <= 2 * grid.step * _MAX_POINTS else None


def _step_for(chernoff: ChernoffBounds, near: EpsilonBound, error: float) -> float:
    # The grid adds a variance of step²/6 to a release, and so step² (slope + 1)/12 to ε. It
    # never adds more than a whole step. Laplace's atoms and short compositions do worse than
    # this average, so they are counted high.
    releases = 12 + sum(
        count * (2 if isinstance(loss, LaplaceLoss) else 1)
        for loss, count in chernoff.counts.items()
    )
    allowed = error * max(near.epsilon, 0.01 * chernoff.deviation) / releases
    return max(math.sqrt(12 * allowed / (near.slope + 1)), allowed, _MIN_STEP)


def _place(chernoff: ChernoffBounds, step: float, epsilon: float) -> LossGrid:
    t, log_cut = chernoff.orders, chernoff.log_cut
    widening = chernoff.releases * step * t * np.minimum(step * (t + 1) / 8, 1)
    upper = chernoff.upper + widening
    low = -float(((chernoff.lower + widening - log_cut) / t).min()) - chernoff.bias
    upper_ends = (upper - log_cut) / t

    # The transform is circular: the width must hold the tilted tail, or that wraps around.
    tilts = np.append(0, t[:-1])
    room = np.maximum(t - tilts[:, None], 1e-9 * t)
    widths = (np.maximum(upper - t * max(low, 0) - log_cut, t * step) / room).min(axis=1)
    widths = np.maximum(widths, upper_ends.min() - low)

    # Take the least tilt that makes round-off negligible, or else the best that is not too wide.
    round_off = np.append(0, upper[:-1]) - tilts * epsilon + math.log(chernoff.releases * 2e-14)
    narrow_enough = widths <= _MAX_STRETCH * widths[0]
    best = np.argmin(np.where(narrow_enough, np.maximum(round_off, log_cut), np.inf))
    return LossGrid(
        step=step,
        low=low,
        high=low + float(widths[best]) + 2 * step,
        tilt=float(tilts[best]),
        tail_order=float(t[upper_ends.argmin()]),
    )

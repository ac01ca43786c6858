"""Choosing a clip for an outcome that has no bound, from a histogram of the gradients' lengths.

With k rows clipped, the bias is about k clips times their mean excess, and the noise is σ clips.
So the clip should leave fewer than σ rows beyond it: too few to count, but the counts further in
show how fast the tail thins. It is taken to go on as a Weibull tail would.
"""

import math

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.jobs.estimate.sums import LENGTH_EDGES

_BULK = 0.3  # the share of rows beyond the first point at which the tail is read
_STANDS_OUT = 3.0  # deviations
_SHAPES = np.geomspace(0.3, 2, 40)  # Weibull's
_MISFIT = 0.15  # the share by which a cell may differ from such a tail's
_MOST_CHANGE = 16


def clip_factor(lengths: Noised, rows: float, noise: float) -> float:
    """By how much to change the clip. `noise` is that of the whole run's gradient, in clips."""
    cells, deviation = lengths.total, max(lengths.deviation, 0.1)
    held = np.flatnonzero(cells > _STANDS_OUT * deviation)
    if not len(held):
        return 1.0
    if held[-1] == len(cells) - 1 and cells[-1] > 0.01 * rows:
        return _MOST_CHANGE
    if held[-1] == 0:
        return 1 / _MOST_CHANGE
    edges, clear = np.log2(LENGTH_EDGES), np.maximum(cells, 0) * (np.arange(len(cells)) <= held[-1])
    beyond = clear[::-1].cumsum()[::-1][1:] / max(clear.sum(), rows)
    start = np.interp(-_BULK, -beyond, edges)
    # The longest tail from there that the further cells bear out.
    further = edges >= start
    tails = rows * _BULK ** np.exp2((edges[further] - start) * _SHAPES[:, None])
    expected = -np.diff(tails, append=0)
    variances = deviation**2 + expected + (_MISFIT * expected) ** 2
    misfits = ((cells[1:][further] - expected) ** 2 / variances + np.log(variances)).sum(axis=1)
    shape = _SHAPES[misfits <= misfits.min() + 1][0]
    wanted = math.log(min(max(noise / 3, 0.01) / rows, _BULK / 3), _BULK)
    factor = max(2**start * wanted ** (1 / shape), LENGTH_EDGES[0] * 2 ** held[-1])
    return float(np.clip(factor, 1 / _MOST_CHANGE, _MOST_CHANGE))


def clipped_off(lengths: Noised) -> float:
    """How much was clearly clipped off the gradients in all, in clips. It may have no bound."""
    deviation = max(lengths.deviation, 0.01)
    *cells, furthest = lengths.total[1:][LENGTH_EDGES >= 1]
    if furthest > (_STANDS_OUT + 0.5) * deviation:
        return math.inf
    excess = (
        1.4 * LENGTH_EDGES[LENGTH_EDGES >= 1][:-1] - 1
    )  # a cell's mean length is near its start
    return float(np.where(np.array(cells) > _STANDS_OUT * deviation, cells, 0) @ excess)

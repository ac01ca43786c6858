"""Choosing a clip for an outcome that has no bound, from a histogram of the gradients' lengths.

With k rows clipped, the bias is about k clips times their mean excess, and the noise is σ clips.
So the clip should leave fewer than σ rows beyond it: too few to count, but the counts further in
show how fast the tail thins. It is taken to thin no more slowly than a lognormal one.
"""

import math

import numpy as np
from scipy.special import ndtri

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.jobs.estimate.sums import LENGTH_EDGES

_BULK = 0.3  # the share of rows beyond the first point at which the tail is read
_STANDS_OUT = 3.0  # deviations
_LEAST_SLOPE, _MOST_SLOPE = 0.6, 2.5  # doublings of length for one normal deviation
_MOST_CHANGE = 16


def clip_factor(lengths: Noised, rows: float, noise: float) -> float:
    """By how much to change the clip. `noise` is that of the whole run's gradient, in clips."""
    cells, deviation = lengths.total, max(lengths.deviation, 0.1)
    held = np.flatnonzero(cells > _STANDS_OUT * deviation)
    if not len(held):
        return 1.0
    # Beyond the cell after the last that stands out, there is more noise than anything else.
    cells = np.maximum(cells, 0) * (np.arange(len(cells)) <= held[-1] + 1)
    beyond = cells[::-1].cumsum()[::-1][1:] / max(cells.sum(), 1)
    if held[-1] == len(cells) - 1 and beyond[-1] > 0.01:
        return _MOST_CHANGE
    if beyond[0] < 0.01:
        return 1 / _MOST_CHANGE
    scores = np.maximum.accumulate(-ndtri(beyond.clip(1e-6, 1 - 1e-6)))
    seen = min(max(_STANDS_OUT * deviation, 10) / rows, _BULK / 3)
    near, far, wanted = -ndtri([_BULK, seen, min(max(noise / 2, 0.01) / rows, seen)])
    at_near, at_far = np.interp([near, far], scores, np.log2(LENGTH_EDGES))
    slope = np.clip((at_far - at_near) / (far - near), _LEAST_SLOPE, _MOST_SLOPE)
    factor = max(2 ** (at_far + slope * (wanted - far)), LENGTH_EDGES[0] * 2 ** held[-1])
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

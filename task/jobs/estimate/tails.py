"""Choosing a clip for an outcome that has no bound, from a histogram of the gradients' lengths.

With k rows clipped, the bias is about k clips times their mean excess, and the noise is σ clips.
So the clip should leave fewer than σ rows beyond it: too few to count, but the counts further in
show how fast the tail thins. It is taken to go on as a Weibull tail would, unless a group of rows
has been seen further out.
"""

import math

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.jobs.estimate.sums import LENGTH_EDGES

_BULK = 0.3  # the share of rows beyond the point from which the tail is read
_STANDS_OUT = 3.0  # deviations
_LATE_ALARM = 1.25  # times that, once rounds are pooled: a false alarm throws them away
_SHAPES = np.geomspace(0.3, 2, 40)  # Weibull's
_MISFIT = 0.15  # the share by which a cell may differ from such a tail's
_MOST_CHANGE, _JUMP = 16, 8
_CLIPPED = np.append(False, LENGTH_EDGES >= 1)


class Clip:
    """`noise` is that of the whole run's gradient, in clips.

    It never goes back below a group of rows that has stood out beyond it, as they are too few to
    see once they are spread over many cells.

    Attributes:
        chasing: Whether such a group was last seen beyond the histogram's end.
    """

    def __init__(self, value: float, least: float, noise: float) -> None:
        self.value, self._least, self._noise = max(value, least), least, noise
        self.chasing = False

    def update(self, lengths: Noised, rows: float, *, near: bool, least: float) -> float:
        """Returns the change. Until the fit is `near`, long gradients may yet get shorter."""
        cells, margin = lengths.total, _STANDS_OUT * max(lengths.deviation, 0.1)
        before, factor = self.value, _by_tail(lengths, rows, self._noise)
        if cells[-1] > margin:
            factor, floor = max(factor, _JUMP), LENGTH_EDGES[-1]
        elif self.chasing or cells[_CLIPPED].sum() > margin * math.sqrt(_CLIPPED.sum()):
            floor = 2 if self.chasing else LENGTH_EDGES[-1]
        else:
            factor, floor = math.sqrt(factor) if near and 1 / 3 < factor < 3 else factor, 0
        if near:
            self.chasing = bool(cells[-1] > margin)
            self._least = max(self._least, floor * before)
        self.value = min(max(before * max(factor, floor), self._least, least, 1e-9), 1e15)
        return self.value / before

    def bias(self, lengths: Noised) -> float:
        """How much was clearly clipped off the gradients in all. It may have no bound."""
        margin = _STANDS_OUT * max(lengths.deviation, 0.01)
        *cells, furthest = lengths.total[_CLIPPED]
        margin *= _LATE_ALARM
        if furthest > margin or self.chasing:
            return math.inf
        excess = 1.4 * LENGTH_EDGES[_CLIPPED[1:]][:-1] - 1  # a cell's mean is near its start
        clear = np.array(cells) > margin
        clear |= sum(cells) > margin * math.sqrt(len(cells))
        return self.value * float(np.maximum(cells, 0) * clear @ excess)


def _by_tail(lengths: Noised, rows: float, noise: float) -> float:
    """By how much to change the clip."""
    cells, deviation = lengths.total, max(lengths.deviation, 0.1)
    held = np.flatnonzero(cells > _STANDS_OUT * deviation)
    if not len(held):
        return 1.0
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

"""Composes privacy losses with one FFT (Koskela, Jälkö and Honkela, 2020), and reads δ(ε).

Each error is one-sided or charged to δ: the grid only raises δ, mass that wraps around only adds
to it, and the cut tails and the transform's round-off are bounded and added.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from hushfed.dp.accounting.pld.chernoff import ChernoffBounds, EpsilonBound, log_moments
from hushfed.dp.accounting.pld.convolution import Convolution
from hushfed.dp.accounting.pld.grid import LossGrid
from hushfed.dp.accounting.pld.loss import LOSS_ROUND_OFF, MASS_ROUND_OFF, Floats


@dataclass(frozen=True)
class DeltaCurve:
    """An upper bound on δ at every ε, for one direction of adjacency.

    The loss start + i x step has mass tilted[i] x exp(log_scale - tilt x loss). `weights` holds
    (1 - exp(-gap)) x exp(-tilt x gap) for gaps of 0, 1, 2... steps.
    """

    start: float
    step: float
    tilt: float
    log_scale: float
    tilted: Floats
    weights: Floats
    round_off: float
    cut: float

    def delta(self, epsilon: float) -> float:
        position = (epsilon - self.start) / self.step
        # δ is convex in e^ε and is 1 where that is 0, so chords are upper bounds.
        if position < 0:
            gap = epsilon - self.start
            return math.exp(gap) * self._delta_at(0) - math.expm1(gap)
        if position >= len(self.tilted) - 1:
            return self._delta_at(len(self.tilted) - 1)
        index, gap = int(position), position % 1 * self.step
        share = math.exp(gap - self.step) * math.expm1(-gap) / math.expm1(-self.step)
        return (1 - share) * self._delta_at(index) + share * self._delta_at(index + 1)

    def epsilon(self, delta: float) -> EpsilonBound:
        size = len(self.tilted)
        index = bisect_left(range(size), True, key=lambda i: self._delta_at(i) <= delta)
        if index == size:
            return EpsilonBound(math.inf, 0.0)
        if index == 0:
            back = math.log1p(-self._delta_at(0)) - math.log1p(-delta)
            return EpsilonBound(max(self.start - back, 0.0), 0.0)
        above, below = self._delta_at(index - 1), self._delta_at(index)
        share = (above - delta) / (above - below)
        back = -math.log(share + (1 - share) * math.exp(-self.step))
        epsilon = self.start + index * self.step - back
        return EpsilonBound(max(epsilon, 0.0), self._slope(epsilon))

    def round_off_at(self, epsilon: float) -> float:
        """The part of δ(`epsilon`) that is allowance for round-off."""
        return self._untilt(self.round_off, epsilon)

    def _slope(self, epsilon: float) -> float:
        """How fast ln δ falls, or the log of its derivative if faster, as where a tail begins."""
        here, near, far = (self.delta(epsilon + i * self.step) for i in range(3))
        ratio = (here - near) / (near - far) if near > far else 1
        return math.log(max(here / near, ratio, 1)) / self.step

    def _delta_at(self, index: int) -> float:
        higher = self.tilted[index:]
        # Not `@`: BLAS would wake its threads for every one of these short sums.
        total = float(np.einsum("i,i", higher, self.weights[: len(higher)]))
        return self.cut + self._untilt(total + self.round_off, self.start + index * self.step)

    def _untilt(self, value: float, loss: float) -> float:
        return math.exp(min(math.log(value) + self.log_scale - self.tilt * loss, 0))


def compose(chernoff: ChernoffBounds, grid: LossGrid, precision: type[np.floating]) -> DeltaCurve:
    """The δ(ε) curve of the losses in `chernoff.counts`, added up on `grid`."""
    step, first = grid.step, math.floor(grid.low / grid.step)
    size = _fast_size(math.ceil(grid.high / step) - first + 1)
    convolution = Convolution(size, precision)
    log_scale = log_tail = infinite = 0.0
    for loss, count in chernoff.counts.items():
        span = chernoff.atoms[loss].losses
        indices = np.arange(math.floor(span[0] / step), math.ceil(span[-1] / step) + 1)
        atoms = loss.atoms(indices * step)
        scale, tail = log_moments(atoms, np.array([grid.tilt, grid.tail_order])).tolist()
        with np.errstate(divide="ignore"):
            tilted = np.exp(np.log(atoms.masses) + (grid.tilt * atoms.losses - scale))
        convolution.add(np.bincount(indices % size, tilted, size), count)
        log_scale += count * (scale + MASS_ROUND_OFF)
        log_tail += count * (tail + MASS_ROUND_OFF)
        infinite += count * atoms.infinite
    beyond = math.exp(min(log_tail - grid.tail_order * (first + size) * step, 0))

    # No ε is negative, so lower losses never count.
    skipped = min(max(-first - 1, 0), size - 1)
    total, error = convolution.result()
    gaps = step * np.arange(size - skipped)
    weights = -np.expm1(-gaps) * np.exp(np.maximum(-grid.tilt * gaps, -300))
    loss_round_off = chernoff.releases * LOSS_ROUND_OFF
    return DeltaCurve(
        start=(first + skipped) * step + loss_round_off,
        step=step,
        tilt=grid.tilt,
        log_scale=log_scale + grid.tilt * loss_round_off,
        tilted=np.roll(total, -first)[skipped:],
        weights=weights,
        round_off=error * math.sqrt(np.square(weights).sum()) + 1e-300,  # Cauchy-Schwarz
        cut=infinite + beyond + math.ulp(0),
    )


def _fast_size(least: int) -> int:
    """A size with only small factors. SciPy's FFT module is slow to import, just for this."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25, 27, 45))

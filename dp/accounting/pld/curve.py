"""Composes privacy losses by Fourier transform (Koskela, Jälkö and Honkela, 2020), and reads δ(ε).

Each error is one-sided or charged to δ: the grid only raises δ, mass that wraps around only adds
to it, and the cut tails and the transform's round-off are bounded and added.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from hushfed.dp.accounting.pld.chernoff import EpsilonBound, log_moments
from hushfed.dp.accounting.pld.convolution import Arithmetic, Summand, convolve
from hushfed.dp.accounting.pld.grid import LossGrid
from hushfed.dp.accounting.pld.loss import LOSS_ROUND_OFF, MASS_ROUND_OFF, Floats, PrivacyLoss
from hushfed.dp.accounting.pld.tail import TailSums
from hushfed.dp.brent import Trial, find_limit


@dataclass(frozen=True)
class DeltaCurve:
    """An upper bound on δ at every ε, for one direction of adjacency.

    The losses are start + i x step, for each i below `size`. `tails` sums their tilted masses.
    Times exp(log_scale - tilt x loss), a tilted mass is the true one.
    """

    grid: LossGrid
    arithmetic: Arithmetic
    start: float
    size: int
    log_scale: float
    tails: TailSums
    cut: float
    _read: dict[int, tuple[float, float]] = field(default_factory=dict)

    def delta(self, epsilon: float) -> float:
        position = (epsilon - self.start) / self.grid.step
        # δ is convex in e^ε and is 1 where that is 0, so chords are upper bounds.
        if position < 0:
            gap = epsilon - self.start
            return math.exp(gap) * self._delta_at(0) - math.expm1(gap)
        if position >= self.size - 1:
            return self._delta_at(self.size - 1)
        index, gap = int(position), position % 1 * self.grid.step
        share = math.exp(gap - self.grid.step) * math.expm1(-gap) / math.expm1(-self.grid.step)
        return (1 - share) * self._delta_at(index) + share * self._delta_at(index + 1)

    def epsilon(self, delta: float, guess: float) -> EpsilonBound:
        """The search is shortest if `guess` is a little above the answer."""

        def evaluate(index: float) -> Trial:
            return Trial(index, math.log(self._delta_at(round(index)) / delta))

        low, high = evaluate(0), evaluate(self._index_above(guess))
        if low.fits:
            back = math.log1p(-self._delta_at(0)) - math.log1p(-delta)
            return EpsilonBound(max(self.start - back, 0.0), 0.0)
        if not high.fits:
            low, high = high, evaluate(self.size - 1)
        if not high.fits:
            return EpsilonBound(math.inf, 0.0)
        index = round(find_limit(evaluate, low, high, 1, discrete=True))
        above, below = self._delta_at(index - 1), self._delta_at(index)
        share = (above - delta) / (above - below)
        back = -math.log(share + (1 - share) * math.exp(-self.grid.step))
        epsilon = self.start + index * self.grid.step - back
        return EpsilonBound(max(epsilon, 0.0), self._slope(epsilon))

    def round_off_at(self, epsilon: float) -> float:
        """About the part of δ(`epsilon`) that is allowance for round-off."""
        return self._untilt(self._tail(self._index_above(epsilon))[1], epsilon)

    def _slope(self, epsilon: float) -> float:
        """How fast ln δ falls, or the log of its derivative if faster, as where a tail begins."""
        here, near, far = (self.delta(epsilon + i * self.grid.step) for i in range(3))
        ratio = (here - near) / (near - far) if near > far else 1
        return math.log(max(here / near, ratio, 1)) / self.grid.step

    def _index_above(self, epsilon: float) -> int:
        return math.ceil(min(max((epsilon - self.start) / self.grid.step, 0), self.size - 1))

    def _tail(self, index: int) -> tuple[float, float]:
        if index not in self._read:
            self._read[index] = self.tails.last(self.size - index)
        return self._read[index]

    def _delta_at(self, index: int) -> float:
        total, round_off = self._tail(index)
        return self.cut + self._untilt(total + round_off, self.start + index * self.grid.step)

    def _untilt(self, value: float, loss: float) -> float:
        return math.exp(min(math.log(value) + self.log_scale - self.grid.tilt * loss, 0))


def compose(
    counts: Mapping[PrivacyLoss, int],
    spans: Mapping[PrivacyLoss, Floats],
    grid: LossGrid,
    arithmetic: Arithmetic,
) -> DeltaCurve:
    """The δ(ε) curve of the losses in `counts`, each cut to its span, added up on `grid`."""
    step, first = grid.step, math.floor(grid.low / grid.step)
    size = _fast_size(math.ceil(grid.high / step) - first + 1)
    summands = []
    log_scale = log_tail = infinite = 0.0
    for loss, count in counts.items():
        indices, atoms = loss.grid_atoms(spans[loss], step)
        scale, tail = log_moments(atoms, np.array([grid.tilt, grid.tail_order])).tolist()
        with np.errstate(divide="ignore"):
            tilted = np.exp(np.log(atoms.masses) + (grid.tilt * atoms.losses - scale))
        masses = np.zeros(indices[-1] - indices[0] + 1)
        masses[indices - indices[0]] = tilted
        summands.append(Summand(int(indices[0]), masses, count))
        log_scale += count * (scale + MASS_ROUND_OFF)
        log_tail += count * (tail + MASS_ROUND_OFF)
        infinite += count * atoms.infinite
    beyond = math.exp(min(log_tail - grid.tail_order * (first + size) * step, 0))

    # No ε is negative, so lower losses never count.
    skipped = min(max(-first - 1, 0), size - 1)
    loss_round_off = sum(counts.values()) * LOSS_ROUND_OFF
    return DeltaCurve(
        grid=grid,
        arithmetic=arithmetic,
        start=(first + skipped) * step + loss_round_off,
        size=size - skipped,
        log_scale=log_scale + grid.tilt * loss_round_off,
        tails=TailSums(convolve(summands, size, arithmetic), first + size, step, grid.tilt * step),
        cut=infinite + beyond + math.ulp(0),
    )


def _fast_size(least: int) -> int:
    """A size with only small factors. SciPy's FFT module is slow to import, just for this."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25, 27, 45))

"""The privacy loss of one release, and a discrete distribution that is no more private."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.accounting.normal import normal_tails

Floats = NDArray[np.float64]

# Allowances for what rounding does to one release's atoms: to each loss, and to each log mass.
LOSS_ROUND_OFF = 1e-14
MASS_ROUND_OFF = 1e-13

_SPAN = np.linspace(-1, 1, 40)  # few points keep the Chernoff bounds cheap; any number is sound
_MAX_EXPONENT = 700.0  # exp overflows past 709
# How many multiples of a step are all used, on each side of zero. Further out, a loss is still
# known to one part in half as many, which adds about a ten-millionth to ε.
_DENSE_POINTS = 2**14


class Atoms(NamedTuple):
    """A discrete loss: rising values, their probabilities, and the probability of infinity."""

    losses: Floats
    masses: Floats
    infinite: float


@dataclass(frozen=True)
class PrivacyLoss(ABC):
    """The privacy loss of one release: ln(P/Q), for an outcome drawn from P.

    P is the release with the unit and Q the one without, or the reverse when `swapped`. The unit
    is sampled at `rate`, and then moves the release by `shift` times the noise's scale. Below,
    the *unsampled* loss is that of the same noise without sampling or swapping.
    """

    shift: float
    rate: float
    swapped: bool = False

    @abstractmethod
    def _unsampled_span(self, tail: float) -> tuple[Floats, Floats]:
        """Unsampled losses that span all but `tail` on each side, without the unit and with it."""

    @abstractmethod
    def _outcome(self, unsampled: Floats) -> Floats:
        """The highest outcome with each unsampled loss, from midway between the centres."""

    @abstractmethod
    def _noise_above(self, distance: Floats) -> Floats:
        """The chance that the noise, which is symmetric, exceeds each positive distance."""

    def reverse(self) -> Self:
        """The loss with P and Q exchanged. Without sampling that is the same loss."""
        return type(self)(self.shift, self.rate, not self.swapped) if self.rate < 1 else self

    def coarse_atoms(self, tail: float) -> Atoms:
        """A few unevenly spaced atoms, with a mass of at most `tail` at infinity."""
        absent, present = self._unsampled_span(tail)
        if self.rate == 1:
            losses = present
        else:
            unsampled = absent if self.swapped else np.concatenate([absent, present])
            losses = np.logaddexp(math.log1p(-self.rate), math.log(self.rate) + unsampled)
        losses = np.unique(-losses if self.swapped else losses)
        # Rounding must not leave an atom of the true loss outside.
        margin = 1e-9 * max(-losses[0], losses[-1]) + 1e-15
        losses = np.concatenate([[losses[0] - margin], losses, [losses[-1] + margin]])
        return _connect_the_dots(losses, self._interval_masses(losses))

    def grid_atoms(self, span: Floats, step: float) -> tuple[NDArray[np.int64], Atoms]:
        """Atoms at multiples of `step` that cover `span`, and which multiples those are."""
        first, last = math.floor(span[0] / step), math.ceil(span[-1] / step)
        if self.swapped:
            multiples, masses = _grid_masses(self.reverse(), -last, -first, step)
            multiples, masses = -multiples[::-1], masses[::-1, ::-1]
        else:
            multiples, masses = _grid_masses(self, first, last, step)
        return multiples, _connect_the_dots(multiples.astype(np.float64) * step, masses)

    def _interval_masses(self, losses: Floats) -> Floats:
        """Rows P and Q: the mass below the first loss, between each pair, and above the last."""
        unsampled = self._unsampled(-losses[::-1] if self.swapped else losses)
        outcomes = np.concatenate([[-np.inf], self._outcome(unsampled), [np.inf]])
        noise = outcomes + np.array([[-self.shift / 2], [self.shift / 2]])
        # Subtract small tails, never probabilities near 1.
        tails = np.copysign(self._noise_above(np.abs(noise)), noise)
        below = np.signbit(noise)
        middle = below[:, :-1] != below[:, 1:]
        masses: Floats = np.maximum(tails[:, :-1] - tails[:, 1:] + middle, 0)
        masses[0] = self.rate * masses[0] + (1 - self.rate) * masses[1]
        return masses[::-1, ::-1] if self.swapped else masses

    def _unsampled(self, losses: Floats) -> Floats:
        """Inverts loss = ln(1 - rate + rate e^unsampled), or gives -infinity if out of range."""
        if self.rate == 1:
            return losses
        with np.errstate(divide="ignore", over="ignore"):
            share = np.maximum(-np.expm1(math.log1p(-self.rate) - losses), 0)
            unsampled: Floats = losses + np.log(share) - math.log(self.rate)
        return unsampled


def _connect_the_dots(losses: Floats, interval_masses: Floats) -> Atoms:
    """Moves the mass between neighbouring `losses` onto them, keeping both P's and Q's total.

    The true pair is a post-processing of the result, so every δ can only rise (Doroshenko et al.,
    2022). Mass outside the ends moves up.
    """
    p, q = interval_masses
    # Where Q underflows or the exponent is capped, more mass moves up.
    excess = p[1:-1] - np.exp(np.minimum(losses[:-1], _MAX_EXPONENT)) * q[1:-1]
    up = np.minimum(np.maximum(excess / -np.expm1(losses[:-1] - losses[1:]), 0), p[1:-1])
    masses = np.concatenate([p[:1], up])
    masses[:-1] += p[1:-1] - up
    return Atoms(losses, masses, float(p[-1]))


@lru_cache(maxsize=8)
def _grid_masses(
    loss: PrivacyLoss, first: int, last: int, step: float
) -> tuple[NDArray[np.int64], Floats]:
    """Multiples of `step` and the masses between them, kept for the other direction to mirror."""
    parts = []
    while first < last:
        stride = 1 << (abs(first) // _DENSE_POINTS).bit_length()
        end = min(first + stride * _DENSE_POINTS // 8 if stride > 1 else _DENSE_POINTS, last)
        parts.append(np.arange(first, end, stride))
        first = end
    multiples = np.concatenate([*parts, [last]])
    return multiples, loss._interval_masses(multiples * step)


class GaussianLoss(PrivacyLoss):
    def _unsampled_span(self, tail: float) -> tuple[Floats, Floats]:
        spread, mean = -NormalDist().inv_cdf(tail) * self.shift * _SPAN, self.shift**2 / 2
        return spread - mean, spread + mean

    def _outcome(self, unsampled: Floats) -> Floats:
        return unsampled / self.shift

    def _noise_above(self, distance: Floats) -> Floats:
        return normal_tails(distance)


class LaplaceLoss(PrivacyLoss):
    def _unsampled_span(self, tail: float) -> tuple[Floats, Floats]:
        present = self.shift + min(self.shift, -math.log(tail)) * (_SPAN - 1)
        return -present, present

    def _outcome(self, unsampled: Floats) -> Floats:
        return np.where(
            np.abs(unsampled) < self.shift, unsampled / 2, np.copysign(np.inf, unsampled)
        )

    def _noise_above(self, distance: Floats) -> Floats:
        return np.exp(-distance) / 2

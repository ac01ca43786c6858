"""Histograms that split each value between its two nearest knots, and what they tell of a number.

A value between two knots far apart is still counted where it lies, so a poor choice of knots makes
the picture blurred, and never wrong.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.data.steady import last_below
from hushfed.task.model import Floats

MAX_KNOTS = 64
_FEWEST_KNOTS = 6
_UNITS_PER_KNOT = 4  # in deviations of the noise: enough for a knot's mass to stand out
# A move sharpens the next histogram, but the earlier ones can no longer be averaged with it. So it
# needs this many deviations' worth of units, or fewer if two knots hold most of them.
_MOVE_ABOVE, _MOVE_IF_CROWDED_ABOVE, _CROWDED = 30, 10, 0.7
# An outer knot is taken to hold nothing below this many deviations and this share of the fullest.
_EMPTY_BELOW, _SMALL = 2, 0.3
_OFTEN_MISSING = 2.5  # deviations
_POINTS = (np.arange(400) + 0.5) / 400


def _rising(knots: tuple[float, ...]) -> tuple[float, ...]:
    if not (np.diff(knots) > 0).all():
        raise ValueError("knots must rise")
    if any(0 < abs(knot) < 1e-100 for knot in knots):  # a zero's distance would be subnormal
        raise ValueError("a knot is too close to zero")
    return knots


Knots = Annotated[
    tuple[Annotated[float, Field(ge=-1e30, le=1e30)], ...],
    Field(min_length=2, max_length=MAX_KNOTS + 8),
    AfterValidator(_rising),
]


class KnotGrid:
    """Several numbers' knots, laid out so that all of a batch's values are placed at once."""

    def __init__(self, knots: Sequence[Sequence[float]]) -> None:
        self._last = np.array([len(own) - 1 for own in knots], np.intp)[:, None]
        width = 2 ** int(self._last.max(initial=1) - 1).bit_length()
        self._lower, self._gaps = np.full((2, len(knots), width), np.inf)
        for row, own in enumerate(knots):
            self._lower[row, : len(own) - 1], self._gaps[row, : len(own) - 1] = (
                own[:-1],
                np.diff(own),
            )
        self._ends = np.array([(own[0], own[-1]) for own in knots]).reshape(-1, 2).T[..., None]
        self._starts = np.arange(len(knots))[:, None] * width

    def places(self, values: Floats) -> tuple[NDArray[np.intp], Floats]:
        """For a row of values for each number: the knot below, and how far along to the next.

        A missing value is all the way to a cell after the last knot.
        """
        lower, below = self._lower, last_below(self._lower, values)
        along = np.minimum(np.maximum(values, self._ends[0]), self._ends[1])
        along -= lower.take(below)
        along /= self._gaps.take(below)
        below -= self._starts
        below += self._last * np.isnan(values)
        return below, np.fmin(along, 1, out=along)

    def histograms(self, values: Floats, weights: Floats) -> Floats:
        """For each number in turn, a cell for each knot and a last for missing values.

        A value adds at most a norm of 1.
        """
        lower, along = self.places(values)
        ends = np.cumsum(self._last + 2)
        lower += ends[:, None] - self._last - 2
        along *= weights
        cells = partial(np.bincount, lower.ravel(), minlength=ends[-1])
        # A lower knot is never a number's last cell, so nothing rolls into the next number's.
        return np.asarray(
            cells((weights - along).ravel()) + np.roll(cells(along.ravel()), 1), float
        )


def knot_histogram(values: Floats, knots: Sequence[float], weights: Floats) -> Floats:
    """`KnotGrid.histograms`, for one number."""
    return KnotGrid([knots]).histograms(values[None], weights)


class Distribution:
    """One number's distribution, as far as the releases so far show it.

    It starts as `masses` spread evenly between `lows` and `highs`, which for a popular value such
    as zero are equal. There are about `count` units, and each histogram will have about
    `deviation` of noise.
    """

    def __init__(
        self, lows: Floats, highs: Floats, masses: Floats, count: float, deviation: float
    ) -> None:
        self._lows, self._highs, self._masses = lows, highs, np.maximum(masses, 1e-9)
        self._count, self._deviation = count, max(deviation, 0.1)
        self.ends = float(lows.min()), float(highs.max())
        self._popular = lows[lows == highs]
        self._missing: list[Noised] = []
        self._seen: list[Noised] = []
        self.knots = self._placed()

    @classmethod
    def between(cls, low: float, high: float, count: float, deviation: float) -> "Distribution":
        return cls(np.array([low]), np.array([high]), np.ones(1), count, deviation)

    def absorb(self, histogram: Noised, *, last: bool, far: float = 0) -> None:
        """Take in a `knot_histogram` at `knots`. Unless it is the `last`, they may then move.

        `far` units were left out of it.
        """
        self._missing.append(Noised(histogram.total[-1:], histogram.deviation))
        self._seen.append(Noised(histogram.total[:-1], histogram.deviation))
        seen, knots = average(self._seen), np.array(self.knots)
        masses = _on_simplex(seen.total, max(self._count - self.missing - far, self._deviation))
        held = np.flatnonzero(masses > min(_EMPTY_BELOW * seen.deviation, _SMALL * masses.max()))
        # Noise can leave no mass at all; and a flag's rarer value is no stray tail.
        if len(held) and self.ends != (0, 1):
            masses[: held[0]] = masses[held[-1] + 1 :] = 0
        self._lows, self._highs = _around(knots)
        popular = np.isin(knots, self._popular) & (masses > 2 * masses.mean())
        self._lows[popular] = self._highs[popular] = knots[popular]
        self._masses = masses + 1e-9
        crowded = (masses[1:] + masses[:-1]).max() > _CROWDED * masses.sum()
        needed = _MOVE_IF_CROWDED_ABOVE if crowded else _MOVE_ABOVE * len(self._missing)
        if not last and self._count > needed * self._deviation:
            self.knots, self._seen = self._placed(), []

    @property
    def missing(self) -> float:
        """How many units have no value; 0 unless that stands out from the noise."""
        if not self._missing:
            return 0.0
        found = average(self._missing)
        return float(found.total[0]) * bool(
            found.total[0] > _OFTEN_MISSING * max(found.deviation, 0.1)
        )

    def quantiles(self, shares: Floats = _POINTS) -> Floats:
        """By default, enough evenly spaced ones to stand for the distribution in an average."""
        return _quantiles(self._lows, self._highs, self._masses, shares)

    def at_knots(self) -> tuple[Floats, float]:
        """How many units each knot has, and the noise on that."""
        if self._seen:
            return self._masses, average(self._seen).deviation
        weights = np.full(len(_POINTS), max(self._count - self.missing, 1) / len(_POINTS))
        return knot_histogram(self.quantiles(), self.knots, weights)[:-1], self._deviation

    def centre_and_spread(self) -> tuple[float, float]:
        """The mean and the deviation, with the outer 1% at each end pulled in."""
        values = self.quantiles(np.clip(_POINTS, 0.01, 0.99))
        if not values.std() > 1e-12 * np.abs(values).max():  # nearly all have one popular value
            return float(values.mean()), (self.ends[1] - self.ends[0]) / 4
        return float(values.mean()), float(values.std())

    def _placed(self) -> tuple[float, ...]:
        """Three quarters of the knots at quantiles, and the rest evenly across the bulk."""
        wanted = int(
            np.clip(self._count / (_UNITS_PER_KNOT * self._deviation), _FEWEST_KNOTS, MAX_KNOTS)
        )
        spread_out = self._highs > self._lows
        # A popular value needs only its own knot, so it may not draw most of the others.
        masses = np.where(
            spread_out, self._masses, np.minimum(self._masses, self._masses[spread_out].sum())
        )
        tail = np.clip(self._deviation / self._count, 0.003, 0.1)
        even = wanted // 4 if wanted >= 12 else 0
        shares = np.linspace(0, 1, wanted - even)[1:-1]
        low, high, *inner = _quantiles(
            self._lows, self._highs, masses, np.array([tail, 1 - tail, *shares])
        )
        fixed = np.array([*self.ends, *self._popular])
        free = np.unique([*inner, low, high, *np.linspace(low, high, even)])
        apart = 1e-3 * (high - low)
        free = free[np.append(True, np.diff(free) > apart)]
        free = free[np.abs(free[:, None] - fixed).min(axis=1) > apart]
        knots = np.unique([*fixed, *free])
        return tuple(np.unique(np.where(np.isin(knots, fixed), knots, _roundest(knots))).tolist())


def _around(knots: Floats) -> tuple[Floats, Floats]:
    """The span that each knot stands for. Beside a wide gap, its mass is on its other side."""
    gaps = np.diff(knots)
    reach = 2 * np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1]))
    below, above = np.append(0, gaps) / 2, np.append(gaps, 0) / 2
    return knots - np.minimum(below, reach), knots + np.minimum(above, reach)


def _roundest(knots: Floats) -> Floats:
    """The number with the fewest digits in each knot's span.

    Values that many rows share are round ones. Split between two close knots, they would seem to be
    two groups, with effects that no row has.
    """
    (lows, highs), found = _around(knots), knots
    finest = math.floor(math.log10(np.diff(knots).min())) - 1
    for digit in range(finest, math.ceil(math.log10(np.abs(knots).max())) + 2):
        rounded = knots.round(-digit) + 0.0
        found = np.where((lows < rounded) & (rounded < highs), rounded, found)
    return found


def _quantiles(lows: Floats, highs: Floats, masses: Floats, shares: Floats) -> Floats:
    ends = np.cumsum(masses) / masses.sum()
    cells = np.minimum(ends.searchsorted(shares), len(ends) - 1)
    within = 1 - (ends[cells] - shares) * masses.sum() / masses[cells]
    return np.asarray(lows[cells] + (highs - lows)[cells] * np.clip(within, 0, 1))


def _on_simplex(values: Floats, total: float) -> Floats:
    """The nearest masses that are not negative and add up to `total` (Duchi et al., ICML 2008)."""
    falling = np.sort(values)[::-1]
    shifts = (np.cumsum(falling) - total) / np.arange(1, len(values) + 1)
    return np.maximum(values - max(shifts[falling > shifts][-1], 0), 0)

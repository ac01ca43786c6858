"""Noised counts in cells, and shares of them with their intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.model import Floats

Z = 1.96
CLEAR = 3.0  # in deviations of the noise: what a count needs before anything is divided by it


class Bounded(NamedTuple):
    """`None` is a value that is withheld, or an end that is open."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, *figures: float) -> "Bounded":
        return cls(*(float(figure) + 0.0 if math.isfinite(figure) else None for figure in figures))


@dataclass(frozen=True)
class RowsInCells:
    """Rows in cells, of which the last is for missing values.

    A unit adds at most 1, so its rows' likeness adds no more variance than one row would.

    Attributes:
        counts: Their noise has the covariance `variance` (I - `tie` 11ᵀ).
        unseen: The rows that a cap on one unit's rows leaves out, for each that it keeps.
    """

    counts: Floats
    variance: float
    tie: float = 0
    unseen: float = 0

    @classmethod
    def of_the_same_rows(cls, blocks: Sequence[Noised], unseen: float) -> list["RowsInCells"]:
        """Each block's cells add up to the same total, so each sharpens the others."""
        precisions = np.array([1 / (len(block.total) * block.deviation**2) for block in blocks])
        sums = np.array([block.total.sum() for block in blocks])
        total, parts = precisions @ sums / precisions.sum(), precisions / precisions.sum()
        return [
            cls(
                b.total + (total - own) / len(b.total),
                b.deviation**2,
                (1 - part) / len(b.total),
                unseen,
            )
            for b, own, part in zip(blocks, sums, parts, strict=True)
        ]

    def covariance(self, one: Floats, other: Floats) -> Floats:
        """Of the noise in two weighted sums of the cells, or in each pair of rows of them."""
        both = (one * other).sum(axis=-1) - self.tie * one.sum(axis=-1) * other.sum(axis=-1)
        return np.asarray(self.variance * both)

    @property
    def known(self) -> Floats:
        """1 for each cell that holds values."""
        return np.append(np.ones(len(self.counts) - 1), 0)

    def is_clear(self, among: Floats) -> bool:
        """Whether these cells hold enough to divide by."""
        return bool(
            among @ self.counts > max(CLEAR * math.sqrt(self.covariance(among, among)), 0.5)
        )

    def shares(self, parts: Floats, among: Floats) -> Floats:
        """For each row of `parts`: its share of `among` and the interval's ends, or else NaN.

        The interval has each share that the counts do not rule out: Fieller's (1954) for the noise,
        and Wilson's (1927) for the sampling. A value may be outside [0, 1].
        """
        if not self.is_clear(among):
            return np.full((len(parts), 3), np.nan)
        top, bottom = parts @ self.counts, among @ self.counts
        a = bottom**2 - Z**2 * (self.covariance(among, among) - bottom)
        b = top * bottom - Z**2 * (self.covariance(parts, among) - bottom / 2)
        c = top**2 - Z**2 * self.covariance(parts, parts)
        root = np.sqrt(np.maximum(b**2 - a * c, 0))
        # A count far below zero would otherwise rule out every share.
        least = np.minimum(np.sqrt(self.covariance(parts, parts)) / bottom, 1)
        low, high = ((b - root) / a).clip(0, 1 - least), ((b + root) / a).clip(least, 1)
        kept = 1 / (1 + self.unseen)
        return np.column_stack([top / bottom, low * kept, 1 - (1 - high) * kept])

    def each_share(self) -> list[Bounded]:
        """Each cell's but the last, among the rows that have a value."""
        return as_shares(self.shares(np.eye(len(self.counts))[:-1], self.known))

    def missing(self) -> Bounded:
        return as_shares(self.shares(1 - self.known[None], np.ones(len(self.counts))))[0]


def as_shares(rows: Floats) -> list[Bounded]:
    return [Bounded.of(min(max(value, low), high), low, high) for value, low, high in rows.tolist()]


def adding_up(shares: list[Bounded]) -> list[Bounded]:
    """With the values scaled to add up to 1, as far as their intervals allow."""
    rows = np.array(shares, float)
    rows[:, 0] /= rows[:, 0].sum() or 1
    return as_shares(rows)


def rising(values: Floats) -> Floats:
    """The nearest values that never fall."""
    from scipy.optimize import isotonic_regression  # a quarter of a second, at every job's start

    return np.asarray(isotonic_regression(values).x)

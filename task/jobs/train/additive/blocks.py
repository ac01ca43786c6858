"""A linear map with a block for each term, and a last one that passes the intercept on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushfed.task.model import Floats

Factors = tuple[Floats, Floats | None]  # a curve's matrix alone, or one for each axis of a pair


@dataclass(frozen=True)
class Blocks:
    """A curve's values v become A v, and a pair's V become A V Bᵀ.

    `curves` is one sparse matrix for all of them, as a study may have thousands. Each of the
    `pairs` has A, B, and where its values are before and after.
    """

    curves: Any
    pairs: Sequence[tuple[Floats, Floats, slice, slice]]

    @classmethod
    def of(cls, factors: Sequence[Factors]) -> "Blocks":
        from scipy.sparse import csr_array

        factors = [*factors, (np.ones((1, 1)), None)]
        shapes = np.array([(*a.shape, *((1, 1) if b is None else b.shape)) for a, b in factors])
        heights, widths = (shapes[:, :2] * shapes[:, 2:]).T
        tops, lefts = (np.cumsum([0, *sizes]) for sizes in (heights, widths))
        lengths = np.repeat(widths * [b is None for _, b in factors], heights)  # of each row
        starts = np.append(0, np.cumsum(lengths))
        places = np.arange(starts[-1]) + np.repeat(
            lefts[:-1].repeat(heights) - starts[:-1], lengths
        )
        values = np.concatenate([a.ravel() for a, b in factors if b is None])
        pairs = [
            (a, b, slice(*lefts[n : n + 2]), slice(*tops[n : n + 2]))
            for n, (a, b) in enumerate(factors)
            if b is not None
        ]
        indices = places.astype(np.int32), starts.astype(np.int32)
        return cls(csr_array((values, *indices), (tops[-1], lefts[-1])), pairs)

    def times(self, values: Floats) -> Floats:
        """The map of each row of `values`."""
        rows, found = len(values), np.ascontiguousarray((self.curves @ values.T).T)
        for a, b, before, after in self.pairs:
            own = values[:, before].reshape(rows, a.shape[1], b.shape[1])
            found[:, after] = (a @ own @ b.T).reshape(rows, -1)
        return found

    def transposed(self) -> "Blocks":
        pairs = [(a.T, b.T, after, before) for a, b, before, after in self.pairs]
        return Blocks(self.curves.T, pairs)

    def squared(self) -> "Blocks":
        """With each entry squared."""
        pairs = [(a * a, b * b, before, after) for a, b, before, after in self.pairs]
        return Blocks(self.curves.power(2), pairs)

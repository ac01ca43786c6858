"""Each term's functions, from the smoothest to the roughest, and what share of an effect each has.

Sites and the coordinator both work them out from the encoding. A change here therefore changes what
a query means, and needs a new version of the protocol.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from weakref import WeakValueDictionary

import numpy as np

from hushfed.task.encoding.axes import Axis, Term
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.jobs.train.additive.blocks import Blocks, Factors
from hushfed.task.model import Floats

_PAIR_FUNCTIONS = 20  # for each of its columns
_LARGEST = 99  # for a function's value, which in a nearly empty cell could be anything
_LEAST_SHARE = 1e-5  # of the first function's: a rougher one could never be learned
# Found by trial: how much rougher a pair is than its two curves; the distance, in spreads, over
# which a curve stays alike; and the largest step in rank from one knot to the next, times √knots.
_PAIR_DECAY, _REACH, _RANK_STEP = 0.65, 1.5, 0.6


@dataclass(frozen=True)
class _Functions:
    """An axis's: a column of `values` for each, with a row for each cell."""

    values: Floats
    variances: Floats


# A run lays its terms out three times, nearly all on the same axes.
_IN_USE: WeakValueDictionary[Axis, _Functions] = WeakValueDictionary()


class Basis:
    """Coefficients to tables and back. Both have a row for each score, and end in the intercept.

    Attributes:
        size: How many coefficients each score has.
        term: The term of each coefficient but the intercept.
        shares: Each such coefficient's expected share of its term's variance.
    """

    def __init__(self, axes: Sequence[Axis], terms: Sequence[Term]) -> None:
        self._factors: list[Factors] = []
        self._of_axis = {n: _functions_of(axes[n]) for n in {n for term in terms for n in term}}
        shares = [np.empty(0)]
        for term in terms:
            one, another = self._of_axis[term[0]], self._of_axis[term[-1]]
            own = one.variances
            if len(term) == 1:
                self._factors.append((one.values, None))
            else:
                few = slice(_PAIR_FUNCTIONS)
                self._factors.append((one.values[:, few].copy(), another.values[:, few].copy()))
                own = np.outer(own[few], another.variances[few]).ravel() ** _PAIR_DECAY
            shares.append(own / own.sum())
        self.term = np.repeat(np.arange(len(terms)), [len(own) for own in shares[1:]])
        self.shares, self.size = np.concatenate(shares), len(self.term) + 1

    def tables(self, coefficients: Floats) -> Floats:
        return self._blocks.times(coefficients)

    def squared_lengths(self, weights: Floats) -> Floats:
        """Tables of the sum of squares of the functions, each times its weight."""
        return self._squares.times(np.square(weights)[None])

    def sums(self, tables: Floats) -> Floats:
        """For each function, the sum over cells of its value times the table's."""
        return self._transposed.times(tables)

    @cached_property
    def _blocks(self) -> Blocks:
        return Blocks.of(self._factors)

    @cached_property
    def _squares(self) -> Blocks:
        return self._blocks.squared()

    @cached_property
    def _transposed(self) -> Blocks:
        return self._blocks.transposed()


def basis_for(encoding: Encoding) -> Basis:
    """Every round of a run has the same one, and so has every simulated site."""
    return _basis_for(encoding.axes, encoding.terms)


_basis_for = lru_cache(maxsize=2)(Basis)


def _functions_of(axis: Axis) -> _Functions:
    return _IN_USE.get(axis) or _IN_USE.setdefault(axis, _Functions(*_functions(axis)))


def _functions(axis: Axis) -> tuple[Floats, Floats]:
    """A column for each function, and their variances. Over the rows, they are orthonormal.

    They are the eigenfunctions of a Gaussian process (Rasmussen and Williams 2006, section 4.3), so
    in a cell that holds no one they give the effect that the other cells make likeliest.
    """
    masses = np.array(axis.shares)
    masses[: len(axis.knots) if axis.knots else None] += axis.doubt
    masses /= masses.sum()
    # A category, a missing value or a far one has an effect of its own. No two have just the same
    # variance, or machines could differ in which functions they choose.
    kernel: Floats = np.diag((masses > 0) * (2 - 1e-4 * np.arange(len(masses))))
    if axis.knots:
        kernel[:-2, :-2] = _centred(_kernel(axis, masses[:-2]), masses[:-2])
    kernel, roots = _centred(kernel, masses), np.sqrt(masses)[:, None]
    variances, vectors = np.linalg.eigh(roots * kernel * roots.T)
    kept = np.flatnonzero(variances > _LEAST_SHARE * variances[-1])[::-1]
    functions = kernel @ (roots * vectors[:, kept]) / variances[kept]
    # Either sign is an eigenfunction, and every machine must choose the same.
    signs = np.sign(np.sqrt(np.arange(2, len(masses) + 2)) @ vectors[:, kept])
    # Rounded, so that no product of them is subnormal.
    return (functions * signs).clip(-_LARGEST, _LARGEST).round(12), variances[kept]


def _kernel(axis: Axis, masses: Floats) -> Floats:
    """A line in the value, a line in its rank, and a smooth (Matérn) curve on a mix of the two."""
    knots, masses = np.array(axis.knots), masses / masses.sum()
    seen = np.array(axis.shares[:-2]) + 1e-12
    knots = (knots - knots[0]) / (knots[-1] - knots[0])
    values = _standardised(knots, seen).clip(-4, 4)
    steps = np.minimum(masses, _RANK_STEP / math.sqrt(len(masses)))  # or a popular value is a gulf
    ranks = _standardised(np.cumsum(steps) - steps / 2, masses)
    mixed = (values + ranks) / 2
    apart = np.abs(mixed[:, None] - mixed) / _REACH
    lines = np.outer(values, values) + np.outer(ranks, ranks)
    return np.asarray(lines / 2 + 2 * (1.15 + apart) * np.exp(-apart))


def _standardised(values: Floats, masses: Floats) -> Floats:
    gaps = values - values @ (masses := masses / masses.sum())
    return np.asarray(gaps / math.sqrt(gaps**2 @ masses + 1e-24))


def _centred(kernel: Floats, masses: Floats) -> Floats:
    centring = np.eye(len(masses)) - masses / masses.sum()
    return np.asarray(centring @ kernel @ centring.T)

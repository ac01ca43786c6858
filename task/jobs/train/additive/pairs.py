"""Which pairs of columns to try, and the encoding that has them."""

from collections.abc import Sequence

import numpy as np

from hushfed.task.encoding.axes import MAX_VALUES
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.model import Floats

Pair = tuple[int, int]

KEPT_PAIRS = 20
_TRIED_PAIRS = 100
_PAIR_KNOTS = 44  # or codes: about twice as many as a pair has functions of each column


def likely_pairs(importance: Floats, scores: int) -> tuple[list[Pair], Floats]:
    """The pairs to try, given each column's variance; and each one's share of a prior for all.

    Columns that matter alone are the likeliest to matter together, though any other might.
    """
    weights = (importance / max(importance.sum(), 1e-300) + 0.3 / len(importance)) ** 0.75
    columns = np.sort(np.argsort(-weights, kind="stable")[:_TRIED_PAIRS])
    first, second = (columns[side] for side in np.triu_indices(len(columns), 1))
    products = weights[first] * weights[second]
    most = min(_TRIED_PAIRS, MAX_VALUES // 2 // (scores * (_PAIR_KNOTS + 2) ** 2))
    best = np.argsort(-products, kind="stable")[:most]
    pairs = list(zip(first[best].tolist(), second[best].tolist(), strict=True))
    return pairs, products[best] / products[best].sum()


def with_pairs(curves: Encoding, pairs: Sequence[Pair]) -> Encoding:
    """`curves` has a term for each axis. The pairs' terms follow, on axes with fewer cells."""
    axes, axis_of = list(curves.axes), {}
    for column in sorted({column for pair in pairs for column in pair}):
        coarse = axes[column].coarse(_PAIR_KNOTS)
        axis_of[column] = column if coarse is axes[column] else len(axes)
        axes += [coarse] * (coarse is not axes[column])
    terms = (*curves.terms, *((axis_of[first], axis_of[second]) for first, second in pairs))
    return curves.model_copy(update={"axes": tuple(axes), "terms": terms})

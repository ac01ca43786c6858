"""Arithmetic whose time does not depend on the values, so that a reply's tick covers any record."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from hushfed.task.model import Floats

# Within it, no product of three probabilities is subnormal, which would slow down that row alone.
LOGIT_REACH = 150
_COMPARED_AT_ONCE = 8  # points: that is quicker than the first three halvings


def edges_below(edges: Floats, values: Floats) -> NDArray[np.intp]:
    """How many of the rising `edges` are below each value; none for NaN."""
    spare = np.full(2 ** len(edges).bit_length() - 1 - len(edges), np.inf)
    return last_below(np.concatenate([[-np.inf], edges, spare])[None], values[None]).ravel()


def last_below(points: Floats, values: Floats) -> NDArray[np.intp]:
    """The flat position of the last point below each value, or else of the first point.

    `points` has a rising row for each row of `values`, and its width is a power of two.
    `np.searchsorted` branches, and so is far faster on a trial's zeros than on real values.
    """
    flat, width = points.ravel(), points.shape[1]
    span = max(width // _COMPARED_AT_ONCE, 1)
    spans = (points[:, span::span].T[:, :, None] < values).sum(axis=0, dtype=np.uint8)
    below: NDArray[np.intp] = spans * np.intp(span)
    below += np.arange(0, flat.size, width)[:, None]
    for step in 2 ** np.arange(span.bit_length() - 1)[::-1]:
        below += np.min_scalar_type(step).type(step) * (flat[step:].take(below) < values)
    return below


def chances_of(logits: Floats) -> Floats:
    """The softmax of each row."""
    gaps = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(softmax(np.maximum(gaps, -LOGIT_REACH), axis=1))

"""Arithmetic whose time does not depend on the values, so that a reply's tick covers any record."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from hushfed.task.model import Floats

# Within it, no product of three probabilities is subnormal, which would slow down that row alone.
LOGIT_REACH = 150


def edges_below(edges: Floats, values: Floats) -> NDArray[np.intp]:
    """How many of the rising `edges` are below each value; none for NaN.

    `np.searchsorted` branches, and so is far faster on a trial's zeros than on real values.
    """
    steps = len(edges).bit_length()
    padded = np.concatenate([[-np.inf], edges, np.full(2**steps - 1 - len(edges), np.inf)])
    below = np.zeros(len(values), np.intp)
    for step in 2 ** np.arange(steps)[::-1]:
        below += step * (padded[step:].take(below) < values)
    return below


def chances_of(logits: Floats) -> Floats:
    """The softmax of each row."""
    gaps = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(softmax(np.maximum(gaps, -LOGIT_REACH), axis=1))

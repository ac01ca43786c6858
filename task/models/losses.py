"""Each loss as its gradient with respect to the scores, a row for each record.

A target that is not a class index gets a zero row.
"""

import numpy as np

from hushfed.task.model import Array


def squared_error_gradient(scores: Array, targets: Array) -> Array:
    """For (score − target)² / 2."""
    gradient: Array = scores - targets.astype(scores.dtype, copy=False)[:, None]
    return gradient


def logistic_gradient(scores: Array, targets: Array) -> Array:
    """For two classes, from the logit of class 1."""
    # This is sigmoid(score) − target, in a form that stays precise when it is nearly zero.
    signs = np.subtract(targets == 1, targets == 0, dtype=scores.dtype)[:, None]
    gradient: Array = signs / (-1.0 - np.exp(signs * scores))
    return gradient


def softmax_gradient(scores: Array, targets: Array) -> Array:
    """For cross-entropy over a logit for each class."""
    # Classes go first, because NumPy reduces slowly along a short last axis.
    logits = np.ascontiguousarray(scores.T)
    chosen = np.arange(len(logits))[:, None] == targets
    gradient: Array = np.exp(logits - logits.max(axis=0))
    gradient /= gradient.sum(axis=0)
    # For the target's class, probability − 1 would cancel. It equals minus the others' sum.
    gradient *= chosen ^ chosen.any(axis=0)
    gradient -= chosen * gradient.sum(axis=0)
    return np.ascontiguousarray(gradient.T)


def residuals_and_worst(scores: Array, targets: Array, classes: int) -> tuple[Array, Array]:
    """The loss's gradient, finite and never subnormal; and its largest squared norm over classes.

    For a regression that is only a floor, which keeps products with a squared norm normal too.
    """
    if not classes:
        residuals = np.fmin(np.fmax(squared_error_gradient(scores, targets), -1e6), 1e6)
        return residuals + 2.0**-16 - 2.0**-16, np.full(len(scores), 1e-100)
    if classes == 2:
        scores = scores.clip(-30, 30)
        return logistic_gradient(scores, targets), (1 + np.exp(-np.abs(scores[:, 0]))) ** -2
    scores = np.maximum(scores - scores.max(axis=1, keepdims=True), -30)
    unlikely = softmax_gradient(scores, scores.argmin(axis=1))
    return softmax_gradient(scores, targets), np.vecdot(unlikely, unlikely)

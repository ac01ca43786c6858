"""How large each coefficient is likely to be, and so how much of the bound it deserves."""

import math

import numpy as np
from numpy.typing import NDArray

from hushfed.task.jobs.train.additive.basis import Basis
from hushfed.task.model import Floats

# A term may have any of these sizes, as logarithms, and of these decays from smooth to rough.
_SIZES, _DECAYS = np.linspace(-7, 5, 19), (0.6, 1.0, 1.6)
# Found by trial: the signal over noise that earns half a full weight, and how far a coefficient's
# prior follows its own views in place of its term's.
_HALF_WEIGHT_AT, _OWN_SHARE = 5, 0.5
# The share of the squared weights that a round may leave out; and so few that they cost nothing.
_LEFT_OUT, _FEW = 0.05, 256


def weights_for(priors: Floats, noise: float) -> Floats:
    """Weights whose squares add up to 1. `noise` is the variance of a coefficient that had it all.

    Each one that gets weight adds to the others' noise, so one that the noise would drown gets
    next to none, as in reverse water-filling (Cover and Thomas 2006, section 10.3.3).
    """
    level = 10 * noise
    for _ in range(12):
        wanted = priors / (priors + _HALF_WEIGHT_AT * level)
        level = noise * wanted.sum()
    return np.asarray(np.sqrt(wanted / wanted.sum()))


def worth_asking(weights: Floats, wanted: NDArray[np.bool_]) -> NDArray[np.intp] | None:
    """The places of the `wanted` coefficients and those with nearly all the weight. `None` is all.

    Their number is a power of two, so that the query's text seldom changes.
    """
    order = np.argsort(-weights - wanted, kind="stable")
    heavy = np.cumsum(np.square(weights[order])).searchsorted(1 - _LEFT_OUT) + 1
    count = 1 << int(max(heavy, wanted.sum(), _FEW) - 1).bit_length()
    return np.sort(order[:count]) if 2 * count < len(weights) else None


def learned_priors(
    basis: Basis, expected: Floats, views: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """Each coefficient's prior variance, by empirical Bayes; and the signal in each term.

    `expected` is each term's variance before any release. `views` has a row for each score, of the
    coefficients with noise of those `variances`. The intercept is in none of them.
    """
    squares, term = np.square(views), basis.term
    starts = np.searchsorted(term, np.arange(len(expected)))
    shapes = np.array([basis.shares**decay for decay in _DECAYS])
    shapes *= (expected / np.add.reduceat(shapes, starts, axis=1))[:, term]
    fits = np.empty((len(_DECAYS), len(_SIZES), len(expected)))
    for decay, size in np.ndindex(fits.shape[:2]):
        spread = math.exp(_SIZES[size]) * shapes[decay] + variances
        fits[decay, size] = np.add.reduceat((np.log(spread) + squares / spread).sum(0), starts) / -2
    # Sizes follow Student's t with 4 degrees. Among many terms, a few may be far above the mean.
    fits -= 2.5 * np.log1p((_SIZES[:, None] / max(1.3, 0.3 * math.log(len(expected)))) ** 2 / 4)
    chances = np.exp(fits - fits.max(axis=(0, 1)))
    chances /= chances.sum(axis=(0, 1))
    sizes = (_SIZES @ chances.sum(axis=0))[term]
    priors = np.exp(sizes + (chances.sum(axis=1)[:, term] * np.log(shapes)).sum(axis=0))
    kept = priors / (priors + variances)
    signal = (kept**2 * squares).mean(axis=0)
    own = signal + (kept * variances).mean(axis=0)
    return priors + _OWN_SHARE * (own - priors), np.add.reduceat(signal, starts)

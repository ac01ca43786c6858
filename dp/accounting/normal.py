"""The standard normal's tail, from the standard library.

Importing `scipy.special` takes longer than all of a run's accounting.
"""

import math

import numpy as np
from numpy.typing import NDArray

_ROOT_HALF = math.sqrt(0.5)
# erfc underflows past 26.5. From here on, the asymptotic series is exact to rounding in 8 terms.
_SERIES_FROM = 25.0


def normal_tails(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """The chance of exceeding each score."""
    doubled = np.fromiter(map(math.erfc, (scores * _ROOT_HALF).ravel().data), float, scores.size)
    doubled /= 2
    return doubled.reshape(scores.shape)


def scaled_tail(score: float) -> float:
    """The chance of exceeding `score`, times exp(score²/2). It overflows below −37."""
    x = score * _ROOT_HALF
    if x >= _SERIES_FROM:  # Abramowitz and Stegun, 7.1.23
        series = 1.0
        for odd in range(15, 0, -2):
            series = 1 - series * odd / (2 * x * x)
        return series / x / (2 * math.sqrt(math.pi))
    # exp would magnify the rounding of x², so split off a part whose square is exact.
    short = round(x * 4096) / 4096
    return math.exp(short * short) * math.exp((x - short) * (x + short)) * math.erfc(x) / 2


def log_tail(score: float) -> float:
    """The logarithm of the chance of exceeding `score`."""
    if score < 0:
        return math.log1p(-math.erfc(-score * _ROOT_HALF) / 2)
    return math.log(scaled_tail(score)) - score * score / 2

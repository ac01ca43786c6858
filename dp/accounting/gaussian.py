"""The exact (ε, δ) curve of Gaussian noise without sampling, rounded up.

Balle and Wang (2018), Theorem 8: with μ = 1/σ, δ = Φ(μ/2 - ε/μ) - e^ε Φ(-μ/2 - ε/μ).
"""

import math

from hushfed.dp.accounting.normal import log_tail, scaled_tail
from hushfed.dp.brent import Trial, find_limit

# About 45 times float64's precision, always applied in the direction that raises δ.
_ROUND_OFF = 1e-14


def gaussian_delta(noise_multiplier: float, epsilon: float) -> float:
    """The least δ at `epsilon`, for a noise multiplier above zero. It is never 0."""
    return min(1.0, math.exp(_log_delta(1 / noise_multiplier, epsilon)) + math.ulp(0))


def gaussian_epsilon(noise_multiplier: float, delta: float) -> float:
    """The least ε at `delta`, for a noise multiplier above zero."""
    if delta == 0:
        return math.inf
    shift, log_delta = 1 / noise_multiplier, math.log(delta)

    def evaluate(epsilon: float) -> Trial:
        return Trial(epsilon, _log_delta(shift, epsilon) - log_delta)

    enough = shift * (shift + math.sqrt(-2 * log_delta) + 1)
    if enough == math.inf:
        return math.inf
    at_zero = evaluate(0.0)
    return 0.0 if at_zero.fits else find_limit(evaluate, at_zero, evaluate(enough), 1e-13 * enough)


def _log_delta(shift: float, epsilon: float) -> float:
    # Past 40 deviations δ is below every float, so stopping there loses nothing.
    score = max(-40.0, shift / 2 * (1 + _ROUND_OFF) - epsilon / shift)
    # The second term over the first, with the exponentials cancelled so that neither overflows.
    ratio = scaled_tail(shift - score) / scaled_tail(-min(score, 30))
    return log_tail(-score) * (1 - _ROUND_OFF) + math.log(1 - ratio + _ROUND_OFF)

"""The sum over a loss's upper tail that gives δ, read straight from its Fourier coefficients.

For each frequency the sum is a difference of two geometric series, so its cost does not grow with
the length of the grid.
"""

import math

import numpy as np

from hushfed.dp.accounting.pld.convolution import LOG_DROPPED, Spectrum
from hushfed.dp.accounting.pld.waves import Complexes, turn, waves

# In units of the precision: what the waves, the series and a pairwise sum can add to a term.
_ROUNDINGS = 48


class TailSums:
    """Weighted sums of the masses in `spectrum` that lie just below the position `end`.

    A sum's lowest mass has the gap g = 0, the next g = 1, and so on. Each is weighted by
    (1 - exp(-step x g)) x exp(-decay x g).
    """

    def __init__(self, spectrum: Spectrum, end: int, step: float, decay: float) -> None:
        size, frequencies, coefficients, errors = spectrum
        precision = coefficients.real.dtype.type
        self._unit = _ROUNDINGS * float(np.finfo(precision).eps)
        self._size, self._frequencies, self._precision = size, frequencies[1:], precision
        self._step, self._decay = precision(step), precision(decay)
        self._constant, self._constant_error = coefficients[0].real / size, errors[0] / size

        # With u = iθ - decay, the weighted sum of exp(iθg) over g < n is
        # whole + exp(un) x ((1 - exp(-step x n)) x rest - whole). No part of that cancels.
        circle = np.expm1(self._frequencies * turn(size, precision))
        near, far = (
            circle * np.exp(-rate) + np.expm1(-rate)  # expm1(iθ - rate)
            for rate in (self._decay, self._decay + self._step)
        )
        rest = precision(2) / size / far  # a frequency stands for its mirror too
        if 2 * frequencies[-1] == size:
            rest[-1] /= 2
        whole = rest * (circle + 1) / near * (np.exp(-self._decay) * -np.expm1(-self._step))
        series = np.array([whole, rest])
        terms = series * (coefficients[1:] * self._waves(end))
        self._terms, (self._whole, self._rest) = terms[0], terms.real.sum(axis=1)
        errors = errors[1:] + self._unit * np.abs(coefficients[1:])
        self._whole_error, self._rest_error = (np.abs(series) * errors).sum(axis=1)

    def last(self, count: int) -> tuple[float, float]:
        """The sum over the last `count` masses, and a bound on its error."""
        step, decay = self._step, self._decay
        fade, rise = np.exp(-decay * count), -np.expm1(-step * count)
        plain = np.expm1(-decay * count) / np.expm1(-decay) if decay else count
        weights = plain - np.expm1(-(decay + step) * count) / np.expm1(-decay - step)
        total = (self._terms * self._waves(-count)).real.sum()
        total += fade * (rise * self._rest - self._whole) + weights * self._constant
        error = self._whole_error + fade * (rise * self._rest_error + self._whole_error)
        error += abs(weights) * self._constant_error + self._unit / 4 * plain * self._constant
        return float(total), float(error) + self._size * math.exp(LOG_DROPPED)

    def _waves(self, position: int) -> Complexes:
        return waves(self._frequencies * (position % self._size), self._size, self._precision)

"""Sums of many independent discrete variables by FFT, with a bound on the round-off."""

import math

import numpy as np
from numpy.fft import irfft, rfft
from numpy.typing import NDArray

# A Fourier coefficient below exp(-60), or 1e-26, is dropped and counted as round-off. That is far
# below the rounding of even extended precision.
_LOG_DROPPED = -60.0


class Convolution:
    """The distribution of a sum of independent integer variables, modulo `size`."""

    def __init__(self, size: int, precision: type[np.floating]) -> None:
        self._size, self._precision = size, precision
        # One coefficient's error when masses sum to 1: each of the log2(size) stages rounds
        # partial sums whose moduli add up to at most 1.
        self._round_off = 2 * float(np.finfo(precision).eps) * (math.log2(size) + 2)
        self._kept = np.arange(size // 2 + 1)
        self._product = np.ones(len(self._kept), np.result_type(precision, np.complex64))
        self._log_bound = np.zeros(len(self._kept))
        self._relative_error = np.full(len(self._kept), self._round_off)

    def add(self, masses: NDArray[np.generic], count: int) -> None:
        """Adds `count` independent variables, each with these `size` masses, which sum to 1."""
        factor = rfft(masses.astype(self._precision))[self._kept]
        bound = np.abs(factor.astype(np.complex128)) + self._round_off
        log_bound = self._log_bound + count * np.log(bound)
        keep = np.flatnonzero(log_bound > _LOG_DROPPED)
        self._kept, self._log_bound = self._kept[keep], log_bound[keep]
        self._product = self._product[keep] * _power(factor[keep], count)
        self._relative_error = self._relative_error[keep] + count * self._round_off / bound[keep]

    def result(self) -> tuple[NDArray[np.float64], float]:
        """The masses, and a bound on the L2 norm of their error (by Parseval's identity)."""
        spectrum = np.zeros(self._size // 2 + 1, self._product.dtype)
        spectrum[self._kept] = self._product
        errors = np.exp(self._log_bound) * self._relative_error
        error = math.sqrt(2 * np.square(errors).sum() / self._size) + math.exp(_LOG_DROPPED)
        return irfft(spectrum, self._size).astype(np.float64), error


def _power(base: NDArray[np.complexfloating], count: int) -> NDArray[np.complexfloating]:
    """By squaring: `**` takes complex logarithms, which cost many times more."""
    power = base.copy()
    for bit in f"{count:b}"[1:]:
        power *= power
        if bit == "1":
            power *= base
    return power

"""Exact (ε, δ) curves in high precision, and the same events in `dp_accounting`."""

import dataclasses

import dp_accounting
import mpmath
import numpy as np

from hushfed import dp


def sampled(sigma, rate, steps=1, kind=dp.GaussianDpEvent):
    return dp.SelfComposedDpEvent(dp.PoissonSampledDpEvent(rate, kind(sigma)), steps)


@mpmath.workdps(60)
def exact_gaussian_delta(sigma, epsilon):
    shift = 1 / mpmath.mpf(sigma)
    score = shift / 2 - epsilon / shift
    return mpmath.ncdf(score) - mpmath.exp(epsilon) * mpmath.ncdf(score - shift)


@mpmath.workdps(60)
def exact_laplace_delta(scale, epsilon):
    shift = 1 / mpmath.mpf(scale)
    if epsilon < -shift:
        return -mpmath.expm1(epsilon)
    return max(0, -mpmath.expm1((epsilon - shift) / 2))


@mpmath.workdps(60)
def exact_sampled_delta(plain_delta, noise, rate, epsilon, *, adding=False):
    """One release on a Poisson sample, at any real ε, in one direction."""
    if adding:
        reverse = exact_sampled_delta(plain_delta, noise, rate, -epsilon)
        return 1 - mpmath.exp(epsilon) * (1 - reverse)
    gain = 1 + mpmath.expm1(epsilon) / rate
    return rate * plain_delta(noise, mpmath.log(gain)) if gain > 0 else -mpmath.expm1(epsilon)


def inverted_delta(sigma, rate, steps, epsilon):
    """Many sampled Gaussians, removing a unit: the inverse Laplace transform, with no grid.

    It is good to about 1e-7 where the total loss is bell-shaped.
    """
    z = np.arange(-12, 12, 0.4)
    weights = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    losses = np.log1p(rate * np.expm1(z / sigma - 0.5 / sigma**2))

    def log_integrand(orders):
        x = np.expm1(np.outer(orders + 1, losses)) @ weights + 0j
        logs = np.log1p(2 * x.real + np.abs(x) ** 2) / 2 + 1j * np.angle(1 + x)
        return steps * logs - orders * epsilon - np.log(orders * (orders + 1))

    deviation = np.sqrt(steps * weights @ losses**2)
    orders = np.geomspace(0.3, 10, 60) / deviation
    saddle, gap = orders[log_integrand(orders).real.argmin()], 0.05 / deviation
    values = np.exp(log_integrand(saddle + 1j * gap * np.arange(400))).real
    return (values.sum() - values[0] / 2) * gap / np.pi


def peer_event(event):
    if isinstance(event, tuple):
        return [peer_event(inner) for inner in event]
    if not isinstance(event, dp.DpEvent):
        return event
    fields = (getattr(event, field.name) for field in dataclasses.fields(event))
    return getattr(dp_accounting, type(event).__name__)(*map(peer_event, fields))


def peer_accountant(event, **settings):
    return dp_accounting.pld.PLDAccountant(**settings).compose(peer_event(event))

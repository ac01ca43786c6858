"""Exact (ε, δ) curves in high precision, and the same events in `dp_accounting`."""

import dataclasses

import dp_accounting
import mpmath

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


def peer_event(event):
    if isinstance(event, tuple):
        return [peer_event(inner) for inner in event]
    if not isinstance(event, dp.DpEvent):
        return event
    fields = (getattr(event, field.name) for field in dataclasses.fields(event))
    return getattr(dp_accounting, type(event).__name__)(*map(peer_event, fields))


def peer_accountant(event, **settings):
    return dp_accounting.pld.PLDAccountant(**settings).compose(peer_event(event))

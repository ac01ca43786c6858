"""Flattens a tree of events into its leaves: the single mechanisms, each with a count."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from hushfed.dp.errors import UnsupportedEventError
from hushfed.dp.events import (
    ComposedDpEvent,
    DpEvent,
    GaussianDpEvent,
    LaplaceDpEvent,
    NonPrivateDpEvent,
    NoOpDpEvent,
    PoissonSampledDpEvent,
    SelfComposedDpEvent,
    ZCDpEvent,
)


@dataclass(frozen=True)
class Leaf:
    """One mechanism on a Poisson sample. The rate is in (0, 1], and any noise is above zero."""

    mechanism: GaussianDpEvent | LaplaceDpEvent | ZCDpEvent | NonPrivateDpEvent
    rate: float = 1.0


NON_PRIVATE = Leaf(NonPrivateDpEvent())


def flatten(event: DpEvent) -> Counter[Leaf]:
    """How often each leaf occurs in `event`. What releases nothing is left out."""
    match event:
        case NoOpDpEvent() | PoissonSampledDpEvent(0) | SelfComposedDpEvent(_, 0):
            return Counter()
        case NonPrivateDpEvent() | GaussianDpEvent(0) | LaplaceDpEvent(0):
            return Counter([NON_PRIVATE])
        case GaussianDpEvent() | LaplaceDpEvent() | ZCDpEvent():
            return Counter([Leaf(event)])
        case SelfComposedDpEvent(inner, count):
            return Counter({leaf: n * int(count) for leaf, n in flatten(inner).items()})
        case ComposedDpEvent(events):
            total: Counter[Leaf] = Counter()
            for inner in events:
                total.update(flatten(inner))
            return total
        case PoissonSampledDpEvent(rate, inner):
            return _sampled(float(rate), flatten(inner))
    raise UnsupportedEventError(f"{event!r} is not a known event")


def merge_gaussians(leaves: Mapping[Leaf, int]) -> Counter[Leaf]:
    """Replaces all Gaussians without sampling by the one that equals their composition.

    1/σ² adds up (Dong, Roth and Su, 2022, Corollary 3.3).
    """
    merged: Counter[Leaf] = Counter()
    shifts = []
    for leaf, count in leaves.items():
        match leaf:
            case Leaf(GaussianDpEvent(noise), 1):
                shifts.append(math.sqrt(count) / float(noise))
            case _:
                merged[leaf] = count
    if shifts:
        merged.update(flatten(GaussianDpEvent(1 / math.hypot(*shifts))))
    return merged


def _sampled(rate: float, leaves: Counter[Leaf]) -> Counter[Leaf]:
    if rate == 1 or not leaves:
        return leaves
    # Releases that share a sample are one mechanism: sampling each apart would under-report.
    if leaves.total() > 1:
        leaves = merge_gaussians(leaves)
    if NON_PRIVATE in leaves:
        return Counter([NON_PRIVATE])
    if leaves.total() > 1:
        raise UnsupportedEventError("only Gaussian events can share one Poisson sample")
    (leaf,) = leaves
    return Counter([Leaf(leaf.mechanism, max(rate * leaf.rate, math.ulp(0)))])

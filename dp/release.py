"""What a plan holds and a ledger records."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from hushfed.dp.accounting.method_names import Method
from hushfed.dp.accounting.methods import ACCOUNTANTS
from hushfed.dp.events import (
    ComposedDpEvent,
    DpEvent,
    GaussianDpEvent,
    PoissonSampledDpEvent,
    SelfComposedDpEvent,
)


@dataclass(frozen=True)
class Release:
    """`count` sums over a Poisson sample of units, each with noise of `noise_multiplier` bounds."""

    purpose: str
    noise_multiplier: float
    sampling_rate: float
    count: int

    @property
    def event(self) -> DpEvent:
        event: DpEvent = GaussianDpEvent(self.noise_multiplier)
        if self.sampling_rate != 1:
            event = PoissonSampledDpEvent(self.sampling_rate, event)
        return SelfComposedDpEvent(event, self.count)


def scaled(releases: Iterable[Release], factor: float) -> list[Release]:
    """The same releases with `factor` times their noise."""
    return [replace(r, noise_multiplier=factor * r.noise_multiplier) for r in releases]


def composed(releases: Iterable[Release]) -> DpEvent:
    return ComposedDpEvent(tuple(release.event for release in releases))


def epsilon_of(releases: Iterable[Release], delta: float, method: Method = "pld") -> float:
    return ACCOUNTANTS[method]().compose(composed(releases)).get_epsilon(delta)

"""What was released, as immutable data. Accountants turn events into ε and δ.

An event checks its settings when it is made. Neighbouring data sets differ by adding or removing
one unit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hushfed.dp.checks import check_count, check_non_negative, check_probability


@dataclass(frozen=True)
class DpEvent:
    """The base of all events. An event describes a release, for an accountant to charge."""


@dataclass(frozen=True)
class NoOpDpEvent(DpEvent):
    """The event in which nothing was released. It costs nothing."""


@dataclass(frozen=True)
class NonPrivateDpEvent(DpEvent):
    """A release with no guarantee. It makes ε infinite."""


@dataclass(frozen=True)
class GaussianDpEvent(DpEvent):
    """One release with Gaussian noise.

    Attributes:
        noise_multiplier: The noise's standard deviation over the L2 sensitivity, which is the
            most that one unit can move the result. 0 gives no guarantee.

    Raises:
        ValueError: If `noise_multiplier` is negative or not finite.
    """

    noise_multiplier: float

    def __post_init__(self) -> None:
        check_non_negative("noise_multiplier", self.noise_multiplier)


@dataclass(frozen=True)
class LaplaceDpEvent(DpEvent):
    """One release with Laplace noise.

    Attributes:
        noise_multiplier: The noise's scale over the L1 sensitivity, which is the most that one
            unit can move the result. 0 gives no guarantee.

    Raises:
        ValueError: If `noise_multiplier` is negative or not finite.
    """

    noise_multiplier: float

    def __post_init__(self) -> None:
        check_non_negative("noise_multiplier", self.noise_multiplier)


@dataclass(frozen=True)
class ZCDpEvent(DpEvent):
    """One release by any mechanism that satisfies zero-concentrated privacy (ρ-zCDP).

    Attributes:
        rho: The mechanism's ρ. Gaussian noise with multiplier σ has ρ = 1 / (2σ²).

    Raises:
        ValueError: If `rho` is negative or not finite.
    """

    rho: float

    def __post_init__(self) -> None:
        check_non_negative("rho", self.rho)


@dataclass(frozen=True)
class PoissonSampledDpEvent(DpEvent):
    """An event computed on one secret sample, which each unit joins independently.

    It does not describe shuffled batches of a fixed size.

    Attributes:
        sampling_probability: Each unit's chance of being in the sample.
        event: What is released from the sample. An accountant takes several releases from one
            sample only if all are Gaussian.

    Raises:
        ValueError: If `sampling_probability` is not between 0 and 1.
    """

    sampling_probability: float
    event: DpEvent

    def __post_init__(self) -> None:
        check_probability("sampling_probability", self.sampling_probability)


@dataclass(frozen=True)
class SelfComposedDpEvent(DpEvent):
    """An event repeated, with a fresh sample and fresh noise each time.

    Attributes:
        event: The event that is repeated.
        count: How many times it happens.

    Raises:
        ValueError: If `count` is negative or not an integer.

    Example:
        >>> step = PoissonSampledDpEvent(0.02, GaussianDpEvent(1.15))
        >>> training = SelfComposedDpEvent(step, 1000)
    """

    event: DpEvent
    count: int

    def __post_init__(self) -> None:
        check_count("count", self.count)


@dataclass(frozen=True)
class ComposedDpEvent(DpEvent):
    """Several events on the same data, one after another.

    Attributes:
        events: The events, in order. They are kept as a tuple.
    """

    events: Sequence[DpEvent]

    def __post_init__(self) -> None:
        object.__setattr__(self, "events", tuple(self.events))

"""What the private optimizer says about itself."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class PrivacyBudget:
    """Each ε holds at `delta`. It grows more slowly than the steps, so plan by those."""

    spent_epsilon: float
    remaining_epsilon: float
    delta: float
    steps_taken: int
    steps_remaining: int


@dataclass(frozen=True)
class AccountingSegment:
    """`count` steps in a row, as they were charged."""

    noise_multiplier: float
    sampling_rate: float
    count: int


@dataclass(frozen=True)
class PrivacyEvent:
    """A release or a budget refusal, with steps counted from 1. It holds nothing private."""

    kind: Literal["release", "refusal"]
    step: int
    noise_multiplier: float
    sampling_rate: float
    clipping_threshold: float


@dataclass(frozen=True)
class PrivacyValidation:
    """The ledger's cost, worked out afresh, against the budget."""

    spent_epsilon: float
    target_epsilon: float
    target_delta: float

    @property
    def is_valid(self) -> bool:
        return self.spent_epsilon <= self.target_epsilon

    def __bool__(self) -> bool:
        return self.is_valid


@dataclass(frozen=True)
class ClippingStats:
    """The latest step's norms before clipping. They are exact: for the data's holder only.

    A gradient that holds NaN, or whose squared norm overflows, has an infinite norm.
    """

    norms: tuple[float, ...]
    clipping_threshold: float

    @property
    def clipped_fraction(self) -> float:
        return sum(norm > self.clipping_threshold for norm in self.norms) / (len(self.norms) or 1)

    @property
    def mean_norm(self) -> float:
        return math.fsum(self.norms) / (len(self.norms) or 1)

    @property
    def max_norm(self) -> float:
        return max(self.norms, default=0.0)

"""What the private optimizer reports about its budget, its steps and its clipping."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class PrivacyBudget:
    """How much of an optimizer's budget is spent, and how much remains.

    ε is not proportional to the number of steps, so plan by `steps_remaining`.

    Attributes:
        spent_epsilon: The ε of the steps taken.
        remaining_epsilon: `target_epsilon` less `spent_epsilon`.
        delta: The δ at which each ε holds.
        steps_taken: How many steps were charged.
        steps_remaining: How many more fit both `target_epsilon` and `max_steps`.
    """

    spent_epsilon: float
    remaining_epsilon: float
    delta: float
    steps_taken: int
    steps_remaining: int


@dataclass(frozen=True)
class AccountingSegment:
    """Consecutive steps that were charged alike.

    Attributes:
        noise_multiplier: The noise as charged. For `dp_step` it is half the configured one.
        sampling_rate: Each example's chance of being in a batch, or 1 for `dp_step`.
        count: The number of steps.
    """

    noise_multiplier: float
    sampling_rate: float
    count: int


@dataclass(frozen=True)
class PrivacyEvent:
    """One entry of an optimizer's audit trail. It holds nothing private.

    Attributes:
        kind: "release" for a step that was charged, or "refusal" for one past the budget.
        step: The step's number, from 1.
        noise_multiplier: The noise as charged. For `dp_step` it is half the configured one.
        sampling_rate: Each example's chance of being in the batch, or 1 for `dp_step`.
        clipping_threshold: The clip at that step.
    """

    kind: Literal["release", "refusal"]
    step: int
    noise_multiplier: float
    sampling_rate: float
    clipping_threshold: float


@dataclass(frozen=True)
class PrivacyValidation:
    """The cost of an optimizer's ledger against its budget. It is true if `is_valid`.

    Attributes:
        spent_epsilon: The ledger's ε, worked out afresh.
        target_epsilon: The budget's ε.
        target_delta: The δ at which both hold.
    """

    spent_epsilon: float
    target_epsilon: float
    target_delta: float

    @property
    def is_valid(self) -> bool:
        """Whether the ε spent is within the budget."""
        return self.spent_epsilon <= self.target_epsilon

    def __bool__(self) -> bool:
        return self.is_valid


@dataclass(frozen=True)
class ClippingStats:
    """The gradient norms of an optimizer's latest step.

    They are exact and outside the guarantee: never publish them or tune a released model on them.

    Attributes:
        norms: Each gradient's L2 norm before clipping. It is infinite if the gradient holds NaN
            or its squared norm overflows.
        clipping_threshold: The clip of that step.
    """

    norms: tuple[float, ...]
    clipping_threshold: float

    @property
    def clipped_fraction(self) -> float:
        """The share of the norms that are above the clip, or 0 if there are none."""
        return sum(norm > self.clipping_threshold for norm in self.norms) / (len(self.norms) or 1)

    @property
    def mean_norm(self) -> float:
        """The mean of the norms, or 0 if there are none."""
        return math.fsum(self.norms) / (len(self.norms) or 1)

    @property
    def max_norm(self) -> float:
        """The largest norm, or 0 if there are none."""
        return max(self.norms, default=0.0)

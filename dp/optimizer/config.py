"""The private optimizer's settings, and the plan that follows from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

from hushfed.dp.accounting.accountant import PrivacyAccountant
from hushfed.dp.accounting.composition import FederatedCompositionMethod
from hushfed.dp.accounting.methods import ACCOUNTANTS
from hushfed.dp.calibration import (
    BracketInterval,
    ExplicitBracketInterval,
    LowerEndpointAndGuess,
    calibrate_dp_mechanism,
)
from hushfed.dp.checks import check_count
from hushfed.dp.errors import NoBracketIntervalFoundError
from hushfed.dp.mechanisms.adaptive import AdaptiveClip, default_count_share
from hushfed.dp.mechanisms.clipping import MAX_CLIP, MIN_CLIP
from hushfed.dp.optimizer.batches import sampling_rate
from hushfed.dp.release import Release

_MOST_STEPS = 2**30


@dataclass(frozen=True, kw_only=True)
class DifferentialPrivacyConfig:
    """The budget and the mechanism. Give `noise_multiplier`, `max_steps` or both.

    `batch_size` is the expected one and `dataset_size` is public. `count_noise` is the deviation
    of the noise on adaptive clipping's count; `noise_multiplier` covers gradient and count at once.
    """

    target_epsilon: float = 1.0
    target_delta: float = 1e-6
    noise_multiplier: float | None = None
    l2_norm_clip: float = 1.0
    batch_size: float | None = None
    dataset_size: int | None = None
    max_steps: int | None = None
    accounting_method: str | FederatedCompositionMethod = "pld"
    adaptive_clipping: bool = False
    target_quantile: float = 0.5
    clip_learning_rate: float = 0.2
    count_noise: float | None = None
    acknowledge_aggregate_clipping: bool = False

    def __post_init__(self) -> None:
        for name in ("target_delta", "target_quantile"):
            _check_positive(name, getattr(self, name), below=1)
        for name in ("target_epsilon", "l2_norm_clip", "clip_learning_rate"):
            _check_positive(name, getattr(self, name))
        for name in ("noise_multiplier", "count_noise", "batch_size", "dataset_size", "max_steps"):
            if getattr(self, name) is not None:
                _check_positive(name, getattr(self, name))
        if not MIN_CLIP <= self.l2_norm_clip <= MAX_CLIP:
            raise ValueError(
                f"l2_norm_clip must be between {MIN_CLIP:g} and {MAX_CLIP:g}, "
                f"not {self.l2_norm_clip!r}"
            )
        if self.max_steps is not None:
            check_count("max_steps", self.max_steps)
        elif self.noise_multiplier is None:
            raise ValueError("give noise_multiplier, or max_steps to calibrate it from")
        self.accountant()
        self.sample()
        if self.noise_multiplier is not None:
            self.adaptive_clip(self.noise_multiplier)

    def accountant(self) -> Callable[[], PrivacyAccountant]:
        method = self.accounting_method
        asked = method.value if isinstance(method, FederatedCompositionMethod) else str(method)
        for name, accountant in ACCOUNTANTS.items():
            if name == asked.lower():
                return accountant
        raise ValueError(
            f"accounting_method must be one of {', '.join(ACCOUNTANTS)}, not {method!r}"
        )

    def sample(self) -> tuple[int, float]:
        """How many units there are, and how many a step expects. An aggregate is a single unit."""
        if self.acknowledge_aggregate_clipping:
            return 1, 1.0
        if self.dataset_size is None or self.batch_size is None:
            raise ValueError("give dataset_size and batch_size, which set the sampling rate")
        sampling_rate(self.dataset_size, self.batch_size)
        return self.dataset_size, float(self.batch_size)

    def adaptive_clip(self, noise: float) -> AdaptiveClip | None:
        """The clip to start from, if it adapts."""
        if not self.adaptive_clipping:
            return None
        if self.count_noise is None:
            share = default_count_share(noise, self.sample()[1])
        elif self.count_noise > noise / 2:
            share = (noise / (2 * self.count_noise)) ** 2
        else:
            raise ValueError(
                f"count_noise must be above half the noise_multiplier of {noise:g}, "
                f"not {self.count_noise!r}: the count alone would cost the whole step"
            )
        clip = float(self.l2_norm_clip)
        return AdaptiveClip(clip, float(share), self.target_quantile, self.clip_learning_rate)

    def plan(self) -> tuple[Self, Release]:
        """These settings with the noise filled in, and all the steps that the budget allows."""
        most = int(self.max_steps or _MOST_STEPS)
        noise = self.noise_multiplier
        if noise is None:
            noise = self._limit(lambda noise: self._release(noise, most), None)
            return replace(self, noise_multiplier=noise), self._release(noise, most)
        bracket = (
            ExplicitBracketInterval(0, most) if self.max_steps else LowerEndpointAndGuess(0, 1)
        )
        try:
            steps = self._limit(lambda steps: self._release(noise, steps), bracket, discrete=True)
        except NoBracketIntervalFoundError:  # zero steps fit, so both ends did
            steps = most
        return self, self._release(noise, steps)

    def _release(self, noise: float, steps: float) -> Release:
        # One batch replacing another moves a clipped aggregate by twice the clip.
        charged = noise / 2 if self.acknowledge_aggregate_clipping else noise
        return Release("training", float(charged), sampling_rate(*self.sample()), int(steps))

    def _limit(
        self,
        release: Callable[[float], Release],
        bracket: BracketInterval | None,
        discrete: bool = False,
    ) -> float:
        budget = self.target_epsilon, self.target_delta
        return calibrate_dp_mechanism(
            self.accountant(), lambda value: release(value).event, *budget, bracket, discrete
        )


def _check_positive(name: str, value: object, below: float = math.inf) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < below):
        limit = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{name} must be a number, above 0 and {limit}, not {value!r}")

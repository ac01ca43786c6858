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

# The last count that calibration's 30 doublings try, so it is known to fit if the search runs out.
_MOST_STEPS = 2**30


@dataclass(frozen=True, kw_only=True)
class DifferentialPrivacyConfig:
    """The budget and the settings of a `DifferentiallyPrivateOptimizer`.

    Give `noise_multiplier`, `max_steps` or both.

    Attributes:
        target_epsilon: The ε that all steps together may spend.
        target_delta: The δ at which that ε holds.
        noise_multiplier: The noise's standard deviation over the clip. By default, the least
            with which `max_steps` steps fit the budget. With adaptive clipping it covers the
            gradient and the count together, so the gradient's own noise is larger.
        l2_norm_clip: The clip: the longest that one example's gradient may be, from 1e-6 to 1e6.
        batch_size: The expected size of a batch.
        dataset_size: The number of examples, which is treated as public.
        max_steps: The most steps to allow. By default, all that fit the budget.
        accounting_method: "pld", "rdp", "moments", "zcdp", "advanced" or "basic", in any letter
            case, or a `FederatedCompositionMethod`.
        adaptive_clipping: Whether the clip follows a quantile of the gradients' norms, starting
            from `l2_norm_clip`. It costs no extra ε.
        target_quantile: The share of gradients that the adaptive clip aims to leave unclipped.
        clip_learning_rate: How fast the logarithm of the adaptive clip moves.
        count_noise: The standard deviation of the noise on the count of unclipped examples,
            above half of `noise_multiplier`. By default `batch_size` / 20, kept from 1.58 to 500
            times `noise_multiplier`.
        acknowledge_aggregate_clipping: Permits `dp_step`, which protects whole batches, and no
            other step. `batch_size` and `dataset_size` are then not needed.

    Raises:
        ValueError: If a setting is out of range, or one that is needed is missing.

    Example:
        >>> config = DifferentialPrivacyConfig(batch_size=500, dataset_size=10_000, max_steps=200)
        >>> config.target_epsilon, config.target_delta
        (1.0, 1e-06)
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
        """The class of accountant that `accounting_method` names."""
        method = self.accounting_method
        asked = method.value if isinstance(method, FederatedCompositionMethod) else str(method)
        for name, accountant in ACCOUNTANTS.items():
            if name == asked.lower():
                return accountant
        raise ValueError(
            f"accounting_method must be one of {', '.join(ACCOUNTANTS)}, not {method!r}"
        )

    def sample(self) -> tuple[int, float]:
        """The sizes that set the sampling rate.

        Returns:
            The number of units, and the number expected in a step. Under aggregate clipping the
            batch is the unit, so both are 1.
        """
        if self.acknowledge_aggregate_clipping:
            return 1, 1.0
        if self.dataset_size is None or self.batch_size is None:
            raise ValueError("give dataset_size and batch_size, which set the sampling rate")
        sampling_rate(self.dataset_size, self.batch_size)
        return self.dataset_size, float(self.batch_size)

    def adaptive_clip(self, noise: float) -> AdaptiveClip | None:
        """Make the adaptive clip for the first step.

        Args:
            noise: The noise multiplier, as given or calibrated.

        Returns:
            The clip, or None without `adaptive_clipping`.

        Raises:
            ValueError: If `count_noise` is not above half of `noise`.
        """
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
        """Calibrate the noise if it is left out, or else find how many steps fit the budget.

        Returns:
            These settings with `noise_multiplier` filled in, and a `Release` that counts all the
            steps allowed, which may be none.

        Raises:
            NoBracketIntervalFoundError: If no noise brings `max_steps` steps within the budget.
        """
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

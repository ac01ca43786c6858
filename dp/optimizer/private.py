"""DP-SGD (Abadi et al. 2016) around any optimizer, through the gate that federated runs use."""

import itertools
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from hushfed.dp.checks import check_count
from hushfed.dp.errors import PrivacyBudgetExhausted
from hushfed.dp.gate import Gate
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.optimizer.batches import clipped_sum, largest_batch
from hushfed.dp.optimizer.config import DifferentialPrivacyConfig
from hushfed.dp.optimizer.plain import FloatArray, Optimizer
from hushfed.dp.optimizer.statements import (
    AccountingSegment,
    ClippingStats,
    PrivacyBudget,
    PrivacyEvent,
    PrivacyValidation,
)
from hushfed.dp.release import composed

# The caller's rounding, as in float32, can take a correctly clipped sum slightly past its bound.
_PRESUMMED_SLACK = 1 + 1e-4


class DifferentiallyPrivateOptimizer:
    """DP-SGD on one machine: it clips and noises gradients, then hands them to an optimizer.

    The guarantee is for adding or removing one example, with batches from `poisson_batches`.
    Each step is charged before its noise is drawn. The ledger is in memory, so a second optimizer
    on the same data spends a second budget. A `ValueError` about a step's input charges nothing
    and may tell of the data, so it is for the data's holder only.

    Args:
        base_optimizer: `SGD`, `Adam` or any object with `step(params, gradient) -> params`.
        config: The budget and the settings.

    Raises:
        ValueError: If `base_optimizer` is not such an object, no noise meets the budget, or
            `count_noise` is not above half of the calibrated noise.

    Example:
        >>> from hushfed import dp
        >>> config = dp.DifferentialPrivacyConfig(batch_size=100, dataset_size=1000, max_steps=20)
        >>> optimizer = dp.DifferentiallyPrivateOptimizer(dp.SGD(0.2), config)
        >>> data, mean = np.full((1000, 1), 0.5), np.zeros(1)
        >>> for batch in dp.poisson_batches(1000, 100, steps=20):
        ...     mean = optimizer.dp_step_per_example(mean, mean - data[batch])
        >>> round(optimizer.consumed_epsilon(), 2), optimizer.has_privacy_budget()
        (1.0, False)
    """

    def __init__(self, base_optimizer: Optimizer, config: DifferentialPrivacyConfig) -> None:
        if isinstance(base_optimizer, type) or not callable(getattr(base_optimizer, "step", None)):
            raise ValueError("base_optimizer must be an object with step(params, gradient)")
        self.base_optimizer = base_optimizer
        self._config, self._plan = config.plan()
        self._ledger = Ledger(None)
        weakref.finalize(self, self._ledger.close)
        self._gate = Gate(
            [self._plan],
            self._ledger,
            run="optimizer",
            accountant=config.accountant(),
            epsilon=config.target_epsilon,
            delta=config.target_delta,
        )
        units, self._divisor = config.sample()
        steps = config.max_steps or self._plan.count
        self._largest_batch = largest_batch(units, self._plan.sampling_rate, steps)
        self._adaptive = config.adaptive_clip(cast(float, self._config.noise_multiplier))
        self._random = SecureRandom()
        self._audit_trail: list[PrivacyEvent] = []
        self._latest: tuple[FloatArray, float] = np.empty(0), self.get_clipping_threshold()
        self._lock = threading.Lock()

    def dp_step_per_example(
        self, params: ArrayLike, per_example_gradients: ArrayLike
    ) -> FloatArray:
        """Take a step from each example's gradient: clip each, sum them and add noise.

        The sum is divided by `config.batch_size`, as the batch's real size is private.

        Args:
            params: The current parameters, as one array of any shape.
            per_example_gradients: Gradients of that shape, stacked along a first axis, which may
                be empty. A gradient that is not finite adds zero.

        Returns:
            The next parameters. Float32 and float64 keep their type.

        Raises:
            PrivacyBudgetExhausted: If the step would pass `target_epsilon` or `max_steps`.
            ValueError: If an array has the wrong shape or type, the batch is too large to be a
                Poisson sample, or `acknowledge_aggregate_clipping` is set.
        """
        with self._step(aggregate=False):
            current = _real("params", params)
            gradients = _real("per_example_gradients", per_example_gradients)
            empty = gradients.shape == (0,)
            if not empty and (gradients.ndim == 0 or gradients.shape[1:] != current.shape):
                raise ValueError(
                    f"per_example_gradients must stack gradients of the params' shape "
                    f"{current.shape} along a first axis, not have shape {gradients.shape}"
                )
            self._check_batch(len(gradients))
            return self._clip_and_release(current, gradients.reshape(len(gradients), current.size))

    def dp_step_presummed(
        self,
        params: ArrayLike,
        summed_clipped_gradients: ArrayLike,
        batch_size: int,
        unclipped_count: int | None = None,
    ) -> FloatArray:
        """Take a step from gradients that you clipped and summed. The guarantee rests on that.

        Args:
            params: The current parameters, as one array of any shape.
            summed_clipped_gradients: The sum, of that shape, of the examples' gradients, each
                first clipped to `get_clipping_threshold()`.
            batch_size: How many gradients are in this sum. The noised sum is still divided by
                `config.batch_size`.
            unclipped_count: How many of them needed no clipping. Adaptive clipping needs it.

        Returns:
            The next parameters. Float32 and float64 keep their type.

        Raises:
            PrivacyBudgetExhausted: If the step would pass `target_epsilon` or `max_steps`.
            ValueError: As in `dp_step_per_example`; or if the sum is not finite or is longer
                than clipping allows, or a count is missing or out of range.
        """
        with self._step(aggregate=False):
            current = _real("params", params)
            total = _flat("summed_clipped_gradients", summed_clipped_gradients, current)
            check_count("batch_size", batch_size)
            self._check_batch(batch_size)
            with np.errstate(all="ignore"):
                total = total.astype(np.float64, copy=False)
                norm = np.linalg.norm(total)
            if not norm <= batch_size * self.get_clipping_threshold() * _PRESUMMED_SLACK:
                raise ValueError(
                    "summed_clipped_gradients must be finite, with a norm of at most batch_size "
                    "times the clipping threshold: clip each example's gradient before summing"
                )
            if self._adaptive:
                check_count("with adaptive_clipping, unclipped_count", unclipped_count)
            within = unclipped_count or 0
            if within > batch_size:
                raise ValueError("unclipped_count must be at most batch_size")
            return self._release(current, total, within - batch_size / 2, np.empty(0))

    def dp_step(self, params: ArrayLike, gradients: ArrayLike) -> FloatArray:
        """Take a step from a whole batch's gradient. It protects batches, not examples.

        The guarantee is for replacing one batch by another, so the step is charged at half the
        noise multiplier, with no credit for sampling.

        Args:
            params: The current parameters, as one array of any shape.
            gradients: The batch's gradient, of that shape. It is clipped as one vector.

        Returns:
            The next parameters. Float32 and float64 keep their type.

        Raises:
            PrivacyBudgetExhausted: If the step would pass `target_epsilon` or `max_steps`.
            ValueError: If an array has the wrong shape or type, or
                `acknowledge_aggregate_clipping` is not set.
        """
        with self._step(aggregate=True):
            current = _real("params", params)
            return self._clip_and_release(current, _flat("gradients", gradients, current)[None])

    @property
    def config(self) -> DifferentialPrivacyConfig:
        """The settings in force, with the calibrated `noise_multiplier` if it was left out."""
        return self._config

    def get_clipping_threshold(self) -> float:
        """The clip of the next step. Under adaptive clipping it changes with each step."""
        return self._adaptive.clip if self._adaptive else float(self._config.l2_norm_clip)

    def get_clipping_stats(self) -> ClippingStats:
        """The latest step's gradient norms. They are exact, and so outside the guarantee.

        Returns:
            The norms and that step's clip. There are no norms before the first step, or after
            `dp_step_presummed`.
        """
        norms, clip = self._latest
        return ClippingStats(tuple(norms.tolist()), clip)

    def consumed_epsilon(self) -> float:
        """The ε that the steps so far have spent, at `target_delta`."""
        return self._gate.spent_epsilon()

    def has_privacy_budget(self) -> bool:
        """Whether one more step fits both `target_epsilon` and `max_steps`."""
        return self._steps_remaining > 0

    def get_privacy_budget(self) -> PrivacyBudget:
        """How much of the budget is spent and how much remains, in ε and in steps."""
        spent, config = self.consumed_epsilon(), self._config
        steps = self._steps_taken, self._steps_remaining
        return PrivacyBudget(spent, config.target_epsilon - spent, config.target_delta, *steps)

    def accounting_segments(self) -> tuple[AccountingSegment, ...]:
        """The ledger's charges in order, with consecutive equal steps counted as one segment."""
        runs = itertools.groupby(entry.release for entry in self._ledger.entries())
        return tuple(
            AccountingSegment(release.noise_multiplier, release.sampling_rate, len(list(run)))
            for release, run in runs
        )

    def get_audit_trail(self) -> tuple[PrivacyEvent, ...]:
        """A `PrivacyEvent` for each release and each budget refusal, oldest first."""
        return tuple(self._audit_trail)

    def validate_privacy(self) -> PrivacyValidation:
        """Work out the ledger's ε afresh, with a new accountant.

        Returns:
            That ε beside the budget. The result is true if the budget is kept.
        """
        config = self._config
        event = composed(entry.release for entry in self._ledger.entries())
        spent = config.accountant()().compose(event).get_epsilon(config.target_delta)
        return PrivacyValidation(spent, config.target_epsilon, config.target_delta)

    @property
    def _steps_remaining(self) -> int:
        return self._gate.remaining(self._plan.purpose)

    @property
    def _steps_taken(self) -> int:
        return self._plan.count - self._steps_remaining

    @contextmanager
    def _step(self, *, aggregate: bool) -> Iterator[None]:
        """Check that a step is allowed, and lock, so the clip cannot move before the noise."""
        if aggregate and not self._config.acknowledge_aggregate_clipping:
            raise ValueError(
                "dp_step protects whole batches, not examples: use dp_step_per_example, "
                "or set acknowledge_aggregate_clipping=True"
            )
        if self._config.acknowledge_aggregate_clipping and not aggregate:
            raise ValueError("acknowledge_aggregate_clipping permits only dp_step")
        with self._lock:
            if not self.has_privacy_budget():
                step, config = self._steps_taken + 1, self._config
                self._record("refusal", step)
                limit = "max_steps" if self._plan.count == config.max_steps else "target_epsilon"
                raise PrivacyBudgetExhausted(
                    f"step {step} would pass {limit} = {getattr(config, limit)}"
                )
            yield

    def _check_batch(self, size: int) -> None:
        if size > self._largest_batch:
            raise ValueError(
                f"a batch of {size} is too large to be a Poisson sample with batch_size = "
                f"{self._config.batch_size} and dataset_size = {self._config.dataset_size}: "
                "draw batches with poisson_batches"
            )

    def _clip_and_release(self, params: FloatArray, rows: FloatArray) -> FloatArray:
        clip = self.get_clipping_threshold()
        total, norms = clipped_sum(rows, clip)
        centred = int(np.count_nonzero(norms <= clip)) - len(norms) / 2
        return self._release(params, total, centred, norms)

    def _release(
        self, params: FloatArray, total: FloatArray, centred: float, norms: FloatArray
    ) -> FloatArray:
        clip, adaptive = self.get_clipping_threshold(), self._adaptive
        charge = self._gate.charge(self._plan.purpose)
        self._record("release", charge.attempt)
        self._latest = norms, clip
        # Replacing a batch takes one clipped vector away and adds another.
        clips = 2 if self._config.acknowledge_aggregate_clipping else 1
        if adaptive:
            joined = adaptive.joined(total, centred)
            noised = charge.release(joined, clips * adaptive.bound, self._random)
            noised, self._adaptive = adaptive.split(noised, self._divisor)
        else:
            noised = charge.release(total, clips * clip, self._random)
        params = params.astype(np.result_type(params, np.float32), copy=False)
        gradient = np.divide(noised.total, self._divisor, out=noised.total)
        gradient = gradient.astype(params.dtype, copy=False).reshape(params.shape)
        return np.asarray(self.base_optimizer.step(params, gradient), params.dtype)

    def _record(self, kind: Literal["release", "refusal"], step: int) -> None:
        charged = self._plan.noise_multiplier, self._plan.sampling_rate
        self._audit_trail.append(PrivacyEvent(kind, step, *charged, self.get_clipping_threshold()))


def _real(name: str, values: ArrayLike) -> FloatArray:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must be an array of real numbers, not of {array.dtype}")
    return array


def _flat(name: str, values: ArrayLike, params: FloatArray) -> FloatArray:
    array = _real(name, values)
    if array.shape != params.shape:
        raise ValueError(f"{name} must have the params' shape {params.shape}, not {array.shape}")
    return array.ravel()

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
from hushfed.dp.optimizer.plain import Floats, Optimizer
from hushfed.dp.optimizer.statements import (
    AccountingSegment,
    ClippingStats,
    PrivacyBudget,
    PrivacyEvent,
    PrivacyValidation,
)
from hushfed.dp.release import composed

_PRESUMMED_SLACK = 1 + 1e-4


class DifferentiallyPrivateOptimizer:
    """Hands `base_optimizer` only noised gradients, each charged before it exists.

    The guarantee is for adding or removing one example, with batches from `poisson_batches`.
    A step past the budget raises `PrivacyBudgetExhausted`. A `ValueError` about a step's input
    charges nothing and may tell of the data, so it is for the data's holder only.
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
        self._trail: list[PrivacyEvent] = []
        self._latest: tuple[Floats, float] = np.empty(0), self.get_clipping_threshold()
        self._lock = threading.Lock()

    def dp_step_per_example(self, params: ArrayLike, per_example_gradients: ArrayLike) -> Floats:
        """The next parameters, from one gradient for each example along the first axis."""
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
    ) -> Floats:
        """The same, from `batch_size` gradients that you clipped to `get_clipping_threshold()`.

        Adaptive clipping needs `unclipped_count`: how many were within the threshold already.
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

    def dp_step(self, params: ArrayLike, gradients: ArrayLike) -> Floats:
        """The next parameters, from a whole batch's gradient. It protects batches, not examples."""
        with self._step(aggregate=True):
            current = _real("params", params)
            return self._clip_and_release(current, _flat("gradients", gradients, current)[None])

    @property
    def config(self) -> DifferentialPrivacyConfig:
        """The settings in force, with the calibrated `noise_multiplier` if it was left out."""
        return self._config

    def get_clipping_threshold(self) -> float:
        """The clip of the next step."""
        return self._adaptive.clip if self._adaptive else float(self._config.l2_norm_clip)

    def get_clipping_stats(self) -> ClippingStats:
        """Exact, and so outside the guarantee. A presummed step has no norms to show."""
        norms, clip = self._latest
        return ClippingStats(tuple(norms.tolist()), clip)

    def consumed_epsilon(self) -> float:
        return self._gate.spent_epsilon()

    def has_privacy_budget(self) -> bool:
        """Whether one more step fits."""
        return self._steps_remaining > 0

    def get_privacy_budget(self) -> PrivacyBudget:
        spent, config = self.consumed_epsilon(), self._config
        steps = self._steps_taken, self._steps_remaining
        return PrivacyBudget(spent, config.target_epsilon - spent, config.target_delta, *steps)

    def accounting_segments(self) -> tuple[AccountingSegment, ...]:
        runs = itertools.groupby(entry.release for entry in self._ledger.entries())
        return tuple(
            AccountingSegment(release.noise_multiplier, release.sampling_rate, len(list(run)))
            for release, run in runs
        )

    def get_audit_trail(self) -> tuple[PrivacyEvent, ...]:
        return tuple(self._trail)

    def validate_privacy(self) -> PrivacyValidation:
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
        """Admits one step at a time, so that its clip cannot move before its noise is drawn."""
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

    def _clip_and_release(self, params: Floats, rows: Floats) -> Floats:
        clip = self.get_clipping_threshold()
        total, norms = clipped_sum(rows, clip)
        centred = int(np.count_nonzero(norms <= clip)) - len(norms) / 2
        return self._release(params, total, centred, norms)

    def _release(self, params: Floats, total: Floats, centred: float, norms: Floats) -> Floats:
        clip, adaptive = self.get_clipping_threshold(), self._adaptive
        charge = self._gate.charge(self._plan.purpose)
        self._record("release", charge.attempt)
        self._latest = norms, clip
        # Replacing a batch takes one clipped vector away and adds another.
        reach = 2 if self._config.acknowledge_aggregate_clipping else 1
        if adaptive:
            joined = adaptive.joined(total, centred)
            noised = charge.release(joined, reach * adaptive.bound, self._random)
            noised, self._adaptive = adaptive.split(noised, self._divisor)
        else:
            noised = charge.release(total, reach * clip, self._random)
        params = params.astype(np.result_type(params, np.float32), copy=False)
        gradient = np.divide(noised.total, self._divisor, out=noised.total)
        gradient = gradient.astype(params.dtype, copy=False).reshape(params.shape)
        return np.asarray(self.base_optimizer.step(params, gradient), params.dtype)

    def _record(self, kind: Literal["release", "refusal"], step: int) -> None:
        charged = self._plan.noise_multiplier, self._plan.sampling_rate
        self._trail.append(PrivacyEvent(kind, step, *charged, self.get_clipping_threshold()))


def _real(name: str, values: ArrayLike) -> Floats:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must be an array of real numbers, not of {array.dtype}")
    return array


def _flat(name: str, values: ArrayLike, params: Floats) -> Floats:
    array = _real(name, values)
    if array.shape != params.shape:
        raise ValueError(f"{name} must have the params' shape {params.shape}, not {array.shape}")
    return array.ravel()

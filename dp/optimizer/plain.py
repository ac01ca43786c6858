"""Optimizers with no privacy of their own. Given only noised gradients, they cost none."""

import math
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]


class Optimizer(Protocol):
    """What `DifferentiallyPrivateOptimizer` needs from the optimizer that it wraps."""

    def step(self, params: FloatArray, gradient: FloatArray) -> FloatArray:
        """The next parameters, as a new array."""
        ...


@dataclass
class SGD:
    """Gradient descent with heavy-ball momentum. By itself it gives no privacy.

    Attributes:
        learning_rate: The step size, above 0.
        momentum: The share of the last velocity that is kept, at least 0 and below 1.
        state: The velocity, once a step with momentum has been taken.

    Raises:
        ValueError: If `learning_rate` or `momentum` is out of range.

    Example:
        >>> SGD(0.5).step(np.array([1.0, 2.0]), np.array([2.0, 0.0])).tolist()
        [0.0, 2.0]
    """

    learning_rate: float
    momentum: float = 0.0
    state: dict[str, FloatArray] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        _check(self.learning_rate, momentum=self.momentum)

    def step(self, params: FloatArray, gradient: FloatArray) -> FloatArray:
        """Take one step against the gradient, and update `state`.

        Args:
            params: The current parameters, which are not changed.
            gradient: The loss's gradient, of the same shape.

        Returns:
            The next parameters. Float32 and float64 keep their type.
        """
        if self.momentum:
            gradient = self.momentum * self.state.get("velocity", 0.0) + gradient
            self.state["velocity"] = gradient
        return _subtract(params, self.learning_rate * gradient)


@dataclass
class Adam:
    """The Adam optimizer (Kingma and Ba, ICLR 2015, Algorithm 1). By itself it gives no privacy.

    Attributes:
        learning_rate: The step size, above 0.
        beta1: The decay of the gradient's running mean, at least 0 and below 1.
        beta2: The decay of its square's running mean, in the same range.
        stabilizer: Added to the divisor to keep it from 0, so above 0. The paper calls it ε.
        state: The two running means and the number of steps, once a step has been taken.

    Raises:
        ValueError: If `learning_rate`, `beta1`, `beta2` or `stabilizer` is out of range.
    """

    learning_rate: float
    beta1: float = 0.9
    beta2: float = 0.999
    stabilizer: float = 1e-8
    state: dict[str, FloatArray] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        _check(self.learning_rate, beta1=self.beta1, beta2=self.beta2)
        _check_positive("stabilizer", self.stabilizer)

    def step(self, params: FloatArray, gradient: FloatArray) -> FloatArray:
        """Take one step against the gradient, and update `state`.

        Args:
            params: The current parameters, which are not changed.
            gradient: The loss's gradient, of the same shape.

        Returns:
            The next parameters. Float32 and float64 keep their type.
        """
        steps = float(self.state.get("steps", 0.0)) + 1
        mean = self.beta1 * self.state.get("mean", 0.0) + (1 - self.beta1) * gradient
        square = self.beta2 * self.state.get("square", 0.0) + (1 - self.beta2) * gradient**2
        self.state.update(steps=np.array(steps), mean=mean, square=square)
        scale = np.sqrt(square / (1 - self.beta2**steps)) + self.stabilizer
        return _subtract(params, self.learning_rate / (1 - self.beta1**steps) * mean / scale)


def _subtract(params: FloatArray, step: FloatArray) -> FloatArray:
    return np.asarray(params - step, dtype=np.result_type(np.asarray(params), np.float32))


def _check_positive(name: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")


def _check(learning_rate: float, **decays: float) -> None:
    _check_positive("learning_rate", learning_rate)
    for name, decay in decays.items():
        if not 0 <= decay < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, not {decay}")

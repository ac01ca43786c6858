"""The built-in models, in NumPy: linear, or a perceptron with tanh hidden layers."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import expit

from hushfed.dp.mechanisms.clipping import clip_factors, squared_norms
from hushfed.task.errors import InputError
from hushfed.task.model import Array, Vector
from hushfed.task.models.losses import logistic_gradient, softmax_gradient, squared_error_gradient

# Adding and taking away this rounds to multiples of about 2^-40, so that no product is subnormal.
# Some processors take a hundred times as long over those, which would show that a row has them.
_FLUSH = 2.0**-16
CHUNK_VALUES = 2**22  # of all layers' outputs for the rows that are computed at once
_LOGIT_REACH = 60  # e^-60 is not subnormal in float32

Tidy = Callable[[Array], Array]


def _unchanged(values: Array) -> Array:
    return values


def _flushed(values: Array) -> Array:
    if _is_sparse(values):  # the additive model's weights on its cells, which are rounded already
        return values
    flushed: Array = values + _FLUSH
    flushed -= _FLUSH
    return flushed


def rows_at_once(values_per_row: int) -> int:
    """A gradient keeps every layer's values until the end, so count them all."""
    return max(2, CHUNK_VALUES // max(values_per_row, 256))


class Network:
    """A `Model` for regression (`classes` is None) or for class indices 0 to `classes` − 1.

    The parameters are each layer's (inputs + 1, outputs) matrix in turn, row by row, with the
    bias as its last row. With `by_worst_label`, a record is scaled as if it had its least likely
    class. Its weight then does not depend on its outcome, so probabilities stay rates.
    A record adds zero if its class is unknown, or its squared norm is not finite in `dtype`.
    Inputs may be a SciPy CSR array.
    """

    def __init__(
        self,
        features: int,
        classes: int | None,
        hidden: Sequence[int] = (),
        *,
        by_worst_label: bool = False,
        dtype: DTypeLike = np.float64,
        seed: int = 0,
    ) -> None:
        self.features = features
        self.classes = classes
        self.hidden = tuple(hidden)
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.seed = seed
        if features < 0:
            raise InputError(f"features must not be negative, not {features}")
        if any(width < 1 for width in self.hidden):
            raise InputError(f"every hidden layer needs at least one unit, not {list(hidden)}")
        if self.dtype not in (np.float32, np.float64):
            raise InputError(f"dtype must be float32 or float64, not {self.dtype}")

        if classes is None:
            outputs, self._loss_gradient = 1, squared_error_gradient
        elif classes == 2:
            outputs, self._loss_gradient = 1, logistic_gradient
        elif classes > 2:
            outputs, self._loss_gradient = classes, softmax_gradient
        else:
            raise InputError(f"a model needs at least two classes, not {classes}")
        self._by_worst_label = by_worst_label and classes is not None

        self._spans: list[tuple[slice, tuple[int, int]]] = []
        self.size = 0
        for fan_in, fan_out in pairwise((features, *self.hidden, outputs)):
            start, self.size = self.size, self.size + (fan_in + 1) * fan_out
            self._spans.append((slice(start, self.size), (fan_in + 1, fan_out)))
        # A layer's squared norm takes two sums of squares, a product and two more additions.
        self._terms = sum(sum(shape) + 3 for _, shape in self._spans)
        self._one = np.ones((), self.dtype)

    def initial_parameters(self) -> Vector:
        """Zeros if linear; otherwise seeded uniform weights (Glorot and Bengio 2010, eq. 16)."""
        parameters = np.zeros(self.size, self.dtype)
        if self.hidden:
            generator = np.random.default_rng(self.seed)
            for layer in self._layers(parameters):
                weights = layer[:-1]
                reach = np.sqrt(6 / sum(weights.shape))
                weights[:] = generator.uniform(-reach, reach, weights.shape)
        return parameters

    @np.errstate(all="ignore")
    def predict(self, parameters: Vector, inputs: Array) -> Array:
        """Raw scores, as `Model.predict` describes."""
        return self._forward(self._layers(parameters), inputs)[1]

    def clipped_sum(self, parameters: Vector, inputs: Array, targets: Array, clip: float) -> Vector:
        """The sum of clipped gradients, as `Model.clipped_sum` describes."""
        return self._sum_and_factors(parameters, inputs, targets, clip)[0]

    def clipped_sum_and_count(
        self, parameters: Vector, inputs: Array, targets: Array, clip: float
    ) -> tuple[Vector, int]:
        total, factors = self._sum_and_factors(parameters, inputs, targets, clip)
        return total, int(np.count_nonzero(factors == 1))

    def rescaled(self, parameters: Vector, levels: Array, slope: float) -> Vector:
        """The parameters whose scores are `levels` plus `slope` times these parameters' scores."""
        parameters = np.array(parameters, self.dtype)
        last = self._layers(parameters)[-1]
        last *= slope
        last[-1] += levels
        return parameters

    def batch_rows(self, inputs: Array, targets: Array) -> int:
        """As `BatchModel` describes."""
        return rows_at_once(max(self.features, sum(self.hidden) + (self.classes or 1)))

    def batch_sum(
        self, parameters: Vector, inputs: Array, targets: Array, clip: float, present: Array
    ) -> tuple[Vector, int]:
        total, factors = self._sum_and_factors(parameters, inputs, targets, clip, present)
        return total, int(np.count_nonzero(factors == 1))

    @np.errstate(all="ignore")
    def batch_predict(self, parameters: Vector, inputs: Array) -> Array:
        return self._forward(self._layers(parameters, _flushed), inputs, _flushed)[1]

    @np.errstate(all="ignore")
    def _sum_and_factors(
        self,
        parameters: Vector,
        inputs: Array,
        targets: Array,
        clip: float,
        present: Array | None = None,
    ) -> tuple[Vector, Vector]:
        """`present` is given for a fixed batch."""
        tidy = _unchanged if present is None else _flushed
        layers = self._layers(parameters, tidy)
        activations, scores = self._forward(layers, inputs, tidy)
        if present is not None and self.classes:
            base = scores.max(axis=1, keepdims=True) if self.classes > 2 else 0
            scores = np.clip(scores - base, -_LOGIT_REACH, _LOGIT_REACH)
        gradient = tidy(self._score_gradient(scores, targets))
        gradients, squares = self._backward(layers, activations, gradient, tidy)
        if (
            self._by_worst_label and self.classes == 2
        ):  # the other label's is a multiple of this one
            worst = np.square(expit(np.abs(scores[:, 0]))) / squared_norms(gradient)
            squares = np.maximum(squares, squares * worst)
        elif self._by_worst_label:
            unlikely = tidy(softmax_gradient(scores, scores.argmin(axis=1)))
            squares = np.maximum(squares, self._backward(layers, activations, unlikely, tidy)[1])

        factors = clip_factors(squares, clip, terms=self._terms)
        if present is not None:  # no row is taken out, so that the work stays the same
            factors = (factors * present).astype(np.float64)
            used, zero = factors[:, None] > 0, np.float64(0)
            activations = [np.where(used, activation, zero) for activation in activations]
            gradients = [np.where(used, gradient, zero) for gradient in gradients]
        elif np.count_nonzero(factors) < len(factors):
            kept = factors > 0
            factors = factors[kept]
            activations = [activation[kept] for activation in activations]
            gradients = [gradient[kept] for gradient in gradients]

        total = np.empty(self.size, factors.dtype)
        for depth, (span, shape) in enumerate(self._spans):
            layer, gradient = total[span].reshape(shape), gradients[depth]
            factors.dot(gradient, layer[-1])
            gradient *= factors[:, None]
            layer[:-1] = activations[depth].T.dot(gradient)
        return total, factors

    def _backward(
        self, layers: list[Array], activations: list[Array], gradient: Array, tidy: Tidy
    ) -> tuple[list[Array], Vector]:
        """The gradient at each layer's output, and each record's squared gradient norm."""
        gradients, squares = [gradient], self._squares(activations[-1], gradient)
        for depth in range(len(layers) - 1, 0, -1):
            slope = np.square(activations[depth])
            gradient = gradient.dot(layers[depth][:-1].T)
            gradient *= np.subtract(self._one, slope, out=slope)
            gradients.insert(0, gradient := tidy(gradient))
            squares += self._squares(activations[depth - 1], gradient)
        return gradients, squares

    def _squares(self, activation: Array, gradient: Array) -> Vector:
        """Each record's squared gradient norm in one layer.

        That gradient is the outer product of (input, 1) and the gradient at the layer's output,
        so its norm is the product of theirs (Goodfellow 2015, arXiv:1510.01799).
        """
        if _is_sparse(activation):
            own = (activation * activation).sum(axis=1)
        else:
            own = np.vecdot(activation, activation)
        squares: Vector = (own + self._one) * squared_norms(gradient)
        return squares

    def _layers(self, parameters: Vector, tidy: Tidy = _unchanged) -> list[Array]:
        """Each layer's matrix: a view, if the parameters have this network's dtype."""
        flat = tidy(np.asarray(parameters, self.dtype))
        if flat.shape != (self.size,):
            raise InputError(f"parameters must have shape ({self.size},), not {flat.shape}")
        return [flat[span].reshape(shape) for span, shape in self._spans]

    def _forward(
        self, layers: list[Array], inputs: Array, tidy: Tidy = _unchanged
    ) -> tuple[list[Array], Array]:
        """Each layer's input, and the scores."""
        values = (inputs if _is_sparse(inputs) else np.asarray(inputs)).astype(
            self.dtype, copy=False
        )
        if values.shape[1:] != (self.features,):
            raise InputError(f"inputs must be a matrix with {self.features} columns")
        activations: list[Array] = []
        for layer in layers:
            activations.append(tidy(np.tanh(values, out=values) if activations else values))
            values = activations[-1].dot(layer[:-1])
            values += layer[-1].squeeze()  # A lone bias adds sooner without its axis.
        return activations, values

    def _score_gradient(self, scores: Array, targets: Array) -> Array:
        """The gradient of each record's loss with respect to its scores."""
        targets = np.asarray(targets)
        if targets.shape != (len(scores),):
            raise InputError("targets must be a vector with one value for each row of inputs")
        return self._loss_gradient(scores, targets)


def _is_sparse(inputs: object) -> bool:
    """Without importing `scipy.sparse`, which most runs never need."""
    return hasattr(inputs, "tocsr")

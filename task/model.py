"""What Hushfed needs from a model."""

from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.floating]
Floats: TypeAlias = NDArray[np.float64]
Array: TypeAlias = NDArray[Any]


@runtime_checkable
class Model(Protocol):
    """What Hushfed needs from a model: three methods over one flat vector of parameters.

    Any object with these methods will do, without inheriting. No method may change its arguments.
    """

    def initial_parameters(self) -> Vector:
        """The parameters that training starts from.

        Returns:
            A flat vector of floats, which must not depend on any record.
        """

    def clipped_sum(self, parameters: Vector, inputs: Array, targets: Array, clip: float) -> Vector:
        """Sum the records' gradients, each first scaled to an L2 norm of at most `clip`.

        The privacy guarantee rests on this method. A record's share must depend on no other
        record, and no record's content may cause an exception or a warning.

        Args:
            parameters: The flat vector at which to take the gradients.
            inputs: The records' inputs, along the first axis. There may be none.
            targets: The records' targets, in the same order.
            clip: The largest L2 norm that one record's share may have.

        Returns:
            A vector of the shape of `parameters`. A record whose gradient is not finite adds
            zero, and an empty batch gives zeros.
        """

    def predict(self, parameters: Vector, inputs: Array) -> Array:
        """Score each record. No record's content may cause an exception.

        Args:
            parameters: The flat vector to predict with.
            inputs: The records' inputs, along the first axis.

        Returns:
            Raw scores. For more than two classes, logits of shape (n, classes). Otherwise (n,) or
            (n, 1): the logit of class 1, or the value in a regression.
        """


@runtime_checkable
class CountingModel(Protocol):
    """An optional shortcut for adaptive clipping, which otherwise asks record by record."""

    def clipped_sum_and_count(
        self, parameters: Vector, inputs: Array, targets: Array, clip: float
    ) -> tuple[Vector, int]:
        """Compute `Model.clipped_sum`, and count the records that needed no clipping.

        Args:
            parameters, inputs, targets, clip: As in `Model.clipped_sum`.

        Returns:
            The sum and the count.
        """


@runtime_checkable
class BatchModel(Protocol):
    """A model that can compute a batch of a fixed shape, for a coordinator that is not trusted.

    Such a site gives any other model one record at a time. In a batch, a row's result may depend on
    its own content and place, and on nothing else; and the work may not depend on any content. A
    method that fails raises for the whole batch.
    """

    def batch_rows(self, inputs: Array, targets: Array) -> int:
        """The most rows for a batch of these shapes and types; 1 if a record could make it fail."""

    def batch_sum(
        self, parameters: Vector, inputs: Array, targets: Array, clip: float, present: Array
    ) -> tuple[Vector, int]:
        """`clipped_sum_and_count` over the rows that are `present`, added up in float64."""

    def batch_predict(self, parameters: Vector, inputs: Array) -> Array:
        """`predict`, for the whole batch at once."""

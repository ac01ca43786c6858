"""Made-up inputs and targets, to try a model on without reading any record."""

import numpy as np

from hushfed.task.data.inputs import joined, separate
from hushfed.task.model import Array


def made_up(like: Array, records: int) -> Array:
    """Values in [0, 1], which most models and losses take. Reads only the shape and dtype."""
    random = np.random.default_rng(0)

    def values(like: Array) -> Array:
        drawn = random.random((records, *like.shape[1:]))
        return (drawn if like.dtype.kind == "f" else drawn.round()).astype(like.dtype)

    parts = {name: values(part) for name, part in separate(like).items()}
    for part in parts.values():
        if part.dtype.kind != "f":  # it may be a mask or a length, and a model may divide by it
            flat = part.reshape(records, -1)
            flat[:, -1], flat[:, 0] = 0, 1
    return joined(parts) if parts else values(like)

"""The additive model in `model.safetensors`. docs/method.md describes the layout."""

import numpy as np

from hushfed.task.encoding.encoder import Encoding
from hushfed.task.errors import InputError
from hushfed.task.jobs.result import Arrays
from hushfed.task.model import Vector
from hushfed.task.models.lookup_tables import split_tables, table_shapes

FORMAT = 1
_LARGEST = 1e30  # far above any trained value, and low enough that no square overflows


def stored_arrays(encoding: Encoding, parameters: Vector, scores: int) -> Arrays:
    tables, intercept = split_tables(encoding, parameters, scores)
    terms = {f"term.{n}": table for n, table in enumerate(tables)}
    return {"format": np.array([FORMAT], np.int64), "intercept": intercept} | terms


def check_format(arrays: Arrays) -> None:
    """Call it before reading the encoding, which a later format may have changed too."""
    given = arrays.get("format")
    if given is None or given.dtype != np.int64 or given.shape != (1,) or given[0] < 1:
        raise ValueError("it does not say which format its additive model has")
    if given[0] > FORMAT:
        raise InputError(f"the additive model has format {given[0]}; upgrade Hushfed to read it")


def stored_parameters(encoding: Encoding, arrays: Arrays, scores: int) -> Vector:
    """The flat vector, or a `ValueError` unless the arrays are just those of this encoding."""
    if any(n >= len(encoding.axes) for term in encoding.terms for n in term):
        raise ValueError("its encoding lacks an axis that a term names")
    shapes = {f"term.{n}": (*shape, scores) for n, shape in enumerate(table_shapes(encoding))}
    shapes["intercept"] = (scores,)
    if extra := sorted(arrays.keys() - {"format", *shapes}):
        raise ValueError(f"its model has no {extra[0]!r:.60}")
    for name, shape in shapes.items():
        if name not in arrays or arrays[name].shape != shape or arrays[name].dtype != np.float64:
            raise ValueError(f"it needs {name} as float64 of shape {shape}")
    parameters = np.concatenate([arrays[name].ravel() for name in shapes])
    if not (np.abs(parameters) <= _LARGEST).all():
        raise ValueError("its tables hold values that are out of range")
    return parameters

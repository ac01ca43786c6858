"""The additive model's flat vector as a table for each term, and those tables centred.

Nothing here calls BLAS, whose roundings vary: `verify` makes these figures again on any machine.
"""

import math

import numpy as np

from hushfed.task.encoding.axes import Axis
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.model import Floats, Vector


def table_shapes(encoding: Encoding) -> list[tuple[int, ...]]:
    return [tuple(len(encoding.axes[n].shares) for n in term) for term in encoding.terms]


def split_tables(
    encoding: Encoding, parameters: Vector, scores: int
) -> tuple[list[Floats], Floats]:
    """Copies of each term's table, with the scores on its last axis, and of the intercept."""
    shapes = table_shapes(encoding)
    cells = np.array(parameters, np.float64).reshape(-1, scores)
    *parts, intercept = np.split(cells, np.cumsum([math.prod(shape) for shape in shapes]))
    tables = [part.reshape(*shape, scores) for part, shape in zip(parts, shapes, strict=True)]
    return tables, intercept[0]


def centred_tables(
    encoding: Encoding, parameters: Vector, scores: int, shares: list[Floats]
) -> tuple[list[Floats], Floats]:
    """`split_tables`, rearranged so that each effect has one meaning. No prediction changes.

    Over each axis's `shares`, every row and column of a pair then has a mean of zero, and so has
    every curve: what they had goes to the curves and to the intercept.
    """
    tables, intercept = split_tables(encoding, parameters, scores)
    axes, terms = encoding.axes, list(zip(encoding.terms, tables, strict=True))
    curves = {axes[term[0]].column: (term[0], table) for term, table in terms if len(term) == 1}
    for term, table in terms:
        if len(term) == 1:
            continue
        for (own, other), rows in ((term, table), (term[::-1], table.swapaxes(0, 1))):
            if axes[own].column not in curves:
                raise ValueError("a pair's column has no curve")
            means = (rows * shares[other][:, None]).sum(axis=1)
            rows -= means[:, None]
            fine, curve = curves[axes[own].column]
            curve += _refined(means, axes[own], axes[fine])
    for axis, curve in curves.values():
        mean = (curve * shares[axis][:, None]).sum(axis=0)
        curve -= mean
        intercept += mean
    if scores > 1:  # adding the same to every class's score changes no probability
        for table in (*tables, intercept):
            table -= table.mean(axis=-1, keepdims=True)
    return tables, intercept


def _refined(values: Floats, coarse: Axis, fine: Axis) -> Floats:
    """The same function on a curve's axis, which has all the knots or codes of a pair's."""
    if coarse.knots and fine.knots:
        lines = [np.interp(fine.knots, coarse.knots, score) for score in values[:-2].T]
        return np.vstack([np.column_stack(lines), values[-2:]])
    cell = {code: n for n, code in enumerate(coarse.codes)}
    return values[[*(cell.get(code, -1) for code in fine.codes), -1]]

"""A round of the additive model at a site: the sum of clipped gradients, in a weighted basis."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.mechanisms.adaptive import AdaptiveClip
from hushfed.dp.mechanisms.clipping import clip_factors, squared_norms
from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.jobs.train.additive.basis import Basis, basis_for
from hushfed.task.jobs.train.gradients import TrainingQuery
from hushfed.task.model import Floats, Vector
from hushfed.task.models.losses import residuals_and_worst
from hushfed.task.models.predictor import Predictor

LARGEST = 1e6  # for a coefficient or a weight
_SMALLEST = 1e-30  # less counts as zero, so that no square or product is subnormal
# Far more than the roundings on the way from a record to the sum, for any size that is allowed.
_ROUNDINGS = 2**36

Places = NDArray[np.intp]  # in the basis


def round_parameters(coefficients: Floats, weights: Floats, used: Places | None) -> Vector:
    """As `WeightedGradients` takes them. The functions that are not `used` count as zero."""
    rows = np.vstack([coefficients, weights]).clip(-LARGEST, LARGEST)
    if used is not None:  # float32 is exact for any place, as a basis has at most 2^24 functions
        rows = np.vstack([rows[:, used], used])
    return rows.astype(np.float32).ravel()


@lru_cache(maxsize=1)
def _tables(basis: Basis, parameters: bytes, used: int | None) -> tuple[Floats, Floats, Places]:
    """Each cell's scores and squared length; and the weights and places of the functions in use.

    Simulated sites share them.
    """
    rows, places = np.frombuffer(parameters).reshape(-1, used or basis.size), np.arange(basis.size)
    if used:
        rows, named = rows[:-1], rows[-1]
        # A function that was named twice would be sent twice, and counted once in a row's length.
        with np.errstate(invalid="ignore"):
            places = named.clip(-1, basis.size).astype(np.intp)
        if not (np.diff(np.r_[-1, places, basis.size]) > 0).all() or (places != named).any():
            raise ValueError("the functions' places must rise, and be within the basis")
    if not (np.abs(rows) <= LARGEST).all():
        raise ValueError("the parameters are out of range")
    given = np.zeros((len(rows), basis.size))
    given[:, places] = np.where(np.abs(rows) < _SMALLEST, 0, rows)
    tables = np.vstack([basis.tables(given[:-1]), basis.squared_lengths(given[-1])])
    return np.ascontiguousarray(tables.T), given[-1, places], places


class WeightedGradients(Statistic):
    """A unit adds its residuals times each function's weighted value, shortened to the clip.

    A row is shortened as if it had its least likely class, so that probabilities stay rates.
    `parameters` has a row of coefficients for each score, and then a row of weights. If the query
    says how many functions are `used`, the rows and the sum have only those, and a last row has
    their places. With a `count_share`, one more value tells how many units needed no shortening.
    """

    def __init__(
        self, predictor: Predictor, parameters: Vector | None, query: TrainingQuery
    ) -> None:
        self._encoder, self._basis = predictor.encoder, basis_for(predictor.encoder.encoding)
        self._predictor = predictor
        self._classes, scores = len(predictor.study.classes or ()), predictor.study.scores
        used = query.used or self._basis.size
        if parameters is None or len(parameters) != (scores + 1 + bool(query.used)) * used:
            raise ValueError("the parameters do not fit the model")
        given = parameters.astype(np.float64).tobytes()
        self._tables, self._weights, self._places = _tables(self._basis, given, query.used)
        self._clip = query.clip
        self._adaptive = AdaptiveClip(query.clip, query.count_share) if query.count_share else None
        self.size = scores * used + bool(self._adaptive)
        self.bound = self._adaptive.bound if self._adaptive else query.clip

    def batch_rows(self, like: Records) -> int:
        return self._predictor.chunk_rows

    def prepared(self, records: Records) -> Records:
        return self._predictor.with_inputs(records)

    def total(self, sample: Records) -> Floats:
        by_cell, within = np.zeros((len(self._tables), self._tables.shape[1] - 1)), 0.0
        for part in self._predictor.chunks(sample):
            lookups = self._encoder.inputs(part)
            found = self._looked_up(lookups) + self._tables[-1]
            residuals, worst = residuals_and_worst(
                found[:, :-1], self._encoder.targets(part), self._classes
            )
            # A row's functions are means of its cells' functions, so by Jensen's inequality the
            # same mean of the cells' squared lengths is no less than its own.
            squares = np.maximum(squared_norms(residuals), worst) * found[:, -1]
            factors = clip_factors(squares, self._clip, terms=_ROUNDINGS) * part.weights
            residuals *= factors[:, None]
            by_cell[:-1] += lookups.T @ residuals
            by_cell[-1] += residuals.sum(axis=0)
            within += np.count_nonzero(factors == 1) - part.weights.sum() / 2
        total = (self._basis.sums(by_cell.T)[:, self._places] * self._weights).ravel()
        return np.asarray(self._adaptive.joined(total, within) if self._adaptive else total)

    def _looked_up(self, lookups: Any) -> Floats:
        cells = self._tables[:-1]
        if cells.shape[1] == 2:  # SciPy is three times as fast on one column at a time
            return np.column_stack([lookups @ column for column in cells.T])
        return np.asarray(lookups @ cells)

"""A round at a site: a regression's gradient and curvature. The guarantee rests on their bounds.

Clipping a gradient biases the coefficients, as it depends on the outcome. So each row first gets a
weight that depends only on its columns, under which no outcome needs clipping (Mallows, 1975).
"""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.data.records import Records
from hushfed.task.data.steady import edges_below
from hushfed.task.data.sums import Statistic
from hushfed.task.jobs.estimate.design import FURTHEST, MAX_TERMS, Design, tame
from hushfed.task.jobs.estimate.families import PIECES, Baseline, Family, Pieces, risk_of
from hushfed.task.jobs.job import Query
from hushfed.task.model import Floats, Vector
from hushfed.task.study import Study

FITTING = "fitting"
MAX_DEGREE = 6  # of a baseline hazard
LENGTH_EDGES: Floats = np.exp2(np.arange(-6, 3))  # of the gradients' lengths, over the clip
_LARGEST = 1e6
_LENGTH = Field(max_length=MAX_TERMS + 1)

Size = Annotated[float, Field(ge=1e-12, le=1e15)]
Centre = Annotated[float, Field(ge=-1e30, le=1e30)]
Spread = Annotated[float, Field(ge=1e-30, le=1e30)]
Share = Annotated[float, Field(ge=1e-6, le=1)]


class Scaling(Query):
    """Each term's centre and spread, and then the label's; and the unit of any follow-up.

    A term further than its limit, in spreads, leaves its row out of a fit, and predicts as at the
    limit.
    """

    centres: Annotated[tuple[Centre, ...], _LENGTH]
    spreads: Annotated[tuple[Spread, ...], _LENGTH]
    limits: Annotated[tuple[Size, ...], _LENGTH] = ()
    follow_up: Spread = 1

    def term_limits(self) -> Floats:
        """The limits, with the intercept's first. Raises if there are some, but not one a term."""
        if len(self.limits) not in (0, len(self.centres) - 1):
            raise ValueError("the limits do not fit the terms")
        return np.array([FURTHEST, *(self.limits or [FURTHEST] * (len(self.centres) - 1))])


class FittingQuery(Scaling):
    """Its parameters are the coefficients, a baseline's shape, and the matrix that turns the terms.

    Attributes:
        reach: Weights keep a row's worst gradient within it.
        clip, curvature: The bounds on one row's gradient and curvature.
        shares: Of the round's budget, for each part of `Sums` in turn.
        pieces, degree, longest: Of a `Baseline`, in units of `follow_up`.
    """

    VARYING: ClassVar[set[str]] = {"reach", "clip", "curvature", "shares", "longest"}

    reach: Size
    clip: Size
    curvature: Size
    shares: tuple[Share, Share, Share, Share, Share]
    pieces: Pieces | None = None
    degree: Annotated[int, Field(ge=0, le=MAX_DEGREE)] = 0
    longest: Annotated[float, Field(ge=0.1, le=100)] = 1


@dataclass(frozen=True)
class Sums:
    """A round's release. A matrix's `deviation` is its diagonal's, and √2 times the rest's.

    `spread` is the gradient's variance from sampling, and `lengths` is a histogram of the rows'.
    """

    count: Noised
    gradient: Noised
    curvature: Noised
    spread: Noised
    lengths: Noised


class NewtonSums(Statistic):
    """Each part of a row's vector is within its share, and the shares' squares add up to 1."""

    bound = 1.0

    def __init__(
        self, study: Study, family: Family, query: FittingQuery, parameters: Vector | None
    ) -> None:
        self._design, self._family, self._query = Design(study), family, query
        terms, self._label_range = 1 + len(self._design.terms), study.label_range
        self._width = width = terms + query.degree
        fits = parameters is not None and len(parameters) == width + terms**2
        if not (fits and len(query.centres) == len(query.spreads) == terms):
            raise ValueError("the query does not fit the study's terms")
        if bool(query.pieces) != bool(study.time) or (query.degree and not study.time):
            raise ValueError("a baseline is for a hazard, and a hazard needs one")
        self._limits = query.term_limits()
        given = tame(np.asarray(parameters, np.float64), _LARGEST)
        self._coefficients, self._turn = given[:terms], given[width:].reshape(terms, terms)
        self._baseline = query.pieces and Baseline(query.pieces, given[terms:width], query.longest)
        # With √2 off the diagonal, half of a symmetric matrix is as long as all of it.
        self._half = np.triu_indices(width)
        self._stretch = np.where(self._half[0] == self._half[1], 1, math.sqrt(2))
        sizes = [1, width, *[len(self._stretch)] * 2, len(LENGTH_EDGES) + 1]
        self.size, self._cuts = sum(sizes), np.cumsum(sizes[:-1])
        spread = query.curvature if family.bounded else query.clip**2
        bounds = np.array([1, query.clip, query.curvature, spread, 1])
        self._scales = np.sqrt(np.array(query.shares) / sum(query.shares)) / bounds

    def batch_rows(self, like: Records) -> int:
        return 2**18 // (self._width + PIECES * bool(self._baseline) + int(like.numbers.shape[1]))

    def total(self, sample: Records) -> Floats:
        step = self.batch_rows(sample)
        if sample.present is not None or len(sample) <= step:
            return self._total(sample)
        rows = np.arange(len(sample))
        parts = (self._total(sample.take(rows[n : n + step])) for n in rows[::step])
        return sum(parts, np.zeros(self.size))

    def _total(self, sample: Records) -> Floats:
        query, baseline, design = self._query, self._baseline, self._design
        terms, complete = design.standardised(sample, query.centres[:-1], query.spreads[:-1])
        turned = tame(terms @ self._turn)
        score, square = turned @ self._coefficients, np.square(turned).sum(axis=1)
        labels = sample.labels.clip(*self._label_range or (-np.inf, np.inf))
        outcome = tame((labels - query.centres[-1]) / query.spreads[-1], 1e12)
        follow_up = np.ones(len(sample))
        if design.follow_up is not None:
            follow_up = sample.numbers[:, design.follow_up] / query.follow_up
        # A baseline's shape has coefficients too. Other families have none of these columns.
        basis = baseline.basis if baseline else np.empty((0, 0))
        events = expected = pieces = np.empty((len(sample), 0))
        basis_square, of_shape = np.square(basis).sum(axis=1), np.zeros(1)
        if baseline:
            events, expected, most = baseline.follow(
                risk_of(score), outcome.clip(0, 1), tame(follow_up)
            )
            whole = most.sum(axis=1)
            outcome = baseline.summed(events.sum(axis=1), expected.sum(axis=1), whole)
            pieces = baseline.curving(events, expected, whole[:, None])
            of_shape = baseline.curving(basis_square.max(), most @ basis_square, whole)
        rows = self._family.rows(score, outcome, follow_up)

        within = (np.abs(terms) <= self._limits).all(axis=1)
        used = sample.weights * complete * rows.usable * within
        longest = rows.worst * np.sqrt(square + 2 * basis_square.sum() / max(len(basis), 1))
        # A row's curvature is no longer than its trace. The first of these is never the smaller.
        steepest = np.maximum(
            rows.steepest * square + of_shape, rows.curvature * square + pieces @ basis_square
        )
        weights = used / np.maximum(
            np.maximum(longest / query.reach, steepest / query.curvature), 1
        )

        slopes = weights * rows.residual
        lengths = np.abs(slopes) * np.sqrt(square) / query.clip
        own = turned * (slopes / np.maximum(lengths, 1))[:, None]
        shape = tame((events - expected) @ basis) * weights[:, None]
        room = query.clip * np.sqrt(1 - np.minimum(lengths, 1) ** 2)
        shape *= np.minimum(room / (np.linalg.norm(shape, axis=1) + 1e-60), 1)[:, None]
        gradients = tame(np.hstack([own, shape]) / query.clip) * query.clip

        along_shape = pieces @ basis

        def curvature(weights: Floats) -> Floats:
            weighted = turned.T * weights
            own, across = (weighted * rows.curvature) @ turned, weighted @ along_shape
            return np.block([[own, across], [across.T, (basis.T * (weights @ pieces)) @ basis]])

        # A yes or no has the variance that its mean implies. A count or a number may have any.
        spread = curvature(weights**2) if self._family.bounded else gradients.T @ gradients
        parts = (
            used.sum(keepdims=True),
            gradients.sum(axis=0),
            curvature(weights)[self._half] * self._stretch,
            spread[self._half] * self._stretch,
            np.bincount(edges_below(LENGTH_EDGES, lengths), used, len(LENGTH_EDGES) + 1),
        )
        return np.concatenate([p * scale for p, scale in zip(parts, self._scales, strict=True)])

    def split(self, release: Noised) -> Sums:
        """A release of this statistic, in the units of its parts."""
        parts = np.split(release.total, self._cuts)
        for n in (2, 3):
            matrix = np.zeros((self._width, self._width))
            matrix[self._half] = matrix.T[self._half] = parts[n] / self._stretch
            parts[n] = matrix
        scaled = zip(parts, self._scales, strict=True)
        return Sums(*(Noised(part / scale, release.deviation / scale) for part, scale in scaled))

"""The job `describe` at a site. **The guarantee rests on these bounds.**

A row's vector is made of blocks, each no longer than its weight, so the squared weights add up to
the squared bound. That holds for any edges: a poor choice only blurs the figures.
"""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from hushfed.task.data.records import Records
from hushfed.task.data.steady import edges_below
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.survey import LABEL, histogram_rows
from hushfed.task.jobs.describe.subjects import Subject, Subjects
from hushfed.task.jobs.job import Query
from hushfed.task.model import Floats

COUNTING, OUTLINE, DESCRIBING = "counting", "outline", "describing"
MAX_EDGES, LARGEST, TINY = 255, 1e30, 1e-100
UNIT_ROWS = -2  # stands for how many rows a row's unit has, among positions in `Records.numbers`
# For z in [-1, 1], (SLOPE z)² + (1 - BEND z²)² is convex in z², and 1 at both of its ends.
SLOPE, BEND = math.sqrt(0.75), 1.5
FRACTION_WEIGHT = 0.5
_MOMENTS_WEIGHT = 1.2
_SURVIVAL_WEIGHT = 2.5  # a curve adds up the noise of many cells
# With more groups than this, their total is so noisy that everyone gets a copy, at this weight.
_FEW_GROUPS, _EVERYONE_WEIGHT = 4, 0.6


def _rising(edges: tuple[float, ...]) -> tuple[float, ...]:
    if not (np.diff(edges) >= TINY).all() or any(0 < abs(edge) < TINY for edge in edges):
        raise ValueError("edges must rise, and not be too close to zero or to each other")
    return edges


Edges = Annotated[
    tuple[Annotated[float, Field(ge=-LARGEST, le=LARGEST)], ...],
    Field(max_length=MAX_EDGES),
    AfterValidator(_rising),
]


class CountQuery(Query):
    """The study settles all of it."""


class OutlineQuery(Query):
    """Each number's edges, by position."""

    edges: dict[int, Edges]


class TallyQuery(Query):
    """What to count in.

    Attributes:
        edges: Each number's, by position. A cell holds its upper edge, and not its lower.
        moments: The numbers whose moments are wanted, clipped to their first and last edges.
        times: The edges of follow-up, from zero.
        most_rows: A unit's one row stands for all its rows, up to this many.
    """

    edges: dict[int, Edges]
    moments: tuple[int, ...] = ()
    times: Edges = ()
    most_rows: Annotated[int, Field(ge=1, le=10**6)] = 1


class UnitCount(Statistic):
    """A unit adds 1."""

    size, bound, starts_with_count = 1, 1.0, True

    def batch_rows(self, like: Records) -> int:
        return histogram_rows(like)

    def total(self, sample: Records) -> Floats:
        return np.array([sample.weights.sum()])


class Outlines(UnitCount):
    """The count; then for each number its cells, the missing values, and those not whole."""

    def __init__(self, known: Collection[int], edges: Mapping[int, tuple[float, ...]]) -> None:
        if not set(edges) <= set(known):
            raise ValueError("the query names a number that the study does not have")
        self._edges = {position: np.array(own) for position, own in edges.items()}
        self.ends = np.cumsum([1, *(len(own) + 3 for own in edges.values())])
        self.size = int(self.ends[-1])
        self.bound = math.sqrt(1 + len(edges) * (1 + FRACTION_WEIGHT**2))

    def total(self, sample: Records) -> Floats:
        parts, weights = [super().total(sample)], sample.weights
        for position, edges in self._edges.items():
            values = _values(sample, position)
            parts.append(np.bincount(_cells(edges, values), weights, len(edges) + 2).astype(float))
            parts.append(
                np.array([FRACTION_WEIGHT * (weights * (np.floor(values) < values)).sum()])
            )
        return np.concatenate(parts)


class Block(NamedTuple):
    """Where a block is among one group's values, and what it is multiplied by."""

    place: slice
    weight: float


class Tallies(UnitCount):
    """The count; each group's blocks; and with many groups, a copy of their total.

    The last two groups are for a level that is not listed and for a missing one, unless there are
    no groups. A row is in one of them. Its blocks, by kind and position, are:

    - "people": 1. With a unit, the others are multiplied by its rows' share of `most_rows`.
    - "rows", with a unit: one cell for units within `most_rows`, and one for those over it.
    - "levels": a cell for each level, for any other, and for missing.
    - "cells": a cell up to each edge, one beyond the last, and one for missing.
    - "moments": SLOPE z and 1 - BEND z², for the value z scaled to [-1, 1].
    - "survival": events up to each time after zero; rows censored at each time; and missing.
    """

    def __init__(self, subjects: Subjects, query: TallyQuery, *, units: bool) -> None:
        if query.edges.keys() != subjects.numbers.keys():
            raise ValueError("the query's numbers are not the study's")
        if any(len(query.edges.get(position, ())) < 2 for position in query.moments):
            raise ValueError("moments need a number with two edges")
        if query.times and not (subjects.time and len(query.times) > 1 and query.times[0] == 0):
            raise ValueError("times need a study with a time, and must go on from zero")
        self._subjects, self._query = subjects, query
        shapes = {("people", 0): (1, 1.0)} | ({("rows", 0): (2, 1.0)} if units else {})
        shapes |= {("levels", s.position): (len(s.levels) + 2, 1) for s in subjects.categories}
        shapes |= {("cells", n): (len(edges) + 2, 1) for n, edges in query.edges.items()}
        shapes |= {("moments", n): (2, _MOMENTS_WEIGHT) for n in query.moments}
        if query.times:
            shapes["survival", 0] = 2 * len(query.times), _SURVIVAL_WEIGHT
        self.blocks: dict[tuple[str, int], Block] = {}
        self.width = 0
        for key, (cells, weight) in shapes.items():
            self.blocks[key] = Block(slice(self.width, self.width + cells), weight)
            self.width += cells
        self.groups = len(subjects.groups) + 2 if subjects.by else 1
        self.everyone = _EVERYONE_WEIGHT * (self.groups > _FEW_GROUPS)
        self.size = 1 + self.width * (self.groups + bool(self.everyone))
        squares = sum(block.weight**2 for block in self.blocks.values())
        self.bound = math.sqrt(1 + squares * (1 + self.everyone**2))

    def total(self, sample: Records) -> Floats:
        subjects, query, table = self._subjects, self._query, np.zeros((self.groups, self.width))
        group = _levels(sample, subjects.by) if subjects.by else np.zeros(len(sample), np.intp)

        def add(key: tuple[str, int], cells: NDArray[np.intp] | int, amounts: Floats) -> None:
            place, weight = self.blocks[key]
            width = place.stop - place.start
            sums = np.bincount(group * width + cells, amounts, self.groups * width)
            table[:, place] += weight * sums.reshape(self.groups, width)

        add(("people", 0), 0, weights := sample.weights)
        if ("rows", 0) in self.blocks:
            rows = _values(sample, UNIT_ROWS) / query.most_rows
            add(("rows", 0), (rows > 1).astype(np.intp), weights := weights * rows.clip(0, 1))
        for subject in subjects.categories:
            add(("levels", subject.position), _levels(sample, subject), weights)
        for position, edges in query.edges.items():
            values = _values(sample, position)
            add(("cells", position), _cells(np.array(edges), values), weights)
            if ("moments", position) in self.blocks:
                z, known = 2 * _along(values, edges[0], edges[-1]) - 1, weights * ~np.isnan(values)
                add(("moments", position), 0, known * SLOPE * z)
                add(("moments", position), 1, known * (1 - BEND * z**2))
        if query.times and subjects.time:
            for cells, parts in _fates(sample, subjects.time, np.array(query.times)):
                add(("survival", 0), cells, weights * parts)
        everyone = [self.everyone * table.sum(axis=0)] if self.everyone else []
        return np.concatenate([super().total(sample), table.ravel(), *everyone])


def _fates(sample: Records, time: Subject, edges: Floats) -> list[tuple[NDArray[np.intp], Floats]]:
    """Two cells for each row, with parts that add up to 1.

    A row censored between two edges is split between them, so that it is at risk for as much of
    that span as it really was.
    """
    times, spans = _values(sample, time.position), len(edges) - 1
    span = edges_below(edges[1:-1], times)
    along = _along(times, edges[span], edges[span + 1])
    known = (times >= 0) & ~np.isnan(sample.labels)
    event = (sample.labels == 1) & (times <= edges[-1])
    return [
        (np.where(known, np.where(event, span, spans + span + step), 2 * spans + 1), parts)
        for step, parts in enumerate((1 - along, along))
    ]


def _along(values: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """From 0 at `low` to 1 at `high`; 0 for NaN. Adding 1 rounds away what could turn subnormal."""
    gaps = high - low
    return np.asarray((np.fmin(np.fmax(values, low), high) - low + gaps) / gaps - 1).clip(0, 1)


def _values(sample: Records, position: int) -> Floats:
    if position == UNIT_ROWS:
        return np.ones(len(sample)) if sample.unit_rows is None else sample.unit_rows.astype(float)
    return sample.labels if position == LABEL else sample.numbers[:, position]


def _cells(edges: Floats, values: Floats) -> NDArray[np.intp]:
    return np.where(np.isnan(values), len(edges) + 1, edges_below(edges, values))


def _levels(sample: Records, subject: Subject) -> NDArray[np.intp]:
    listed, is_label = len(subject.levels), subject.position == LABEL
    codes = np.fmin(sample.labels if is_label else sample.codes[:, subject.position], listed)
    blank = codes == listed
    if sample.unrecognised is not None:
        blank &= ~sample.unrecognised[
            :, -1 if is_label else sample.numbers.shape[1] + subject.position
        ]
    return np.asarray(codes.astype(np.intp) + blank)

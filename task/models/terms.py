"""A trained additive model, read term by term in the units of its columns and label."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.encoding.axes import Axis
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.errors import InputError
from hushfed.task.model import Floats, Vector
from hushfed.task.models.lookup_tables import centred_tables
from hushfed.task.models.points import Occupancy, Point, as_value, occupancy, points
from hushfed.task.study import Study
from hushfed.task.tables import fold
from hushfed.task.validation import suggestion

Names = Iterable[object] | Mapping[str, Iterable[object]]


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """One column's curve, or one pair's table, in an additive model.

    A row's score is `Run.intercept` plus each term's effect at the row's values. Between two knots
    an effect is a straight line, and beyond the outer ones it is flat. Effects are noisy and shrunk
    towards zero. They have no intervals, and do not show what causes what.

    Attributes:
        columns: The one or two columns. Each array has an axis for each, in this order.
        points: For each column, its knots in its own units (`numpy.datetime64` for dates), then
            "(missing)" and "(far out)"; or its categories, then "(other)". A category that the
            study does not declare is a hash bucket, such as "(bucket 137)".
        usual_ranges: For each column, the range outside which a value is "(far out)", or `None`.
        shares: About what share of the rows each point has, from noised counts. A pair's were not
            counted: they are the product of its columns', as if those were unrelated.
        occupied: Whether a point clearly holds someone. Any other's effect is only a guess. A
            pair's point may still hold no one if its columns go together.
        effects: In log-odds of the second class, or in the label's units. With over two classes
            they have a last axis for the classes, over which they add up to zero. Over `shares`,
            their mean is zero.
        classes: The classes along that last axis; empty if there is none.
        importance: The root mean square of `effects`, over `shares` and any classes.
    """

    columns: tuple[str, ...]
    points: tuple[tuple[Point, ...], ...]
    usual_ranges: tuple[tuple[Point, ...] | None, ...]
    shares: Floats
    occupied: NDArray[np.bool_]
    effects: Floats
    classes: tuple[str, ...]
    importance: float

    def __post_init__(self) -> None:
        for array in (self.shares, self.occupied, self.effects):
            array.flags.writeable = False  # the run's report is made from the same arrays

    def __repr__(self) -> str:
        return f"Term({', '.join(map(repr, self.columns))}, importance={self.importance:.3g})"

    def rows(self) -> list[dict[str, Any]]:
        """List the occupied points, as a data frame takes them.

        Returns:
            Rows with `point`, a pair's `second_point`, `class` if there are over two, `share`
            and `effect`.
        """
        rows = []
        for place in map(tuple, np.argwhere(self.occupied).tolist()):
            keys = zip(("point", "second_point"), self.points, place, strict=False)
            where = {key: own[n] for key, own, n in keys}
            for n, effect in enumerate(np.atleast_1d(self.effects[place]).tolist()):
                which = {"class": self.classes[n]} if self.classes else {}
                rows.append(where | which | {"share": float(self.shares[place]), "effect": effect})
        return rows


class Terms:
    """All of a model's terms. Making them raises `ValueError` if the encoding is damaged.

    Attributes:
        intercept: The score of a row whose effects are all zero; one for each of many classes.
        ranked: The terms, the most important first.
    """

    def __init__(self, study: Study, encoding: Encoding, parameters: Vector) -> None:
        self.study, self._axes = study, encoding.axes
        self._occupancy = [occupancy(axis) for axis in self._axes]
        shares = [found.shares for found in self._occupancy]
        tables, intercept = centred_tables(encoding, parameters, study.scores, shares)
        if label := encoding.label if study.regression else None:
            tables = [table * label.spread for table in tables]
            intercept = intercept * label.spread + label.centre
        self.intercept = intercept if study.scores > 1 else float(intercept[0])
        self._axes_of = {
            self._term(axes, table): axes
            for axes, table in zip(encoding.terms, tables, strict=True)
        }
        self.ranked = tuple(sorted(self._axes_of, key=lambda term: -term.importance))

    def importance(self) -> list[dict[str, Any]]:
        """A row for each column, the most important first. One that was not learned has `None`."""
        squares: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for term in self.ranked:
            for column in term.columns:
                squares[column][len(term.columns) - 1] += term.importance * term.importance
        keys = "importance", "alone", "in_pairs"
        rows: list[dict[str, Any]] = [
            {"column": column}
            | {key: _root(v) for key, v in zip(keys, (sum(own), *own), strict=True)}
            for column, own in sorted(squares.items(), key=lambda item: -sum(item[1]))
        ]
        unused = (column for column in self.study.columns if column not in squares)
        return rows + [{"column": column} | dict.fromkeys(keys) for column in unused]

    def find(self, asked: Sequence[str], names: Names | None = None) -> Term:
        """As `Run.term` describes."""
        columns = tuple(map(self._column, asked))
        term = next((t for t in self.ranked if sorted(t.columns) == sorted(columns)), None)
        if term is None:
            raise InputError(self._lacking(columns))
        if names is not None:
            given, axes = self._names_by_column(columns, names), self._axes_of[term]
            named = (
                points(self._axes[n], self.study.columns[column], given.get(column, ()))
                for n, column in zip(axes, term.columns, strict=True)
            )
            term = replace(term, points=tuple(named))
        if term.columns == columns:
            return term
        return replace(
            term,
            columns=columns,
            points=term.points[::-1],
            usual_ranges=term.usual_ranges[::-1],
            shares=term.shares.T,
            occupied=term.occupied.T,
            effects=term.effects.swapaxes(0, 1),
        )

    def layout(self, term: Term) -> list[tuple[Axis, Occupancy]]:
        """The axis of each column of one of `ranked`, and where its rows lie."""
        return [(self._axes[n], self._occupancy[n]) for n in self._axes_of[term]]

    def _term(self, numbers: tuple[int, ...], table: Floats) -> Term:
        axes = [(self._axes[n], self.study.columns[self._axes[n].column]) for n in numbers]
        first, last = self._occupancy[numbers[0]], self._occupancy[numbers[-1]]
        shares, occupied = first.shares, first.occupied
        if len(numbers) == 2:
            shares, occupied = np.outer(shares, last.shares), np.outer(occupied, last.occupied)
            if not any(axis.knots for axis, _ in axes):  # two rare categories may never meet
                occupied &= shares >= min(*(axis.doubt for axis, _ in axes), shares.max())
        many = self.study.scores > 1
        return Term(
            columns=tuple(axis.column for axis, _ in axes),
            points=tuple(points(*axis) for axis in axes),
            usual_ranges=tuple(
                tuple(as_value(end, column) for end in axis.usual_range or ()) or None
                for axis, column in axes
            ),
            shares=shares,
            occupied=occupied,
            effects=table if many else table[..., 0],
            classes=(self.study.classes or ()) if many else (),
            importance=math.sqrt((shares[..., None] * np.square(table)).sum() / table.shape[-1]),
        )

    def _column(self, asked: str) -> str:
        known = {fold(name): name for name in self.study.columns}
        if (key := fold(str(asked))) not in known:
            hint = suggestion(str(asked), known.values())
            raise InputError(f"the study has no input column {asked!r:.60}{hint}")
        return known[key]

    def _lacking(self, columns: tuple[str, ...]) -> str:
        used = {axis.column for axis in self._axes}
        if unused := [column for column in columns if column not in used]:
            return f"the model does not use {unused[0]!r}, as too few records showed its values"
        pairs = [term.columns for term in self.ranked if len(term.columns) == 2]
        listed = f"Its strongest are {', '.join(map(str, pairs[:3]))}" if pairs else "It has none"
        return f"the model has no pair of {columns[0]!r} and {columns[1]!r}. {listed}"

    def _names_by_column(
        self, columns: tuple[str, ...], names: Names
    ) -> dict[str, Iterable[object]]:
        hashed = [c for c in columns if c in self.study.categories]
        hashed = [c for c in hashed if not self.study.columns[c].categories]
        if isinstance(names, Mapping):
            given = {self._column(column): own for column, own in names.items()}
        elif len(hashed) == 2:
            raise InputError("both columns have unnamed categories, so give names={column: [...]}")
        else:
            given = {(hashed or columns)[0]: names}
        for column, own in given.items():
            if column in columns and column not in hashed:
                raise InputError(f"{column!r} has no unnamed categories, so it takes no names")
            if isinstance(own, str | bytes) or not isinstance(own, Iterable):
                raise InputError(f"names must be a list of categories, not {own!r:.60}")
        return given


def _root(square: float) -> float:
    """With few digits, so that another machine writes the same table."""
    return float(f"{math.sqrt(square):.3g}")

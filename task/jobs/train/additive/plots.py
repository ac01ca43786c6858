"""A term as a plot, of only those values that hold someone."""

import numpy as np

from hushfed.task.encoding.axes import Axis
from hushfed.task.jobs.plots import HeatMap, Profile
from hushfed.task.model import Floats
from hushfed.task.models.points import Occupancy, Point, as_value
from hushfed.task.models.terms import Term, Terms
from hushfed.task.study import Column

MOST_BARS, MOST_CLASSES = 10, 3
_MAP_SIDE = 8


def curve_plot(terms: Terms, term: Term, reach: float) -> Profile:
    ((axis, found),) = terms.layout(term)
    knots = np.array(axis.knots or ())
    held = knots[found.occupied[: len(knots)]]
    positions = np.unique([*held, *(found.span or ())])
    cells = _named_cells(axis, found, MOST_BARS)
    series = {
        name: _at(axis, effects, positions, cells).tolist()
        for name, effects in _most_moved(term, MOST_CLASSES).items()
    }
    return Profile(
        title=axis.column,
        positions=positions.tolist(),
        marked=np.isin(positions, held).tolist(),
        labels=[str(term.points[0][cell]) for cell in cells],
        series=series,
        reach=reach,
        dates=terms.study.columns[axis.column].kind == "date",
    )


def pair_plot(terms: Terms, term: Term, reach: float) -> HeatMap:
    ((name, values),) = _most_moved(term, 1).items()
    if not any(axis.knots for axis, _ in terms.layout(term)):
        values = np.where(term.occupied, values, np.nan)
    labels = []
    for (axis, found), points in zip(terms.layout(term), term.points, strict=True):
        positions, cells = _typical(axis, found), _named_cells(axis, found, _MAP_SIDE)
        values = np.array([_at(axis, line, positions, cells) for line in values.T])
        column = terms.study.columns[axis.column]
        labels.append([*_labels(positions, column), *(str(points[cell]) for cell in cells)])
    title = "{} (up) × {} (across)".format(*term.columns) + f", class {name}" * bool(name)
    return HeatMap(title, labels[0], labels[1], values.tolist(), reach)


def _most_moved(term: Term, most: int) -> dict[str, Floats]:
    """The effects on the classes that the term moves most, by class; or else its only ones."""
    if not term.classes:
        return {"": term.effects}
    squares = (term.shares[..., None] * np.square(term.effects)).reshape(-1, len(term.classes))
    chosen = np.sort(np.argsort(-squares.sum(axis=0), kind="stable")[:most])
    return {term.classes[n]: term.effects[..., n] for n in chosen}


def _named_cells(axis: Axis, found: Occupancy, most: int) -> list[int]:
    """The fullest occupied cells that are no knot, in their order."""
    cells = [n for n in np.flatnonzero(found.occupied).tolist() if n >= len(axis.knots or ())]
    return sorted(sorted(cells, key=lambda n: -found.shares[n])[:most])


def _typical(axis: Axis, found: Occupancy) -> Floats:
    """Knots that each stand for about as many rows, so that a thin tail gets no room."""
    if not (axis.knots and found.span):
        return np.empty(0)
    # A popular value needs only one place, and leaves the others to the rest.
    below = (np.minimum(found.shares, 1 / _MAP_SIDE) * found.occupied)[:-2].cumsum()
    chosen = below.searchsorted((np.arange(_MAP_SIDE) + 0.5) / _MAP_SIDE * below[-1])
    return np.unique(np.array(axis.knots)[chosen].clip(*found.span))


def _at(axis: Axis, effects: Floats, positions: Floats, cells: list[int]) -> Floats:
    line = np.interp(positions, axis.knots, effects[:-2]) if axis.knots else np.empty(0)
    return np.append(line, effects[cells])


def _labels(positions: Floats, column: Column) -> list[str]:
    values: list[Point] = [as_value(position, column) for position in positions.tolist()]
    if column.kind == "date":  # within a few days, the time takes the year's place
        part = slice(5, 16) if len(positions) > 1 and np.ptp(positions) < 8 else slice(10)
        return [str(value)[part] for value in values]
    # Enough digits to tell the ends apart, also for years and latitudes.
    spread = float(np.ptp(positions)) if len(positions) > 1 else 0
    digits = 2 + int(np.log10(np.abs(positions).max() / spread).clip(0, 9) + 0.7) if spread else 3
    return [f"{float(f'{value:.{digits}g}'):.12g}" for value in values]

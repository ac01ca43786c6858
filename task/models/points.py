"""An axis as people read it: what its cells are called, and which of them hold anyone."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.cells import BUCKETS
from hushfed.task.data.records import table_features
from hushfed.task.encoding.axes import Axis
from hushfed.task.model import Floats
from hushfed.task.study import Column, Study
from hushfed.task.tables import read_table

MISSING, FAR, OTHER = "(missing)", "(far out)", "(other)"
Point = float | np.datetime64 | str

# In an axis's `doubt`s, the share that stands out from the noise: 1.5 deviations for a knot, and
# about 2.5 for any other cell.
_CLEAR_KNOT, _CLEAR_ODD, _CLEAR_CODE = 3, 5, 8
_OF_FULLEST = 0.3  # however loud the noise, a cell with this much of the fullest's share counts
_TAIL = 0.002  # the share at each end that may not stretch a number's span
_POPULAR = 0.15  # an outer knot with this share is a value that many have, however far out
_STRETCH = 0.02  # the least share that shows how long a tail may be
_MOST_DAYS = 1e11  # what a `datetime64` in milliseconds can hold


@dataclass(frozen=True)
class Occupancy:
    """Where a column's rows lie, as far as the noised histograms tell.

    Attributes:
        shares: Of each cell. They add up to 1.
        occupied: Whether each cell clearly holds someone.
        span: For a number that has values, about where nearly all of them lie.
    """

    shares: Floats
    occupied: NDArray[np.bool_]
    span: tuple[float, float] | None = None


def occupancy(axis: Axis) -> Occupancy:
    shares = np.array(axis.shares)
    if not shares.any():
        raise ValueError("an axis has no rows")
    shares /= shares.sum()
    if not axis.knots:
        clear = np.full(len(shares), _CLEAR_CODE * axis.doubt)
        clear[-1] *= math.sqrt(len(shares))  # it is what the others leave, with all their noise
        return Occupancy(shares, shares >= np.minimum(clear, _OF_FULLEST * shares.max()))
    knots, own = np.array(axis.knots), shares[:-2]
    odd, fullest = _CLEAR_ODD * axis.doubt, _OF_FULLEST * shares.max()
    occupied = np.append(np.zeros(len(knots), bool), shares[-2:] >= min(odd, _OF_FULLEST))
    if own.sum() < min(odd * math.sqrt(len(knots)), fullest):  # it may have no values at all
        occupied[-2:] |= shares[-2:] == shares.max()
        return Occupancy(shares, occupied)
    low, high = sorted([_end(knots, own), _end(knots[::-1], own[::-1])])
    clear_knots = own >= min(_CLEAR_KNOT * axis.doubt, _OF_FULLEST * own.max())
    occupied[:-2] = clear_knots & (knots >= low) & (knots <= high)
    return Occupancy(shares, occupied, (low, high))


def points(axis: Axis, column: Column, names: Iterable[object] = ()) -> tuple[Point, ...]:
    """A point for each cell. Each of `names` labels the hash bucket that it would fall in."""
    if axis.knots:
        return *(as_value(knot, column) for knot in axis.knots), MISSING, FAR
    if column.categories:
        labels = dict(enumerate(column.categories))
    else:
        labels = _bucket_names(column, names) | {BUCKETS: MISSING}
    return *(labels.get(code, f"(bucket {code})") for code in axis.codes), OTHER


def as_value(number: float, column: Column) -> float | np.datetime64:
    if column.kind != "date":
        return number
    days = min(max(number, -_MOST_DAYS), _MOST_DAYS)
    return np.datetime64("2000-01-01") + np.timedelta64(round(days * 86_400_000), "ms")


def _end(knots: Floats, shares: Floats) -> float:
    """About where the values begin, on the side of the first knot."""
    shares = shares / shares.sum()
    outer, last = shares.cumsum().searchsorted([_TAIL, 1 - _TAIL]).clip(0, len(knots) - 1)
    if shares[outer] >= min(shares[outer + 1 : last].sum(), _POPULAR):  # as in a flag of 0 and 1
        return float(knots[outer])
    # A knot far beyond the values still gets a little of each. Their mean distance towards it
    # shows in the two knots' shares, and a tail that thins out evenly ends three times as far.
    reach = 3 * shares[outer] / (shares[outer] + shares[outer + 1] / 2)
    inner, gap = knots[outer + 1], knots[outer] - knots[outer + 1]
    # Noise alone can give it that much, so the tail may be no longer than a fuller stretch within.
    stretch = max(4 * float(shares[outer]), _STRETCH)
    within = min(shares.cumsum().searchsorted(stretch) + 1, last)
    reach = min(reach, abs((knots[within] - inner) / gap))
    return float(knots[outer] if reach >= 1 else inner + reach * gap)


def _bucket_names(column: Column, names: Iterable[object]) -> dict[int, str]:
    if not (given := list(names)):
        return {}
    # Read as a site would read them, so that case and spacing do not count.
    codes = table_features(read_table({"name": given}), Study(columns={"name": column})).codes
    found: defaultdict[int, list[str]] = defaultdict(list)
    for code, name in zip(codes[:, 0].tolist(), given, strict=True):
        found[code].append(str(name))
    return {code: " / ".join(dict.fromkeys(sharing)) for code, sharing in found.items()}

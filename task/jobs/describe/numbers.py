"""A number's quartiles, mean and deviation in one group."""

import math
from collections.abc import Collection

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.jobs.describe.cells import CLEAR, Bounded, RowsInCells, Z, as_shares, rising
from hushfed.task.jobs.describe.outline import NumberOutline, Tail
from hushfed.task.jobs.describe.sums import BEND, SLOPE
from hushfed.task.model import Floats

QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}
# How far a mean or a variance from the cells alone may be off, over the deviation or the variance.
_CELLS_ERROR = 0.04, 0.15
OTHER_VALUES = "(not 0 or 1)"
_FEW_OTHERS = 0.15  # a flag's mean is withheld unless its other values are clearly rarer than this
_HIDDEN = 2.0  # what a flag's hidden values above 1 are taken to be
_HINT = 2.0  # in deviations of the noise: it only opens an end, so it may be wrong now and then


def quartiles(cells: RowsInCells, edges: Floats, outline: NumberOutline) -> dict[str, Bounded]:
    """An interval runs between the edges that the quartile is clearly above and clearly not above
    (Woodruff, 1952), so it holds however the values lie within a cell."""
    if not cells.is_clear(cells.known):
        return dict.fromkeys(QUARTILES, Bounded())
    below, least, most = cells.shares(np.tri(len(edges), len(edges) + 2), cells.known).T
    below = rising(below) + 1e-12 * np.arange(len(edges))
    found = {}
    for name, share in QUARTILES.items():
        value = np.interp(share, below, edges)
        low = edges[(most < share) & (edges <= value)].max(initial=-math.inf)
        high = edges[(least > share) & (edges >= value)].min(initial=math.inf)
        placed = below[0] < share < below[-1] and np.isfinite([low, high]).any()
        figures = np.array([value if placed else math.nan, low, high])
        if outline.whole:
            figures = np.array([np.ceil(figures[0]), low + 1, high])
        found[name] = Bounded.of(*np.where(np.abs(figures) < 1e-90, 0, figures))
    return found


def is_flag(everyone: RowsInCells) -> bool:
    """Whether the tallies of a number that was outlined as 0s and 1s show no other values."""
    return not any(everyone.is_clear(_beyond(everyone, *sides)) for sides in ((0,), (1,), (0, 1)))


def flag_shares(cells: RowsInCells, everyone: RowsInCells) -> dict[str, Bounded]:
    """The share of ones; and bounds on that of other values, if the noise could hide many."""
    if not is_flag(everyone):
        return {}
    others = {} if _few_others(everyone) else {OTHER_VALUES: _others(cells)._replace(value=None)}
    return {"1": cells.each_share()[2]} | others


def flag_moments(
    cells: RowsInCells, everyone: RowsInCells, outline: NumberOutline
) -> dict[str, Bounded]:
    """From the share of ones. The noise may hide a few other values, as a count of events has."""
    value, low, high = cells.each_share()[2]
    if value is None or low is None or high is None:
        return {"mean": Bounded(), "sd": Bounded()}
    sds = [math.sqrt(p * (1 - p)) for p in (value, low, high, min(max(0.5, low), high))]
    # A flag's outline need not show negative values for there to be some.
    below, above = (_most_beyond(cells, side) for side in (0, 1))
    signed = everyone.is_clear(_beyond(everyone, 0))
    least = math.nan if signed else max(low - below, 0)
    # Where not even the ones stand out, the rare values may be anything.
    if not (is_flag(everyone) and _few_others(everyone)) or (above and not outline.points.any()):
        return {"mean": Bounded.of(math.nan, least, math.nan), "sd": Bounded()}
    most = max(sds) ** 2 + (1 + high) ** 2 * below + (_HIDDEN - low) ** 2 * above
    return {
        "mean": Bounded.of(value, least, high + _HIDDEN * above),
        "sd": Bounded.of(sds[0], min(sds), math.sqrt(most)),
    }


def _beyond(cells: RowsInCells, *sides: int) -> Floats:
    """1 for the cell below the first edge, for side 0, and for that above the last, for side 1."""
    return np.asarray(np.eye(len(cells.counts))[[-2 * side for side in sides]].sum(axis=0))


def _others(cells: RowsInCells) -> Bounded:
    return as_shares(cells.shares(_beyond(cells, 0, 1)[None], cells.known))[0]


def _few_others(everyone: RowsInCells) -> bool:
    high = _others(everyone).high
    return high is not None and high < _FEW_OTHERS


def _most_beyond(cells: RowsInCells, side: int) -> float:
    """The largest share that may be beyond one end. It is 0 if the noise cannot hide one row."""
    most = max(cells.counts[-2 * side], 0) + Z * math.sqrt(cells.variance)
    return float(most / (cells.known @ cells.counts)) if most >= 0.9 else 0


def hints_at_far_values(cells: RowsInCells, outline: NumberOutline, side: int) -> bool:
    """Whether more rows seem to be beyond one end than the tail that is assumed there has."""
    tail, rows = outline.tail(side), float(cells.known @ cells.counts)
    if not tail.share or outline.declared[side]:
        return False
    return bool(cells.counts[-2 * side] > tail.share * rows + _HINT * math.sqrt(cells.variance))


def moments(
    cells: RowsInCells,
    sums: Noised,
    edges: Floats,
    outline: NumberOutline,
    open_sides: Collection[int],
) -> dict[str, Bounded]:
    """The intervals come from the clipped sums, and are widened by what clipping may have cut.

    They are open on `open_sides`. All is worked out for the value scaled to [-1, 1].
    """
    if not cells.is_clear(cells.known):
        return {"mean": Bounded(), "sd": Bounded()}
    centre, reach = (edges[0] + edges[-1]) / 2, (edges[-1] - edges[0]) / 2
    rows, doubt = (
        float(cells.known @ cells.counts),
        float(cells.covariance(cells.known, cells.known)),
    )
    mean, bent = sums.total / [SLOPE * rows, rows]
    mean = min(max(mean, -1), 1)
    per_row = 1 / (rows**2 - Z**2 * doubt)  # as in Fieller's interval, for a count that is noisy
    mean_noise = (sums.deviation**2 / SLOPE**2 + mean**2 * doubt) * per_row
    variance = (1 - bent) / BEND - mean**2
    slopes = np.array([2 * mean / SLOPE, 1 / BEND, bent / BEND + 2 * mean**2])
    variance_noise = slopes**2 @ [sums.deviation**2, sums.deviation**2, doubt] * per_row
    variance_noise += 2 * mean_noise**2

    points = (outline.points - centre) / reach
    by_cells = _from_cells(cells, (edges - centre) / reach, points)
    gaps = np.square(points - points.mean())
    excess = max(gaps.var() / max(gaps.mean() ** 2, 1e-24), 2)  # kurtosis - 1
    plain = max(variance, by_cells[1][0], 0)
    mean_margin = Z * math.sqrt(mean_noise + plain / rows) + 2 * cells.unseen * math.sqrt(plain)
    variance_margin = Z * math.sqrt(variance_noise + excess * plain**2 / rows)
    variance_margin += 2 * cells.unseen * plain
    means = np.array([mean - mean_margin, mean + mean_margin])
    variances = np.array([variance - variance_margin, max(variance, 0) + variance_margin]).clip(0)
    for side, sign in enumerate((-1, 1)):
        tail = _tail_in_group(outline.tail(side), cells, side)
        means[side] = sign * min(sign * means[side], 1)
        means[side] += sign * tail.share * tail.mean / reach
        far = tail.square / reach**2 + 2 * (1.001 - sign * mean) * tail.mean / reach
        variances[1] += tail.share * far

    mean = _blended((mean, mean_noise), by_cells[0], means)
    variance = _blended((variance, variance_noise), by_cells[1], variances)
    # Far values that have no bound may be most of a figure, and a zero would claim too much.
    bounded = np.isfinite(means).all()
    sd = math.sqrt(variance) if bounded and variance > 0 else math.nan
    for side in open_sides:
        means[side], variances[1] = (2 * side - 1) * math.inf, math.inf
    return {
        "mean": Bounded.of(*centre + reach * np.array([mean if bounded else math.nan, *means])),
        "sd": Bounded.of(*reach * np.array([sd, *np.sqrt(variances)])),
    }


def _tail_in_group(tail: Tail, cells: RowsInCells, side: int) -> Tail:
    """Everyone's tail, unless the group's own count beyond that end says otherwise."""
    beyond, deviation = cells.counts[-2 if side else 0], math.sqrt(cells.variance)
    rows = float(cells.known @ cells.counts)
    if beyond > max(2 * tail.share * rows + (CLEAR + 0.5) * deviation, 0.5):
        return Tail(beyond / rows, math.inf, math.inf)
    if not (tail.share and (most := _most_beyond(cells, side))):
        return Tail()
    return Tail(min(max(tail.share, (beyond + deviation / 2) / rows), most), tail.mean, tail.square)


def _from_cells(cells: RowsInCells, edges: Floats, points: Floats) -> list[tuple[float, float]]:
    """A mean and a variance, each with its squared error, if cells are filled as everyone's are."""
    middles = (edges[1:] + edges[:-1]) / 2
    values = np.append(points, middles).clip(edges[0], edges[-1])
    weights = np.append(np.ones(len(points)), np.full(len(middles), 1e-6))
    places = edges[1:-1].searchsorted(values)
    inner = cells.counts[1:-2]
    filled = np.bincount(places, weights, len(inner)).clip(1e-9)
    rows, found = max(inner.sum(), math.sqrt(cells.variance)), list[tuple[float, float]]()
    for power in (1, 2):
        terms = (values - (found[0][0] if found else 0)) ** power
        each = np.bincount(places, weights * terms, len(inner)) / filled
        figure = float(each @ inner / rows)
        noise = cells.variance * np.square(each - figure).sum() / rows**2
        found.append((figure, float(noise)))
    spread = math.sqrt(max(found[1][0], 1e-12))
    return [
        (v, noise + (e * spread**n) ** 2)
        for (v, noise), e, n in zip(found, _CELLS_ERROR, (1, 2), strict=True)
    ]


def _blended(one: tuple[float, float], other: tuple[float, float], ends: Floats) -> float:
    """Two estimates, weighted by their squared errors."""
    value = (one[0] * other[1] + other[0] * one[1]) / (one[1] + other[1])
    return float(min(max(value, ends[0]), ends[1]))

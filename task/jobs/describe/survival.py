"""Kaplan-Meier curves (1958) from counts of events and of censored rows."""

import math

import numpy as np

from hushfed.task.jobs.describe.cells import CLEAR, Bounded, RowsInCells, Z, as_shares, rising
from hushfed.task.jobs.describe.outline import NumberOutline, cell_count
from hushfed.task.model import Floats


def follow_up(outline: NumberOutline, rows: float, deviation: float) -> tuple[Floats, Floats]:
    """Round times at which to give the curves, and the edges to count in, which include them.

    A group has about `rows`, and its cells that `deviation`. Both are empty if no time is positive.
    """
    late = np.clip(2 * deviation / rows, 0.02, 0.3)
    end = float(outline.quantiles(np.array([1 - late]))[0])
    if not end > 1e-20:
        return np.empty(0), np.empty(0)
    spans = cell_count(rows, deviation, 14)
    most = min(max(spans, 9), 12)
    power = math.floor(math.log10(end / most))
    step = next(s for f in (1, 2, 2.5, 5, 10) if end / (s := f * 10.0**power) < most + 1)
    times = (step * np.arange(1, int(end / step) + 1)).round(2 - power)
    # A span that holds far more than its share of rows is cut up.
    edges, cuts = np.append(0, times), outline.quantiles(np.arange(1, spans) / spans)
    cuts = np.unique(np.floor(cuts) if outline.whole else cuts)
    cuts = cuts[(cuts > 1e-20) & (cuts < times[-1]) & (np.diff(cuts, prepend=0) > 1e-20)]
    places = edges.searchsorted(cuts)
    return times.astype(float), np.unique([*edges, *cuts[np.bincount(places)[places] > 1]])


def just_before(times: Floats, outline: NumberOutline) -> Floats:
    """Edges for the time's own histogram, which then shows how many are followed that long."""
    before = np.ceil(times) - 1 if outline.whole else times * (1 - 1e-9)
    return np.asarray(before.clip(*outline.ends))


def curve(cells: RowsInCells) -> list[Bounded]:
    """Survival at each edge after zero. It is withheld from where too few are still at risk."""
    spans = len(cells.counts) // 2 - 1
    later = np.tri(spans).T
    risks = np.hstack([later, np.zeros((spans, 1)), later, np.zeros((spans, 1))])
    events, at_risk = cells.counts[:spans], risks @ cells.counts
    clear = at_risk > np.maximum(CLEAR * np.sqrt(cells.covariance(risks, risks)), 0.5)
    if not (kept := int(np.cumprod(clear).sum())):
        return [Bounded()] * spans
    events, at_risk, risks = events[:kept], at_risk[:kept], risks[:kept]
    hazards = np.minimum(events / at_risk, 1 - 1e-9)
    survival = np.cumprod(1 - hazards)
    by_hazard = np.tri(kept) * survival[:, None] / (1 - hazards)
    slopes = by_hazard @ (
        (np.eye(kept, risks.shape[1]) - hazards[:, None] * risks) / at_risk[:, None]
    )
    # Greenwood's formula (1926), with a little more for a curve that has hardly any events.
    chances = hazards.clip(0)
    sampling = by_hazard**2 @ (chances * (1 - chances) / at_risk) + (survival / at_risk) ** 2
    # Within a span, it is not known whether the events came before or after the censoring.
    order = by_hazard @ (chances * cells.counts[spans : spans + kept].clip(0) / at_risk) / 4
    margin = Z * np.sqrt(cells.covariance(slopes, slopes) + sampling) + order + cells.unseen / 2
    centre = survival.clip(0, 1)
    rows = np.column_stack([-rising(-survival), centre - margin, centre + margin])
    return as_shares(rows.clip(0, 1)) + [Bounded()] * (spans - kept)

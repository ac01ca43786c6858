"""Each term's coefficient in its column's own units, with an interval that says what is unknown."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from hushfed.task.jobs.estimate.design import INTERCEPT, Regressor
from hushfed.task.jobs.estimate.families import Family
from hushfed.task.jobs.estimate.pooling import Pooled
from hushfed.task.jobs.estimate.start import Start
from hushfed.task.jobs.estimate.sums import Scaling
from hushfed.task.model import Floats
from hushfed.task.validation import Document

Z = 1.959964
_CLIPPING = 1.3  # times the noise's variance, for the bias that `tails.py` leaves
_MOST_UNCLEAR = 0.1  # of a term's squared length, along directions that the noise hides
_UNCLEAR_REACH = 2.0  # how far off a term may be along one, per spread of a column
_WIDEST = 5.0  # half of an interval, per spread of its term


class Coefficient(Document):
    """`None` is a figure that the data cannot give, or an end that is open."""

    term: str
    estimate: float | None = None
    standard_error: float | None = None
    low: float | None = None
    high: float | None = None


def coefficients(
    found: Pooled,
    turn: Floats,
    family: Family,
    start: Start,
    terms: Sequence[Regressor],
    bias: float,
) -> list[Coefficient]:
    """The intercept's, and then the `terms`'.

    `bias` is the most that clipping clearly took from the gradient.
    """
    names = [INTERCEPT, *(term.name for term in terms)]
    if bias == math.inf:
        return [Coefficient(term=name) for name in names]
    scaling = start.scaling
    centres, spreads = np.array(scaling.centres), np.array(scaling.spreads)
    to_own = np.diag(np.append(1, 1 / spreads[:-1]))
    to_own[0, 1:] = -centres[:-1] / spreads[:-1]
    to_own = spreads[-1] * to_own @ turn
    steps = to_own @ found.step(found.moves)[: len(turn)]
    values = to_own @ found.at[: len(turn)] + steps
    values[0] += centres[-1] - math.log(scaling.follow_up)

    sampling, noise, by_model = (
        np.diag(to_own @ c @ to_own.T) for c in found.covariances(curved=bool(family.effect))
    )
    if family.effect:  # where a level has no events, its residuals are all near zero
        sampling = np.maximum(sampling, by_model / 4)
        # A step may be short for most rows and long for one group, and so not have arrived.
        sampling[1:] += np.minimum(2 * np.abs(steps[1:] * start.jumps), 1) ** 2 * steps[1:] ** 2
    noise = noise * (
        (1 if family.bounded else _CLIPPING) + (bias / Z / found.gradient.deviation) ** 2
    )
    along = np.square(to_own @ found.directions)
    unclear = along[:, ~found.clear]
    reach = _UNCLEAR_REACH / np.linalg.norm(turn @ found.directions, axis=0)[~found.clear]
    sampling = sampling + unclear @ np.square(reach + np.abs(found.moves[~found.clear]))
    known = unclear.sum(axis=1) < _MOST_UNCLEAR * along.sum(axis=1)
    known[1:] &= Z * np.sqrt(sampling + noise)[1:] * spreads[:-1] / spreads[-1] < _WIDEST

    means = term_means(found, turn, scaling)
    rows = []
    for n, name in enumerate(names):
        if not known[n]:
            rows.append(Coefficient(term=name))
            continue
        shifts = [Z * math.sqrt(noise[n])] * 2
        if n and family.effect and start.flags[n - 1]:
            own = np.array([term.column == terms[n - 1].column for term in terms])
            base = values[0] + values[1:] @ np.where(own, 0, means)
            chances = expit([base + values[n], base]) * (not family.log_link)
            shares = np.array([means[n - 1], 1 - means[own].sum()])
            # A hazard's curvature may be its observed events, and then the stretch is upwards.
            ways = [chances, np.ones(2)] if start.pieces else [chances]
            each = [_stretched(shifts[0], steps[n], shares, way) for way in ways]
            shifts = np.max(each, axis=0).tolist()
        elif n and family.effect and (jump := start.jumps[n - 1]):
            # The rarer value may be on either side, so both ends get the worse stretch.
            rare = np.array([0.0, 1.0])
            worst = _stretched(jump * shifts[0], -jump * abs(steps[n]), rare, np.zeros(2))
            shifts = [max(worst) / jump] * 2
        elif n and not start.flags[n - 1] and shifts[0] * start.jumps[n - 1] > spreads[-1]:
            shifts = [math.inf] * 2  # the noise may have made a constant column seem to vary
        below, above = (math.hypot(Z * math.sqrt(sampling[n]), shift) for shift in shifts)
        bounded = math.isfinite(below + above)
        rows.append(
            Coefficient(
                term=name,
                estimate=values[n] if bounded else None,
                standard_error=math.sqrt(sampling[n] + noise[n]) if bounded else None,
                low=values[n] - below if math.isfinite(below) else None,
                high=values[n] + above if math.isfinite(above) else None,
            )
        )
    return rows


def term_means(found: Pooled, turn: Floats, scaling: Scaling) -> Floats:
    """`Pooled.means`, in each column's own units."""
    return np.asarray(found.means(turn) * scaling.spreads[:-1] + scaling.centres[:-1])


def _stretched(shift: float, step: float, shares: Floats, chances: Floats) -> list[float]:
    """How far down and up the noise may have moved a ratio between a level and its reference.

    Noise adds to a level's events, and not to their logarithm. If it could account for all of them,
    that end is open. The same goes for the last `step`, which no round has checked.
    `shares` and `chances` are of the level and of the reference.
    """
    faint = shares.clip(1e-3) ** -2.0
    split = faint / faint.sum() * [1, -1]  # the rarer of the two takes most of the noise

    def moved(sign: int) -> float:
        parts = (step + sign * shift) * split
        events, others = 1 + parts * (1 - chances), 1 - parts * chances
        if min(*events, *others) <= 0:
            return math.inf
        return max(sign * float(np.log(events / others) @ [1, -1] - step), shift)

    return [moved(-1), moved(1)]

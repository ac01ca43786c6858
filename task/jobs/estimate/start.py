"""Where the rounds start from: what the survey and the scales tell of the terms and the outcome."""

import math
from dataclasses import dataclass

import numpy as np

from hushfed.task.encoding.fitting import EncodingFit
from hushfed.task.encoding.knots import Distribution
from hushfed.task.encoding.survey import LABEL
from hushfed.task.errors import InputError
from hushfed.task.jobs.estimate.design import Design, Regressor
from hushfed.task.jobs.estimate.families import PIECES, Family, Pieces
from hushfed.task.jobs.estimate.scales import (
    TermScale,
    centre_and_spread,
    is_crowded,
    level_scale,
    number_scale,
    rest_is_hidden,
)
from hushfed.task.jobs.estimate.sums import Scaling
from hushfed.task.model import Floats
from hushfed.task.study import Study

_GRID = 2000
_LOST = 0.01  # a spread, over the jump, so small that the histogram holds only the usual value


@dataclass(frozen=True)
class Start:
    """`score` fits the outcome's `mean`, of about `rows` rows. `noise` is each round's.

    Attributes:
        flags: For each term, whether it is only ever 0 or 1.
        jumps: For each term, how far its rarer value is from its usual one; or 0 if it has many.
        furthest: If most outcomes are one value, how far off the rest may be, in its spreads.
        pieces, horizon: A hazard's pieces of follow-up, and the time that it predicts for.
    """

    scaling: Scaling
    score: float
    mean: float
    rows: float
    noise: float
    flags: tuple[bool, ...]
    jumps: tuple[float, ...]
    furthest: float = 0
    pieces: Pieces | None = None
    horizon: float | None = None


def start_of(study: Study, family: Family, fit: EncodingFit, noise: float) -> Start:
    def learned(position: int) -> Distribution:
        if position not in fit.distributions:
            named = position != LABEL and f"a range for {list(study.numbers)[position]}"
            raise InputError(
                f"too few records to learn the scales privately at ε = {study.epsilon:g}. Declare "
                f"{named or 'label_range'} in a study (`hushfed init` writes one), and run again"
            )
        return fit.distributions[position]

    def scale(term: Regressor) -> TermScale:
        if term.level is None:
            return number_scale(learned(term.position))
        return level_scale(len(study.columns[term.column].categories or ()))

    design, label, follow_up = Design(study), (0.0, 1.0), 1.0
    furthest, pieces, horizon = 0.0, None, None
    times = None if design.follow_up is None else learned(design.follow_up)
    if study.classes:
        mean = float(fit.class_shares[1])
        score = math.log(mean / fit.class_shares[0])
    elif family.log_link:
        mean = max(float(learned(LABEL).quantiles().mean()), 0.01)
        score, follow_up = math.log(mean), float(times.quantiles().clip(0).mean()) if times else 1
    else:
        (label, furthest), mean, score = _label_scale(study, fit, learned(LABEL)), 1, 0
    if study.time and times:
        follow_up, late = times.quantiles(np.array([1 - min(noise / fit.count, 0.05), 0.9]))
        if not late > 0:
            raise InputError(f"{study.time!r} must hold follow-up times, which are above zero")
        each = (times.quantiles((np.arange(_GRID) + 0.5) / _GRID) / follow_up).clip(0, 1)
        pieces, horizon = _pieces(each, mean), _round_below(late)
        score = math.log(mean / max(float(pieces.up_to(each, pieces.masses).mean()), 1e-3))
    centres, spreads, jumps, limits, flags = zip(*map(scale, design.terms), strict=True)
    return Start(
        Scaling(
            centres=(*centres, label[0]),
            spreads=(*spreads, label[1]),
            limits=limits,
            follow_up=follow_up or 1,
            rows_per_unit=fit.rows_per_unit,
        ),
        score,
        mean,
        fit.count,
        noise,
        flags,
        jumps,
        furthest,
        pieces,
        horizon,
    )


def _label_scale(
    study: Study, fit: EncodingFit, outcome: Distribution
) -> tuple[tuple[float, float], float]:
    """A linear regression's: the centre and the spread, and `Start.furthest`."""
    scale, as_term = centre_and_spread(outcome), number_scale(outcome)
    if lost := scale[1] < _LOST * as_term.jump:
        scale = as_term.centre, as_term.spread
    unseen = lost or LABEL in fit.only_zero_seen or rest_is_hidden(outcome)
    # The rest is all that varies, and may lie anywhere: a guessed clip would hide every effect.
    if not study.label_range and unseen:
        raise InputError(
            f"nearly all values of {study.label} are the same or very close, and at "
            f"ε = {study.epsilon:g} the noise hides how far off the rest are. Declare "
            "label_range = [lowest, highest] in a study (`hushfed init` writes one), and run again"
        )
    if not (lost or (study.label_range and is_crowded(outcome)) or _is_mostly_zero(outcome)):
        return scale, 0
    return scale, float(np.abs(np.subtract(outcome.ends, scale[0])).max()) / scale[1]


def _is_mostly_zero(found: Distribution) -> bool:
    low, high = found.quantiles(np.array([0.2, 0.8]))
    return bool(high - low < 0.01 * (found.ends[1] - found.ends[0]) and low <= 0 <= high)


def _pieces(times: Floats, events: float) -> Pieces:
    """Shorter pieces early on, and where many people's follow-up ends.

    The coefficients are right as long as a polynomial along the pieces can follow who is still at
    risk, which changes where the events are. The more of the `times` are `events`, the better
    those times tell where that is.
    """
    early = float(np.clip(np.quantile(times, 0.1), 1e-4, 1 / 30))
    grid = np.union1d(np.geomspace(early, 1 + early, _GRID)[1:-1] - early, [0, 1e-9, 1])
    ended = times.searchsorted(grid) / len(times)
    trust = min(events * events * 2, 0.85)
    along = 0.6 * np.log1p(grid / early) / math.log1p(1 / early) + 0.4 * grid
    along += trust * (ended / max(ended[-1], 1e-9) - along)
    risk = -np.log1p(-0.98 * ended)
    risk = grid + trust * (risk / max(risk[-1], 1e-9) - grid)
    chosen = along.searchsorted(np.linspace(0, along[-1], PIECES)).clip(0, len(grid) - 1)
    edges = np.unique([0, *chosen, len(grid) - 1])
    return Pieces(
        edges=tuple(grid[edges]),
        masses=tuple(np.diff(risk[edges]).clip(1e-9, 1)),
        places=tuple((along[edges][:-1] + along[edges][1:] - 1).clip(-1, 1)),
    )


def _round_below(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return power * max(factor for factor in (1, 2, 5) if factor * power <= value * (1 + 1e-9))

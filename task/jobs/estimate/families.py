"""Each family of regression: what a row says about its score, and the most that it could say."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray
from scipy.special import expit

from hushfed.task.data.steady import edges_below
from hushfed.task.errors import InputError
from hushfed.task.jobs.estimate.design import tame
from hushfed.task.model import Floats
from hushfed.task.study import Study

_SCORE_REACH = 30
_SHORT_FOLLOW_UP = 3  # expected events


@dataclass(frozen=True)
class Rows:
    """An entry for each row. `worst` and `steepest` do not depend on the row's outcome.

    Attributes:
        residual, curvature: The log likelihood's slope in the score, and minus its second slope.
        worst: About the largest residual that any outcome could give.
        steepest: The largest curvature that any outcome could give.
        usable: Whether the outcome and any follow-up make sense.
    """

    residual: Floats
    curvature: Floats
    worst: Floats
    steepest: Floats
    usable: NDArray[np.bool_] | bool = True


@dataclass(frozen=True)
class Baseline:
    """A baseline hazard: constant between `edges`, and its logarithm a polynomial along them.

    A row is followed until the last edge, or until it has had `longest` expected events. That
    depends on no outcome, so like any such censoring it brings no bias, and it bounds the residual.
    """

    edges: Floats
    shape: Floats
    longest: float
    basis: Floats = field(init=False)
    cumulative: Floats = field(init=False)

    def __post_init__(self) -> None:
        pieces, degrees = len(self.edges) - 1, np.arange(1, len(self.shape) + 1)
        middles = (2 * np.arange(pieces) + 1) / pieces - 1
        basis = legvander(middles, len(self.shape))[:, 1:] * 0.65 * np.sqrt(2 * degrees + 1)
        hazards = np.diff(self.edges) / self.edges[-1] * risk_of(basis @ self.shape)
        vars(self).update(basis=basis, cumulative=np.append(0, hazards.cumsum()))

    def follow(self, risk: Floats, event: Floats, time: Floats) -> tuple[Floats, Floats, Floats]:
        """A column for each piece: events, expected events, and those if followed to the end."""
        edges, cumulative = self.edges, self.cumulative
        piece = edges_below(edges[1:-1], time)
        along = tame((time - edges[piece]) / np.diff(edges)[piece], 1)
        reached = risk * (cumulative[piece] + along * np.diff(cumulative)[piece])
        counted = event * (reached <= self.longest) * (time <= edges[-1])
        whole = np.minimum(risk[:, None] * cumulative, self.longest)
        events = counted[:, None] * (piece[:, None] == np.arange(len(edges) - 1))
        return events, np.diff(np.minimum(whole, reached[:, None])), np.diff(whole)

    def curving(self, events: Floats | float, expected: Floats, most: Floats) -> Floats:
        """A hazard's curvature is its expected events. Near the answer, observed ones are the same
        on average, and have the lower bound for a row that could have `most` expected. Further off
        they mislead, and by more the longer that rows are followed."""
        observed = (most > 1) * (self.longest <= _SHORT_FOLLOW_UP)
        return np.asarray(expected + observed * (events - expected))

    def summed(self, events: Floats, expected: Floats, most: Floats) -> Floats:
        """From each row's sums of what `follow` gives: the first four parts of `Rows`."""
        curvature, steepest = self.curving(events, expected, most), self.curving(1, most, most)
        return np.array([events - expected, curvature, np.maximum(most, 1), steepest])


class Family(ABC):
    """`effect` names exp(coefficient), unless the link is the identity."""

    name: ClassVar[str]
    effect: ClassVar[str] = ""
    bounded: ClassVar[bool] = True  # whether no residual is beyond `Rows.worst`
    log_link: ClassVar[bool] = False

    @abstractmethod
    def mean(self, score: Floats, follow_up: Floats) -> Floats:
        """The outcome's expected value."""

    @abstractmethod
    def rows(self, score: Floats, outcome: Floats, follow_up: Floats) -> Rows:
        """For a hazard, `outcome` is from `Baseline.summed`."""


class Logistic(Family):
    name, effect = "logistic", "odds ratio"

    def mean(self, score: Floats, follow_up: Floats) -> Floats:
        return np.asarray(expit(score.clip(-_SCORE_REACH, _SCORE_REACH)))

    def rows(self, score: Floats, outcome: Floats, follow_up: Floats) -> Rows:
        chance = self.mean(score, follow_up)
        variance = chance * (1 - chance)
        return Rows(outcome - chance, variance, np.maximum(chance, 1 - chance), variance)


class Linear(Family):
    name, bounded = "linear", False

    def mean(self, score: Floats, follow_up: Floats) -> Floats:
        return score

    def rows(self, score: Floats, outcome: Floats, follow_up: Floats) -> Rows:
        ones = np.ones(len(score))
        return Rows(tame(outcome - score, 1e12), ones, ones, ones)


class Poisson(Family):
    name, effect, bounded, log_link = "poisson", "rate ratio", False, True

    def mean(self, score: Floats, follow_up: Floats) -> Floats:
        return risk_of(score) * follow_up

    def rows(self, score: Floats, outcome: Floats, follow_up: Floats) -> Rows:
        mean = self.mean(score, np.abs(tame(follow_up)))
        usable = (follow_up > 0) & (outcome >= 0)
        return Rows(tame(outcome - mean, 1e12), mean, 1 + 2.5 * np.sqrt(mean), mean, usable)


class Hazard(Family):
    """`mean` is the chance of the event by the baseline's last edge."""

    name, effect, log_link = "hazard", "hazard ratio", True

    def mean(self, score: Floats, follow_up: Floats) -> Floats:
        return np.asarray(-np.expm1(-risk_of(score)))

    def rows(self, score: Floats, outcome: Floats, follow_up: Floats) -> Rows:
        residual, curvature, worst, steepest = outcome
        return Rows(residual, curvature, worst, steepest, follow_up >= 0)


def family_of(study: Study) -> Family:
    """The study's, or else the one that its label calls for. Raises if the two do not fit."""
    usual = "hazard" if study.time else "poisson" if study.exposure else None
    name = study.family or usual or ("linear" if study.regression else "logistic")
    if usual and name != usual:
        raise InputError(f"{'time' if study.time else 'exposure'} is for the family {usual}")
    if name == "hazard" and not study.time:
        raise InputError("a hazard needs the column of follow-up time, as `time` or --time")
    if name in ("logistic", "hazard") and len(study.classes or ()) != 2:
        found = f"{len(study.classes)} classes" if study.classes else "no classes"
        hint = '; for a count or a score, set family to "poisson" or "linear"' * (
            name == "logistic"
        )
        raise InputError(
            f"{name} regression needs a label with two classes, the event last, and "
            f"{study.label!r} has {found}{hint}"
        )
    return next(kind() for kind in (Logistic, Linear, Poisson, Hazard) if kind.name == name)


def risk_of(score: Floats) -> Floats:
    return np.asarray(np.exp(score.clip(-_SCORE_REACH, _SCORE_REACH)))

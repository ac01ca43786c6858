"""Each family of regression: what a row says about its score, and the most that it could say."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray
from pydantic import Field, model_validator
from scipy.special import expit

from hushfed.task.data.steady import edges_below
from hushfed.task.errors import InputError
from hushfed.task.jobs.estimate.design import tame
from hushfed.task.model import Floats
from hushfed.task.study import Study
from hushfed.task.validation import Document

PIECES = 48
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


class Pieces(Document):
    """Follow-up, from 0 to 1, cut at `edges`.

    Each piece has a first guess at its share of the hazard, and a place from −1 to 1.
    """

    edges: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(max_length=PIECES + 1)]
    masses: tuple[Annotated[float, Field(ge=1e-9, le=1)], ...]
    places: tuple[Annotated[float, Field(ge=-1, le=1)], ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.edges) - 1 == len(self.masses) == len(self.places) > 0:
            raise ValueError("each piece needs two edges, a mass and a place")
        if self.edges[0] or min(np.diff(self.edges)) < 1e-12:
            raise ValueError("the edges must rise from 0")
        return self

    def up_to(self, times: Floats, masses: Sequence[float] | Floats) -> Floats:
        """The hazard so far at each time."""
        return np.asarray(np.interp(times, self.edges, np.append(0, np.cumsum(masses))))


@dataclass(frozen=True)
class Baseline:
    """A baseline hazard: the pieces' masses, times the exponential of a polynomial along them.

    A row is followed until the last edge, or until it has had `longest` expected events. That
    depends on no outcome, so like any such censoring it brings no bias, and it bounds the residual.
    """

    pieces: Pieces
    shape: Floats
    longest: float
    basis: Floats = field(init=False)
    cumulative: Floats = field(init=False)

    def __post_init__(self) -> None:
        sizes = 0.65 * np.sqrt(2 * np.arange(1, len(self.shape) + 1) + 1)
        basis = tame(legvander(self.pieces.places, len(self.shape))[:, 1:] * sizes)
        hazards = self.pieces.masses * risk_of(basis @ self.shape)
        vars(self).update(basis=basis, cumulative=np.append(0, hazards.cumsum()))

    def follow(self, risk: Floats, event: Floats, time: Floats) -> tuple[Floats, Floats, Floats]:
        """A column for each piece: events, expected events, and those if followed to the end."""
        edges, cumulative = np.array(self.pieces.edges), self.cumulative
        piece = edges_below(edges[1:-1], time)
        along = tame((time - edges[piece]) / np.diff(edges)[piece], 1)
        along += (time == 0) / 2  # those who leave at once were at risk for a while, on average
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
    """`mean` is the chance of the event by the horizon."""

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

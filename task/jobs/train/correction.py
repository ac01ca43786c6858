"""From the stage `calibration` to levels a and a slope b, such that a + b × score is calibrated.

Noise, clipping and a short run leave scores too bold or too timid, and a skewed label pulls a
regression towards its median. The correction is the likeliest one, given the releases and a prior.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.data.steady import chances_of
from hushfed.task.jobs.job import SHORT_STAGE_ATTEMPTS
from hushfed.task.jobs.train.calibration import chances_and_gaps, leads, levers
from hushfed.task.model import Floats

# What is expected before a release: the deviation of a level, in logits, and of the slope. The
# others were found by trial. A settled model is this many times as far off.
_LEVEL, _SLOPE, _SETTLED = 0.25, 0.35, 0.4
# Where classes barely overlap the loss is flat, and training stops far short. So upwards, the
# slope's deviation grows by this much for each logit that the scores spread beyond the usual.
_USUAL_SPREAD, _TIMID_BY, _MOST_TIMID = 1.3, 0.4, 0.6
_LOST_SLOPE = 0.6  # as found on made-up counts and costs, for each spread of skew
_LEAST_SLOPE = 0.05  # any lower could reverse or lose the scores' order
_STEPS, _LONGEST_STEP = 12, 0.5
_MANY_CLASSES_REACH = 4.0  # logits, at the least
_SCATTER = 0.5  # of the logits that do not lead, as a share of the lead
_SLOPE_NOISE = 0.12  # the reach grows while the noise leaves no more than this in the slope
# Made-up people are only roughly like the real ones. So an attempt's residuals are taken to be
# off by this share, and it raises the slope by at most this factor.
_ROUGH, _FARTHEST = 0.15, 2.5
# No more is asked once the correction is known to these deviations, from an attempt so near to it.
_LEVEL_KNOWN, _SLOPE_KNOWN, _NEAR = 0.03, 0.05, 0.15


class Correction(ABC):
    """`scores` stand for their distribution, and training `fitted` that many parameters to each.

    On the units that it was trained on, each parameter makes the slope look better than it is
    (Efron, 2004), so that much is taken off every release.

    Attributes:
        best: The levels and the slope, given the `releases` so far.
        done: Whether they are so well known that another attempt would only cost time.
    """

    def __init__(self, units: float, fitted: float, levels: int) -> None:
        self._units, self._fitted = units, fitted
        self._sites: list[int] = []
        self.releases: list[Noised] = []
        self.best: tuple[Floats, float] = np.zeros(levels), 1.0
        self.done = False

    def absorb(self, release: Noised, sites: int) -> None:
        """Take in the residuals that `next_attempt` asked for, from that many sites."""
        self.releases.append(release)
        self._sites.append(sites)
        self.best = self._likeliest()

    @property
    def _counted(self) -> list[int]:
        """The releases with the most sites. Any other would flatter the model."""
        return [place for place, sites in enumerate(self._sites) if sites == max(self._sites)]

    @abstractmethod
    def next_attempt(self) -> tuple[tuple[Floats, float], dict[str, float]]:
        """The levels and the slope to send the model with, and the query's own settings."""

    @abstractmethod
    def _likeliest(self) -> tuple[Floats, float]:
        """The new `best`, with one more release."""


class MeansCorrection(Correction):
    """For a regression. `skew` is how far the label's mean is from its median, in spreads."""

    def __init__(
        self, scores: Floats, units: float, fitted: float, skew: float, noise_multiplier: float
    ) -> None:
        super().__init__(units, fitted, 1)
        self._scores, self._skew, self._variance = scores, skew, max(1 - scores.var(), 0.1)
        self._centre, self._reach = _centre_and_reach(scores, np.ones_like(scores))
        # A higher cap on a residual means less bias from a long tail, and more noise.
        cap = 0.5 * math.sqrt(units / (noise_multiplier * math.sqrt(2 / SHORT_STAGE_ATTEMPTS)))
        self._cap = min(max(cap, 2), 4 + 60 * skew) * math.sqrt(self._variance)

    def next_attempt(self) -> tuple[tuple[Floats, float], dict[str, float]]:
        """Residuals are linear in the correction, so every attempt can ask the same."""
        return (np.zeros(1), 1.0), {"centre": self._centre, "reach": self._reach, "cap": self._cap}

    def _likeliest(self) -> tuple[Floats, float]:
        released = average([self.releases[place] for place in self._counted])
        scores, ones = self._scores, np.ones_like(self._scores)
        terms = np.array([ones, levers(scores, self._centre, self._reach)]) / self._cap
        slopes = self._units * terms @ np.array([ones, scores - self._centre]).T / len(scores)
        noise = released.deviation**2 + self._units * self._variance * np.square(terms).mean(axis=1)
        seen = released.total - [0, self._fitted * self._variance / self._reach / self._cap]
        prior = np.diag([(0.05 + self._skew) ** -2, _SLOPE**-2])
        # Clipping cuts off a skewed label's long tail, and with it some of the slope.
        expected = np.array([0, _LOST_SLOPE * self._skew * self._variance**2])
        curvature = slopes.T / noise @ slopes + prior
        pull = slopes.T @ (seen / noise) + prior @ expected
        slope = max(1 + float(np.linalg.solve(curvature, pull)[1]), _LEAST_SLOPE)
        level = (pull[0] - curvature[0, 1] * (slope - 1)) / curvature[0, 0]
        return np.array([level + (1 - slope) * self._centre]), slope


@dataclass(frozen=True)
class _Asked:
    """An attempt, as it would have gone for the made-up people."""

    predicted: Floats  # each class's mean probability
    terms: Floats  # what each person would add to the last sum, if they had each class
    flattery: float  # what training adds to that sum


class RisksCorrection(Correction):
    """For classes. Each attempt asks for the residuals of the best correction so far.

    They flatten as the scores grow, so those of a timid model do not show how timid it is. What a
    correction would leave of them is worked out on made-up people who have such `scores`. A
    `settled` model's training has nearly calibrated it, unless the classes barely overlap.
    """

    def __init__(
        self,
        scores: Floats,
        units: float,
        fitted: float,
        shares: Floats,
        noise_multiplier: float,
        *,
        settled: bool,
    ) -> None:
        self._many, self._base = len(shares) > 2, np.log(shares)
        super().__init__(units, fitted, len(shares) if self._many else 1)
        if self._many:
            self._logits = _logits_like(scores, shares)
            spread = math.sqrt(np.square(scores).mean())
        else:
            self._logits, spread = np.outer(scores, [0, 1]), float(scores.std())
        self._scored = slice(0 if self._many else 1, None)
        self._timid = min(_TIMID_BY * max(spread - _USUAL_SPREAD, 0), _MOST_TIMID)
        # Stretching the logits about this centre leaves each class's mean probability as it is. A
        # timid model also overstates a rare class, so its centre is nearer to even odds.
        by_level, by_slope = _sensitivities(chances_of(self._logits), self._logits)
        self._centre = np.append(0, np.linalg.lstsq(by_level[1:, 1:], by_slope[1:])[0])
        self._centre *= 1 - self._timid
        self._change = np.zeros(len(self.best[0]) + 1)  # shifts, and then the slope's logarithm
        self._deviations = np.append(np.full_like(self.best[0], _LEVEL), _SLOPE)
        self._deviations *= _SETTLED if settled else 1
        self._noise = noise_multiplier * math.sqrt((2 + self._many) / SHORT_STAGE_ATTEMPTS)
        self._asked: list[_Asked] = []

    def next_attempt(self) -> tuple[tuple[Floats, float], dict[str, float]]:
        """Only a long reach shows that sure predictions are too sure, but it costs precision."""
        logits = self._corrected()
        if self._many:
            chances, gaps = chances_and_gaps(logits, self._base)
            centre, least, distances = 0.0, _MANY_CLASSES_REACH, leads(logits - self._base)
        else:
            chances = chances_of(logits)
            # Where a wrong score shows most in the residuals.
            centre, least = _centre_and_reach(logits[:, 1], chances.prod(axis=1) + 1e-12)
            gaps = chances_and_gaps(logits, np.array([0, centre]))[1]
            distances = logits[:, 1] - centre
        affordable = _SLOPE_NOISE * self._units * _mean_sum(chances * gaps**2) / self._noise
        enough = 1.5 * math.sqrt(np.square(distances).mean())
        return self.best, {"centre": centre, "reach": max(least, min(affordable, enough))}

    def _corrected(self) -> Floats:
        logits = self._logits - self._centre
        logits[:, self._scored] += self._change[:-1]
        return np.asarray(self._centre + math.exp(self._change[-1]) * logits)

    def _likeliest(self) -> tuple[Floats, float]:
        self._asked.append(self._latest_attempt())
        before = self._change.copy()
        limits = math.log(_LEAST_SLOPE), before[-1] + math.log(_FARTHEST)
        for _ in range(_STEPS):  # Gauss-Newton
            curvature, pull = self._normal_equations()
            step = np.linalg.solve(curvature, pull)
            self._change += step / max(np.abs(step).max() / _LONGEST_STEP, 1)
            self._change[-1] = np.clip(self._change[-1], *limits)
            if np.abs(step).max() < 1e-3:
                break
        deviations = curvature.diagonal() ** -0.5
        known = deviations[:-1].max() < _LEVEL_KNOWN and deviations[-1] < _SLOPE_KNOWN
        self.done = bool(known and np.abs(self._change - before).max() < _NEAR)
        slope = math.exp(self._change[-1])
        return slope * self._change[:-1] + (1 - slope) * self._centre[self._scored], slope

    def _latest_attempt(self) -> _Asked:
        logits, (_, settings) = self._corrected(), self.next_attempt()
        chances, gaps = chances_and_gaps(logits, self._base)
        if self._many:
            terms = levers(gaps, **settings)
        else:
            terms = (np.arange(2) - chances[:, 1:]) * levers(logits[:, 1:], **settings)
        fitted, reach = self._fitted * (len(self._base) - 1), settings["reach"]
        # Flatter scores keep less of what was fitted. Timid ones had fitted less than it says.
        return _Asked(chances.mean(axis=0), terms, fitted * min(self.best[1], 1) / reach)

    def _normal_equations(self) -> tuple[Floats, Floats]:
        logits, slope, scored = self._corrected(), math.exp(self._change[-1]), self._scored
        chances, stretched = chances_of(logits), logits - self._centre
        by_level, by_slope = _sensitivities(chances, stretched)
        of_levels = np.column_stack([slope * by_level[scored, scored], by_slope[scored]])
        deviations = self._deviations.copy()
        deviations[-1] += self._timid * (self._change[-1] >= 0)
        curvature, pull = np.diag(deviations**-2), -self._change / deviations**2
        for place in self._counted:
            asked, release = self._asked[place], self.releases[place]
            moved = chances * _centred(asked.terms, chances)
            of_last = np.append(slope * moved.mean(axis=0)[scored], _mean_sum(moved * stretched))
            slopes = self._units * np.vstack([of_levels, of_last])
            residuals = (chances.mean(axis=0) - asked.predicted)[scored]
            expected = self._units * np.append(residuals, _mean_sum(chances * asked.terms))
            misfit = release.total - expected
            misfit[-1] -= asked.flattery
            sampling = np.append(by_level.diagonal()[scored], _mean_sum(moved * asked.terms))
            # Every attempt has the same people, so their sampling error does not average out.
            noise = release.deviation**2 + len(self._counted) * self._units * sampling
            noise += np.square(_ROUGH * release.total)
            curvature += slopes.T / noise @ slopes
            pull += slopes.T @ (misfit / noise)
        return curvature, pull


def _centre_and_reach(scores: Floats, weights: Floats) -> tuple[float, float]:
    centre = float(np.average(scores, weights=weights))
    return centre, 1.5 * math.sqrt(np.average((scores - centre) ** 2, weights=weights)) + 1e-6


def _centred(values: Floats, chances: Floats) -> Floats:
    return np.asarray(values - (chances * values).sum(axis=1, keepdims=True))


def _mean_sum(values: Floats) -> float:
    return float(values.sum(axis=1).mean())


def _sensitivities(chances: Floats, logits: Floats) -> tuple[Floats, Floats]:
    """How each class's mean probability moves with each level, and as the `logits` stretch."""
    by_level = np.diag(chances.mean(axis=0)) - chances.T @ chances / len(chances)
    return by_level, (chances * _centred(logits, chances)).mean(axis=0)


def _logits_like(leading: Floats, shares: Floats) -> Floats:
    """Made-up people's logits, whose leads are `leading` and whose mean chances are `shares`."""
    leading = np.repeat(leading, 3)[:, None]
    draws = np.random.default_rng(0).standard_normal((len(leading), len(shares)))
    for _ in range(20):
        first = draws.argmax(axis=1, keepdims=True) == np.arange(len(shares))
        others = np.where(first, -np.inf, _SCATTER * leading * draws)
        top = logsumexp(others, axis=1, keepdims=True) - math.log(len(shares) - 1) + leading
        logits = np.log(shares) + np.where(first, top, others)
        draws += 0.3 * np.log(shares / chances_of(logits).mean(axis=0)).clip(-1, 1)
    return np.asarray(logits)

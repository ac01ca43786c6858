"""From several rounds' noised sums to one Newton step, and how far off it may be.

Near the answer, each round gives a view of it: its coefficients, plus its gradient over the
curvature. Their mean has less noise than any of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.jobs.estimate.sums import Sums
from hushfed.task.model import Floats

# In deviations of the curvature's noise. Along a direction with less than `_CLEAR`, the true
# curvature may be zero, and so the coefficient anything.
_FLOOR, _SHAPE_FLOOR, _CLEAR = 2.0, 2.5, 2.5
_LONGEST_SHAPE_MOVE = 0.6


@dataclass(frozen=True)
class RoundView:
    """One round's sums, and the coefficients at which they were taken, any baseline's last."""

    at: Floats
    sums: Sums


class Pooled:
    """The views' mean, with any baseline's shape profiled out.

    Attributes:
        at: The views' mean coefficients.
        directions, strengths: The eigenvectors and eigenvalues of the terms' curvature.
        moves: The Newton step along each direction.
        clear: Whether each direction's curvature stands out from the noise.
    """

    def __init__(self, views: Sequence[RoundView], weights: Floats, terms: int) -> None:
        def mean(part: str) -> Noised:
            found: list[Noised] = [getattr(view.sums, part) for view in views]
            deviation = float(np.linalg.norm(weights * [f.deviation for f in found]))
            return Noised(np.tensordot(weights, [f.total for f in found], 1), deviation)

        self.at = weights @ [view.at for view in views]
        self.gradient, self.curvature, self._spread = map(mean, ("gradient", "curvature", "spread"))
        curvature = self.curvature.total
        self._noise = noise = max(self.curvature.deviation, 1e-12 * np.abs(curvature).max())
        # The intercept is known best, so the shape is first made not to move the overall rate.
        self._level = curvature[0, terms:] / max(curvature[0, 0], _CLEAR * noise)
        centred = np.eye(len(curvature))
        centred[terms:, 0] = -self._level
        curvature, self._shape = centred @ curvature @ centred.T, centred[terms:]
        values, vectors = np.linalg.eigh(curvature[terms:, terms:])
        pulls = np.abs(vectors.T @ self._shape @ self.gradient.total) / _LONGEST_SHAPE_MOVE
        damped = np.maximum(values, np.maximum(pulls, _SHAPE_FLOOR * noise))
        self._shape_inverse = vectors / damped @ vectors.T
        self._drift = _denoised(curvature[:terms, terms:], self.at[:terms], noise)
        drawn = self._drift @ self._shape_inverse
        self._profile = centred[:terms] - drawn @ self._shape
        self.strengths, self.directions = np.linalg.eigh(
            curvature[:terms, :terms] - drawn @ self._drift.T
        )
        self.clear = self.strengths > _CLEAR * noise
        self.strengths = np.maximum(self.strengths, _FLOOR * noise)
        self.moves = self.directions.T @ self._profile @ self.gradient.total / self.strengths

    def step(self, moves: Floats) -> Floats:
        """The change in all coefficients, for these moves of the terms'."""
        own = self.directions @ moves
        rest = self._shape @ self.gradient.total - self._drift.T @ own
        shape = self._shape_inverse @ rest
        own[0] -= self._level @ shape
        return np.append(own, shape)

    def means(self, turn: Floats) -> Floats:
        """Each standardised term's mean among the rows, as weighted by their curvature."""
        curvature = self.curvature.total[0, : len(turn)]
        turned = curvature / max(curvature[0], self.curvature.deviation)
        return np.asarray(np.linalg.solve(turn.T, turned)[1:])

    def covariances(self, *, curved: bool) -> tuple[Floats, Floats, Floats]:
        """Along the clear directions: from sampling (Huber, 1967), from noise, and by the model.

        A curvature that is itself noisy widens the first two, as in Fieller's interval (1954).
        """
        doubt = np.where(self.clear, 2 * self._noise / self.strengths, 0)
        inverse = self.directions * (self.clear / self.strengths / np.sqrt(1 - doubt**2))
        to_terms = inverse @ self.directions.T @ self._profile
        values, vectors = np.linalg.eigh(self._spread.total)
        spread = vectors * np.maximum(values, 0) @ vectors.T
        travelled = float(np.square(self.moves[self.clear]).sum())
        noise = self.gradient.deviation**2 + travelled * self._noise**2 / 2
        by_model = self.directions * (self.clear / self.strengths) @ self.directions.T
        # Noise shortens the shape's steps, so as much again as its last may be left to go.
        left = to_terms[:, : len(inverse)] @ self._drift @ self.step(self.moves)[len(inverse) :]
        sampling = to_terms @ spread @ to_terms.T + np.outer(left, left)
        # Nor can a long step be trusted to have arrived.
        moves = self.moves * self.clear
        change = np.square(moves) @ self.strengths / max(self.curvature.total[0, 0], self._noise)
        sampling += curved * min(4 * change, 1) * self.directions * moves**2 @ self.directions.T
        return sampling, noise * to_terms @ to_terms.T, by_model


def pooled(views: Sequence[RoundView], terms: int, *, curved: bool, resampled: bool) -> Pooled:
    """Views count by their precision. One taken far from the answer is off by about its distance
    squared if the link is `curved`. With `resampled`, each round draws a unit's rows anew."""
    width = len(views[0].at)
    variances = np.array([view.sums.gradient.deviation**2 * width for view in views])
    if resampled:
        variances += max(float(np.mean([np.trace(v.sums.spread.total) for v in views])), 0)
    found = Pooled(views, _shares(1 / variances), terms)
    # First from the latest view alone, as the others' mean is only as good as the worst of them.
    answer = views[-1].at
    for _ in range(2):
        curvature = found.curvature.total
        gaps = np.array([view.at - answer for view in views])
        squares = np.maximum((gaps @ curvature * gaps).sum(axis=1), 0)
        errors = curved * (squares / 2) ** 2
        errors += np.square(gaps).sum(axis=1) * found.curvature.deviation**2 / math.sqrt(2)
        found = Pooled(views, _shares(1 / (variances + errors)), terms)
        answer = found.at + found.step(found.moves * found.clear)
    return found


def _denoised(drift: Floats, coefficients: Floats, noise: float) -> Floats:
    """How the terms' means change over follow-up. Those at most risk leave first, so that is mostly
    along the coefficients, and the rest is shrunk far more (James and Stein, 1961)."""
    along = np.append(0, coefficients[1:]) / max(float(np.linalg.norm(coefficients[1:])), 1e-9)
    main = np.outer(along, along @ drift)

    def shrunk(part: Floats, values: float) -> Floats:
        return part * max(1 - values * noise**2 / 2 / max(float(np.square(part).sum()), 1e-300), 0)

    return shrunk(main, 0.5 * drift.shape[1]) + shrunk(drift - main, 1.5 * drift.size)


def _shares(values: Floats) -> Floats:
    return np.asarray(values / values.sum())

"""The rounds at the coordinator: Newton's method on noised sums.

The first rounds come near the answer, and learn how to turn the terms so that all are alike in size
and unrelated: the noise then costs each the same. The later rounds keep that turn and the rows'
weights, so that they can be pooled.
"""

import math

import numpy as np

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.jobs.estimate.families import Baseline, Family
from hushfed.task.jobs.estimate.pooling import Pooled, RoundView, pooled
from hushfed.task.jobs.estimate.start import Start
from hushfed.task.jobs.estimate.sums import MAX_DEGREE, FittingQuery, NewtonSums, Sums
from hushfed.task.jobs.estimate.tails import Clip
from hushfed.task.jobs.job import Question
from hushfed.task.model import Floats
from hushfed.task.study import Study

ROUNDS = 12
# Shares of a round for the count, gradient, curvature, spread and lengths; by whether the family is
# bounded, and whether the round is among the first.
_SHARES = {
    (True, True): (0.03, 0.37, 0.6, 1e-6, 1e-6),
    (True, False): (0.008, 0.72, 0.23, 0.042, 1e-6),
    (False, True): (0.03, 0.22, 0.35, 1e-6, 0.4),
    (False, False): (0.01, 0.64, 0.15, 0.1, 0.1),
}
_MOST_STRETCH = 10  # of a term's spread. More would give a rare level's rows tiny weights
_LONGEST_MOVE = 1.0  # of a coefficient in one round, per spread of its term
_USUAL_EFFECT = 2.5  # a prior on a coefficient, per spread, which steers only where to ask next
_DAMPING = 3.0  # in deviations of the curvature's noise
_CURVATURE_NOISE = 0.015  # a bound that adds about twice this share of error costs nothing
_MOST_BLUR = 0.35  # the size of the curvature's noise, over its own, that needs no larger share
_LEAST_SIZES = {True: (0.6, 0.7), False: (0.75, 1.3)}  # of the reach, and of the curvature
_LAST_NEW_START = 8  # the last round after which a clip that proves too low is raised
_FIRST_ROUNDS, _SHORT_STEP = (2, 5), 0.5  # the fewest and the most; and a typical change of score


class Newton:
    """`turn` takes standardised terms to those that `coefficients` are for."""

    def __init__(self, study: Study, family: Family, start: Start) -> None:
        self._study, self._family, self._start = study, family, start
        self._terms = terms = len(start.scaling.centres)
        self._counts: list[Noised] = []
        self.views: list[RoundView] = []
        self.turn, self._settled = np.eye(terms), False
        later = (ROUNDS - _FIRST_ROUNDS[0]) * _SHARES[family.bounded, False][1]
        self._noise = start.noise / math.sqrt(later)  # in the pooled gradient, in clips
        events = start.rows * start.mean / self._noise
        self._degree = int(np.clip(math.log2(events + 1) - 5, 2, MAX_DEGREE)) * bool(start.pieces)
        self.coefficients = np.zeros(terms + self._degree)
        self.coefficients[0] = start.score
        self._longest = float(np.clip(2 * (start.rows / (750 * self._noise)) ** (1 / 3), 1.5, 100))
        self._weigh(math.inf)
        size = math.sqrt(terms)
        self._tail = Clip(6 * size, start.furthest * size, self._noise)

    @property
    def count(self) -> Noised:
        """Of the rows in a round that miss nothing."""
        precisions = np.array([count.deviation**-2 for count in self._counts])
        total = precisions @ [count.total for count in self._counts] / precisions.sum()
        return Noised(total, float(precisions.sum() ** -0.5))

    @property
    def bias(self) -> float:
        """The most that clipping clearly took from the gradient, or infinity."""
        if self._family.bounded:
            return 0.0
        return self._tail.bias(self._pooled_lengths())

    def baseline(self, coefficients: Floats) -> Baseline:
        assert self._start.pieces
        return Baseline(self._start.pieces, coefficients[self._terms :], self._longest)

    def pooled(self) -> Pooled:
        curved, resampled = bool(self._family.effect), bool(self._study.unit)
        return pooled(self.views, self._terms, curved=curved, resampled=resampled)

    def tempered(self, found: Pooled, moves: Floats, usual: float) -> Floats:
        """Moves that are not too long, drawn by their noise towards coefficients of `usual` size.

        Along a direction that the noise swamps, a curved link's steps would wander off for good.
        """
        if not self._family.effect:
            return moves
        sizes = np.abs(self.turn @ found.directions)[1:].max(axis=0).clip(0.7)
        doubt = np.square(sizes * found.gradient.deviation / found.strengths / usual)
        reached = (found.at + found.step(moves))[: self._terms]
        reached[0] -= self._start.score
        moves = moves - found.directions.T @ reached * doubt / (1 + doubt)
        return np.asarray(moves.clip(-_LONGEST_MOVE / sizes, _LONGEST_MOVE / sizes))

    def question(self) -> Question:
        query = FittingQuery(
            **dict(self._start.scaling),
            reach=self._reach,
            clip=self._clip,
            curvature=self._curvature,
            shares=self._later_shares if self._settled else _SHARES[self._family.bounded, True],
            pieces=self._start.pieces,
            degree=self._degree,
            longest=self._longest,
        )
        return Question(query, np.append(self.coefficients, self.turn), self._clip)

    def step(self, release: Noised) -> None:
        asked = self.question()
        assert isinstance(asked.query, FittingQuery)
        sums = NewtonSums(self._study, self._family, asked.query, asked.parameters).split(release)
        self._counts.append(sums.count)
        view = RoundView(self.coefficients, sums)
        if not self._settled:
            self._approach(view)
            return
        self.views.append(view)
        self._move(self.pooled())
        if self._family.bounded or len(self._counts) > _LAST_NEW_START:
            return
        if self._tail.bias(lengths := self._pooled_lengths()) > self._noise * self._clip:
            self._tail.update(lengths, self._rows, near=True, least=self._least_clip)
            self.views, self._settled = [], not self._tail.chasing

    def _approach(self, view: RoundView) -> None:
        """One of the first rounds. They end once the step is short and the clip steady."""
        found, done = Pooled([view], np.ones(1), self._terms), len(self._counts)
        information = max(found.curvature.total[0, 0], 3 * found.curvature.deviation)
        gain = np.square(found.moves) @ found.strengths
        by_noise = (found.gradient.deviation**2 / found.strengths).sum()
        near = gain - 2 * by_noise < _SHORT_STEP**2 * information
        self._move(found)
        self._turn(view.sums)
        self._weigh(information)
        fewest, most = _FIRST_ROUNDS
        if not self._family.bounded:
            near = done > 1 and (near or done >= most or not self._family.effect)
            change = self._tail.update(
                view.sums.lengths, self._rows, near=near, least=self._least_clip
            )
            near, fewest = near and 1 / 3 < change < 3, fewest + 1
            most = _LAST_NEW_START + 1 if self._tail.chasing else most
        self._settled = done >= most or (near and done >= fewest)

    @property
    def _clip(self) -> float:
        return self._reach if self._family.bounded else self._tail.value

    @property
    def _rows(self) -> float:
        if not self._counts:
            return self._start.rows
        return max(float(self.count.total[0]), self.count.deviation, 1)

    def _pooled_lengths(self) -> Noised:
        return average([view.sums.lengths for view in self.views])

    def _weigh(self, seen: float) -> None:
        """Tighter bounds mean less noise, and more rows whose weights waste some of their worth.

        `seen` is the intercept's curvature in the last round.
        """
        score, outcome = self.coefficients[:1], np.zeros(1)
        if self._family.log_link and not self._start.pieces:  # a step may have overshot
            score = score.clip(*np.log([self._start.mean, 3 * self._start.mean]))
        if self._start.pieces:
            most = min(
                math.exp(score.clip(-30, 30)[0]) * self.baseline(self.coefficients).cumulative[-1],
                self._longest,
            )
            outcome = self.baseline(self.coefficients).summed(outcome, outcome, np.array([most]))
        row, width = self._family.rows(score, outcome, np.ones(1)), self._terms + bool(self._degree)
        worst, steepest = float(row.worst[0]), max(float(row.steepest[0]), 1e-6)
        information = self._rows * (self._start.mean if self._start.pieces else steepest)
        information = min(information, 1.5 * seen)
        noise = (self._noise * worst) ** 2 * width / information  # over the sampling's variance
        size = min(0.69 * (0.45 / noise) ** (1 / 3), 1e3)
        # Where the model does not fit, weights change the answer. So they are kept as mild as the
        # noise allows, and mildest for counts and numbers, which seldom fit well.
        reach, size = (max(size, least) for least in _LEAST_SIZES[self._family.bounded])
        self._reach = reach * worst * math.sqrt(width) if self._family.effect else 1e15
        # A count's clip must let a rare event through, since that would not show in time.
        self._least_clip = min(reach, 3) * worst * math.sqrt(width) * self._family.log_link
        harmless = _CURVATURE_NOISE * information / self._noise
        self._curvature = min(max(1.55 * size * width * steepest, harmless), 1e15)
        # With many terms and few people, it is the curvature's noise that hides the coefficients.
        count, gradient, curvature, spread, lengths = _SHARES[self._family.bounded, False]
        blur = (
            self._noise
            * math.sqrt(2 * width * gradient / curvature)
            * self._curvature
            / information
        )
        more = float(np.clip(curvature * ((blur / _MOST_BLUR) ** 2 - 1), 0, 0.4 * gradient))
        self._later_shares = count, gradient - more, curvature + more, spread, lengths

    def _move(self, found: Pooled) -> None:
        moves, level = found.moves, 0.0
        if self._family.log_link and not self.views:
            # The rate as a whole can be put right at once, however far off it is.
            own = found.gradient.total[0] / max(
                found.curvature.total[0, 0], 3 * found.curvature.deviation
            )
            ratio = float(np.clip(1 + own, 0.1, 20))
            moves, level = (moves - own * found.directions[0]) / max(ratio, 1), math.log(ratio)
        if len(self.views) < 2:  # the weakest directions seem weaker than they are, and overshoot
            moves = moves / (1 + _DAMPING * found.curvature.deviation / found.strengths)
        step = found.step(self.tempered(found, moves, _USUAL_EFFECT))
        if self._family.effect:
            step[: self._terms] -= self._overshoot(found, step[: self._terms])
        self.coefficients = found.at + step
        self.coefficients[0] += level

    def _overshoot(self, found: Pooled, step: Floats) -> Floats:
        """The part of a step that would take a group's score too far.

        For a group with r times its expected events, Newton's step is r − 1 and the right one is
        log r. Steps back are at most 1 each, so the rounds would end before they undid that.
        """
        jumps = np.divide(self._start.jumps, self._start.scaling.spreads[:-1])
        changes = (self.turn @ step)[1:] * jumps
        excess = (changes - np.arcsinh(changes)) / np.where(jumps, jumps, 1)
        centred = np.append(-excess @ found.means(self.turn), excess)
        return np.asarray(np.linalg.solve(self.turn, centred))

    def _turn(self, sums: Sums) -> None:
        """Centre and whiten the terms, weighted by their curvature, as far as the noise allows."""
        terms, noise = self._terms, sums.curvature.deviation
        curvature = sums.curvature.total[:terms, :terms]
        prior = 1.5 * noise * math.sqrt(terms)
        moments = (curvature + prior * np.eye(terms)) / (max(curvature[0, 0], 0) + prior)
        means = moments[0, 1:].clip(-10, 10)
        values, vectors = np.linalg.eigh(moments[1:, 1:] - np.outer(means, means))
        centred = self.turn[0, 1:] - means  # the first column stays all ones
        inner = self.turn[1:, 1:]
        left, stretches, right = np.linalg.svd(inner @ vectors / np.sqrt(values.clip(0.05)))
        stretched = left * stretches.clip(1e-4, _MOST_STRETCH) @ right
        turn = np.eye(terms)
        turn[1:, 1:], turn[0, 1:] = stretched, centred @ np.linalg.solve(inner, stretched)
        own = np.linalg.solve(turn, self.turn @ self.coefficients[:terms])
        self.turn, self.coefficients = turn, np.append(own, self.coefficients[terms:])

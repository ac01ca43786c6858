"""From noised gradient sums to the additive model's tables.

A round's gradient is taken at the latest coefficients, so one Newton step from them is a noisy view
of the best ones. Steps with momentum carry the coefficients to where those views are true. The
model is their mean, moved towards the mean of all the views, as shrunk by priors that are learned
from those views too.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, ndtri

from hushfed.dp.mechanisms.adaptive import AdaptiveClip
from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.errors import InputError
from hushfed.task.jobs.job import Question
from hushfed.task.jobs.result import Arrays
from hushfed.task.jobs.train.additive.basis import basis_for
from hushfed.task.jobs.train.additive.gradients import Places, round_parameters
from hushfed.task.jobs.train.additive.pairs import KEPT_PAIRS, Pair, likely_pairs, with_pairs
from hushfed.task.jobs.train.additive.priors import learned_priors, weights_for, worth_asking
from hushfed.task.jobs.train.additive.signal import Signal
from hushfed.task.jobs.train.gradients import TrainingQuery
from hushfed.task.jobs.train.metrics.estimate import Overfit
from hushfed.task.model import Floats
from hushfed.task.study import Study

# All found by trial. The variance of a score that is expected before any release, in logits or in
# a label's variances; and that of all pairs, as a share of it.
_CLASSES_VARIANCE, _REGRESSION_VARIANCE, _PAIRS_SHARE = 1.5, 0.3, 0.15
_FIRST_STEP, _MOMENTUM = 0.5, 0.8
_LAST_STEP = 1.3  # times a coefficient's own, which is shorter where a whole one would overshoot
# The share of the rounds over which a faint coefficient settles.
_CLASSES_MEMORY, _REGRESSION_MEMORY = 0.8, 0.6
_OVERSHOOT, _SHORTER, _CLEAR_SWING = -0.4, 0.75, 30  # a cosine, a factor, and noise variances
_LESSONS = 20  # how often in a run the priors are learned again
# As shares of the rounds: when the search for pairs begins, and how long it takes.
_SEARCH_AT, _SEARCH_FOR = 0.2, 0.07
_PAIRS_FROM_STRENGTH, _PAIRS_FROM_ROUNDS = 500, 10
# Priors and pairs are chosen from the same rows. On made-up tables with no signal, that made the
# model fit up to this many times as much of their noise as its count of parameters says.
_CHOSEN_TOO = 1.7
_LEAST_CLIP = 1e-3
_NORMAL = ndtri((np.arange(50) + 0.5) / 50)
SETTLED_AFTER = 30  # rounds


@dataclass
class _Coefficients:
    """Each array has a value for each coefficient on its last axis, with the intercept last."""

    values: Floats
    mean: Floats  # of the values so far, in which later ones count for more
    velocity: Floats
    gradient: Floats  # the latest
    views: Floats  # their sum, each times its precision
    precision: Floats
    prior: Floats  # a variance, the same for every score
    step: Floats

    @classmethod
    def unseen(cls, scores: int, prior: Floats, step: float) -> "_Coefficients":
        values, mean, velocity, gradient, views, precision = np.zeros((6, scores, len(prior)))
        steps = np.full_like(prior, step)
        return cls(values, mean, velocity, gradient, views, precision + 1e-9, prior, steps)


@dataclass(frozen=True)
class _Round:
    """What a round asks for: the gradient `at` these coefficients, in the functions `used`."""

    at: Floats
    weights: Floats
    used: Places | None  # or all
    asked: Floats  # 1 for each function that is used, and 0 for the others


class AdditiveTrainer:
    """`curves` has a term for each column, and `base` is the scores of a model that has none."""

    def __init__(self, study: Study, curves: Encoding, base: Floats, signal: Signal) -> None:
        self._study, self._curves, self._signal = study, curves, signal
        self.steps, self.clip = 0, signal.first_clip
        self._variance = _CLASSES_VARIANCE if study.classes else _REGRESSION_VARIANCE
        columns = len(curves.terms)
        self._lay_out([], np.full(columns, self._variance / columns))
        self._now = _Coefficients.unseen(study.scores, self._first_priors(), _FIRST_STEP)
        self._now.values[:, -1] = base

        # The plan is fixed, so without a search those rounds are ordinary ones.
        strong = signal.strength / study.scores >= _PAIRS_FROM_STRENGTH
        wanted = strong and columns > 1 and study.rounds >= _PAIRS_FROM_ROUNDS
        start = int(study.rounds * _SEARCH_AT)
        self._search = range(start, start + wanted * round(study.rounds * _SEARCH_FOR))

    def question(self, rows_per_unit: int) -> Question:
        this = self._round
        query = TrainingQuery(
            encoding=self.encoding,
            clip=1,  # the weights are over the clip, so that the query's text seldom changes
            count_share=self._signal.count_share,
            rows_per_unit=rows_per_unit,
            thinning=self._signal.thinning,
            used=None if this.used is None else len(this.used),
        )
        parameters = round_parameters(this.at, this.weights / self.clip, this.used)
        return Question(query, parameters, self.clip)

    def step(self, gradient_sum: Noised) -> None:
        now, signal, this, change = self._now, self._signal, self._round, 1.0
        del self._round
        if signal.count_share:
            quantile = signal.quantile(this.weights, float(np.square(now.values[:, :-1]).sum()))
            adaptive = AdaptiveClip(1, signal.count_share, quantile, rate=1)
            gradient_sum, adaptive = adaptive.split(gradient_sum, signal.rows)
            change = min(max(adaptive.clip, 3 / 4), 4 / 3)
        unit = self.clip / (signal.rows * this.weights * signal.curvature)
        gradient = np.zeros_like(unit)
        gradient[:, this.asked > 0] = gradient_sum.total.reshape(len(unit), -1)
        gradient *= unit
        variance = np.square(gradient_sum.deviation * unit)
        variance += signal.sampling(self.clip) * (1 / signal.rate - 1)
        now.views += (this.at - gradient) * this.asked / variance
        now.precision += this.asked / variance
        if self.steps not in self._search:
            self._move(gradient, variance, this)
            self.clip = max(self.clip * change, _LEAST_CLIP)
        self.steps += 1
        if self._search and self.steps == self._search.start:
            self._try_pairs()
        elif self._search and self.steps == self._search.stop:
            self._keep_best_pairs()
        elif self.steps not in self._search and not self.steps % self._rounds_per_lesson:
            self._learn_priors()

    @property
    def average(self) -> Floats:
        """The model so far: each score's value in each cell of its tables, then the intercept."""
        return self._basis.tables(self._coefficients()).T.ravel()

    @property
    def fitted(self) -> int:
        """How many parameters training has in effect fitted to each score (Efron, 2004)."""
        return round(float(self._kept().sum()) / self._study.scores)

    def overfit(self, mu: float) -> Overfit:
        """How far the model may flatter itself on the units that it was trained on."""
        spread = math.sqrt(np.square(self._coefficients()[:, :-1]).sum(axis=1).mean())
        return Overfit(self.fitted, mu, max(spread / _CHOSEN_TOO, 1e-9))

    def state(self) -> Arrays:
        return {f"additive.{name}": values for name, values in vars(self._now).items()} | {
            "additive.pairs": np.array(self._pairs, np.int64).reshape(-1, 2),
            "additive.expected": self._expected,
            "position": np.array([self.steps, self.clip]),
        }

    def restore(self, arrays: Arrays) -> None:
        pairs = [(first, second) for first, second in arrays["additive.pairs"].tolist()]
        self._lay_out(pairs, arrays["additive.expected"])
        self._now = _Coefficients(*(arrays[f"additive.{f.name}"].copy() for f in fields(self._now)))
        if self._now.values.shape != (self._study.scores, self._basis.size):
            raise InputError("the checkpoint does not fit the model")
        vars(self).pop("_round", None)
        self.steps, self.clip = int(arrays["position"][0]), float(arrays["position"][1])

    def _lay_out(self, pairs: list[Pair], expected: Floats) -> None:
        """`expected` is the variance of each term, before any release."""
        self._pairs, self._expected = pairs, expected
        self.encoding = with_pairs(self._curves, pairs)
        self._basis = basis_for(self.encoding)

    @property
    def _rounds_per_lesson(self) -> int:
        return max(round(self._study.rounds / _LESSONS), 1)

    def _first_priors(self) -> Floats:
        return np.append(self._basis.shares * self._expected[self._basis.term], self._variance)

    def _coefficients(self) -> Floats:
        now = self._now
        likeliest = self._kept() * now.views / now.precision
        found = now.mean + _LAST_STEP * now.step * (likeliest - now.mean)
        if len(self._study.classes or ()) == 2:
            # Bolder scores would raise the mean risk of a rare class, which training had right.
            before, after = (np.linalg.norm(c[0, :-1]) * _NORMAL for c in (now.mean, found))
            wanted = _mean_logit(found[0, -1] + before)
            for _ in range(8 * bool(after[-1] > before[-1])):
                found[0, -1] += wanted - _mean_logit(found[0, -1] + after)
        return found

    @cached_property
    def _round(self) -> _Round:
        """Most functions have next to no weight. Sending them would take longer than all else."""
        weights, ahead = self._weights(), self._now.values + _MOMENTUM * self._now.velocity
        # A search gives no weight to the model so far, and still needs its scores.
        wanted = np.any(ahead[:, :-1], axis=0) & (self.steps in self._search)
        used = worth_asking(weights, np.append(wanted, True))
        asked = np.ones_like(weights) if used is None else np.bincount(used).astype(float)
        return _Round(ahead * asked, weights / np.linalg.norm(weights * asked), used, asked)

    def _weights(self) -> Floats:
        priors, noise = self._now.prior, self._signal.noise(self.clip)
        if self.steps in self._search:  # its few rounds go to the pairs alone
            priors = np.where(
                np.append(self._basis.term >= len(self._curves.terms), False), priors, 1e-12
            )
            noise *= self._study.rounds / len(self._search)
        return weights_for(priors, noise)

    def _uncertainty(self) -> Floats:
        return 1 / self._now.precision + self._signal.sampling(self.clip)

    def _kept(self) -> Floats:
        """The share of each coefficient's mean view that is likely to be true."""
        kept = self._now.prior / (self._now.prior + self._uncertainty())
        kept[:, -1] = 1
        return kept

    def _move(self, gradient: Floats, variance: Floats, this: _Round) -> None:
        """One of Nesterov's steps on the loss and the prior, shorter for a fainter coefficient."""
        now, rounds = self._now, self._study.rounds
        ridge = (variance / rounds + self._signal.sampling(self.clip)) / now.prior
        # Noise in the scores flattens a classifier's gradients, so its steps must not let in much.
        blur = (variance / rounds / (1 + ridge)).sum(axis=1, keepdims=True)
        classes = self._study.classes
        brake = (ridge + blur / 2) * _CLASSES_MEMORY if classes else ridge * _REGRESSION_MEMORY
        damping = 1 / (1 + now.step * brake * rounds / (1 - _MOMENTUM))
        ridge[:, -1] = 0
        gradient = gradient + ridge * this.at
        self._shorten_steps(gradient, variance, damping * this.asked)
        now.gradient = gradient
        now.velocity = _MOMENTUM * now.velocity - now.step * damping * gradient
        now.velocity *= this.asked
        now.values = (now.values + now.velocity) * this.asked
        now.mean += (now.values - now.mean) * 3 / (self.steps + 3)  # Shamir and Zhang, ICML 2013

    def _shorten_steps(self, gradient: Floats, variance: Floats, damping: Floats) -> None:
        """Columns that are alike overshoot together, and the others need not slow down for them."""
        now = self._now
        # A step cannot take away more loss than there is (Polyak, 1969).
        gains = now.step * damping * (gradient**2 - variance) / self._signal.row_variance(self.clip)
        if (excess := gains.sum()) > 1:
            now.step /= excess ** _blame(gradient**2, variance)
        swing = gradient * now.gradient
        lengths = np.sqrt((damping * gradient**2).sum() * (damping * now.gradient**2).sum())
        if (damping * swing).sum() < _OVERSHOOT * lengths:
            blame = _blame(-swing, variance)
            now.step *= _SHORTER**blame
            now.velocity *= 0.5**blame

    def _learn_priors(self) -> Floats:
        """Returns the signal in each term."""
        views, variances = self._now.views / self._now.precision, self._uncertainty()
        self._now.prior[:-1], signal = learned_priors(
            self._basis, self._expected, views[:, :-1], variances[:, :-1]
        )
        return signal

    def _try_pairs(self) -> None:
        self._learn_priors()
        curves = self._now
        importance = np.bincount(self._basis.term, np.square(curves.values[:, :-1]).mean(axis=0))
        pairs, shares = likely_pairs(importance.astype(float), self._study.scores)
        self._lay_out(pairs, np.append(self._expected, _PAIRS_SHARE * self._variance * shares))
        step = float(np.median(curves.step))
        self._now = _Coefficients.unseen(self._study.scores, self._first_priors(), step)
        places = np.append(np.arange(len(curves.prior) - 1), -1)
        for name, values in vars(self._now).items():
            values[..., places] = getattr(curves, name)

    def _keep_best_pairs(self) -> None:
        columns = len(self._curves.terms)
        best = np.sort(np.argsort(-self._learn_priors()[columns:], kind="stable")[:KEPT_PAIRS])
        terms = np.append(np.arange(columns), columns + best)
        kept = np.append(np.isin(self._basis.term, terms), True)
        self._now = _Coefficients(*(values[..., kept] for values in vars(self._now).values()))
        self._now.gradient[:] = 0
        self._lay_out([self._pairs[n] for n in best], self._expected[terms])


def _blame(squares: Floats, variance: Floats) -> Floats:
    """For each coefficient, from 0 if noise explains its squares to 1 if it clearly does not."""
    return np.asarray(np.clip((squares / variance).mean(axis=0) / _CLEAR_SWING, 0, 1))


def _mean_logit(logits: Floats) -> float:
    """The logit of their mean probability."""
    return float(logit(np.clip(expit(logits).mean(), 1e-9, 1 - 1e-9)))

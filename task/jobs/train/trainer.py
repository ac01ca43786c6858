"""From noised gradient sums to a model."""

import math

import numpy as np

from hushfed.dp.mechanisms.adaptive import AdaptiveClip, default_count_share
from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.optimizer.plain import SGD, Adam
from hushfed.task.errors import InputError
from hushfed.task.jobs.job import Question
from hushfed.task.jobs.result import Arrays
from hushfed.task.jobs.train.gradients import TrainingQuery
from hushfed.task.jobs.train.metrics.estimate import Overfit
from hushfed.task.model import Vector
from hushfed.task.models.predictor import Predictor
from hushfed.task.study import Study


class Trainer:
    """Steps the parameters, and averages them, which cancels much of the noise.

    `units` is a noised count, so whatever is chosen from it costs no further privacy. `variance` is
    the label's, for one score.
    """

    def __init__(
        self,
        predictor: Predictor,
        noise_multiplier: float,
        units: float,
        start: Vector | None,
        variance: float,
    ) -> None:
        study, self.encoding = predictor.study, predictor.encoder.encoding
        initial = np.asarray(predictor.model.initial_parameters())
        if initial.ndim != 1 or not np.isfinite(initial).all():
            raise InputError("the model's initial parameters must be one flat, finite vector")
        self._dtype = np.float32 if initial.dtype == np.float32 else np.float64
        self.parameters: Vector = (initial if start is None else start).astype(self._dtype)
        self._average = self.parameters.astype(np.float64)
        self.steps, self._variance = 0, variance
        # A built-in model settles early, so about the last quarter of its rounds are averaged.
        self._decay = max(0.0, 1 - (20 if study.custom else 4) / study.rounds)
        # The sample's true size is private, so divide by the size that the count predicts.
        self._divisor = study.sampling_rate * (1 - study.held_out_share) * units

        # The whole run's signal over its noise. Where it is strong, clip less, since clipping
        # biases the model; where it is weak, clip more and take shorter steps. The constants
        # were chosen by trial on real tables, for the median AUC and R².
        noise = noise_multiplier * math.sqrt(len(initial) / study.rounds)
        strength = 1.0 if study.custom else self._divisor / noise / 100
        self.clip = study.clip or round(min(max(strength**0.4, 0.5), 3.0), 2)
        self._quantile = study.clip_quantile
        share = default_count_share(noise_multiplier, self._divisor)
        self.count_share = share if study.adaptive_clipping else None
        for_noise = min(max(math.sqrt(strength), 0.4), 2.0)
        # Fewer rounds than the default need longer steps to get as far.
        for_rounds = min(math.sqrt(200 / study.rounds), 3.0)
        # Adam moves every weight by about the rate, and a score by √inputs times that.
        usual = 0.3 / math.sqrt(max(predictor.encoder.width, 1))
        rate = study.learning_rate or usual * for_noise * for_rounds
        adam = study.optimizer == "adam"
        self._optimizer = Adam(rate, study.momentum) if adam else SGD(rate, study.momentum)
        self._predictor, self._noise_multiplier, self._rate = predictor, noise_multiplier, rate

    @property
    def fitted(self) -> float:
        """How many parameters training in effect fits to each score.

        Noise limits that. So does the run's length, for a linear model's rare categories: Adam
        moves a weight by its rate times the gradient's mean over its deviation.
        """
        study, width = self._predictor.study, self._predictor.encoder.width
        most = min(training_mu(study, self._noise_multiplier), 1)
        if (study.model, study.optimizer) != ("linear", "adam"):
            return width * most
        levels = np.array([len(codes) for codes in self.encoding.categories.values()])
        curvature = self._divisor * self._variance / levels.clip(1)
        deviation = np.sqrt(curvature + (self._noise_multiplier * self.clip) ** 2)
        reached = -np.expm1(-self._rate * self.steps * curvature / deviation)
        return float((width - levels.sum()) * most + levels @ np.minimum(reached, most))

    def question(self, rows_per_unit: int) -> Question:
        query = TrainingQuery(
            encoding=self.encoding,
            clip=self.clip,
            count_share=self.count_share,
            rows_per_unit=rows_per_unit,
        )
        return Question(query, self.parameters, self.clip)

    def step(self, gradient_sum: Noised) -> None:
        if self.count_share:
            adaptive = AdaptiveClip(self.clip, self.count_share, self._quantile)
            gradient_sum, adaptive = adaptive.split(gradient_sum, self._divisor)
            self.clip = adaptive.clip
        self.parameters = self._optimizer.step(self.parameters, gradient_sum.total / self._divisor)
        self.steps += 1
        weight = (1 - self._decay) / (1 - self._decay**self.steps)
        self._average += weight * (self.parameters - self._average)

    def state(self) -> Arrays:
        own = {"parameters": self.parameters, "average": self._average}
        optimizer = {f"optimizer.{key}": np.asarray(v) for key, v in self._optimizer.state.items()}
        return own | optimizer | {"position": np.array([self.steps, self.clip])}

    def restore(self, arrays: Arrays) -> None:
        if arrays["parameters"].shape != self.parameters.shape:
            raise InputError("the checkpoint does not fit the model")
        self.parameters, self._average = arrays["parameters"], arrays["average"].copy()
        self.steps, self.clip = int(arrays["position"][0]), float(arrays["position"][1])
        for key, values in arrays.items():
            if key.startswith("optimizer."):
                self._optimizer.state[key.removeprefix("optimizer.")] = values

    @property
    def average(self) -> Vector:
        return self._average.astype(self._dtype)


def training_mu(study: Study, noise_multiplier: float) -> float:
    """About how far one unit moves all of training, in noise deviations (Bu et al., 2020)."""
    return study.sampling_rate * math.sqrt(study.rounds) / noise_multiplier


def overfit_of(predictor: Predictor, noise_multiplier: float) -> Overfit:
    """How far the model may flatter itself on the units that it was trained on."""
    study = predictor.study
    return Overfit(predictor.size // study.scores, training_mu(study, noise_multiplier))

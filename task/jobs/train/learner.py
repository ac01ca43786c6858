"""What the coordinator makes of the releases. It sees only noised totals."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.server.rounds.checkpoint import Arrays
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.encoding.fitting import EncodingFit
from hushfed.task.errors import InputError
from hushfed.task.jobs.train.evaluation import Estimate, bins_for
from hushfed.task.jobs.train.queries import Query, Statistics
from hushfed.task.jobs.train.trainer import Trainer
from hushfed.task.model import Model, Vector
from hushfed.task.protocol.plan import Plan, Purpose


class Learner:
    """Chooses each query from the releases so far, and takes in its answer.

    `noise_factor` gives the noise to expect, over the plan's.
    """

    def __init__(
        self, plan: Plan, model: Model | None, noise_factor: Callable[[], float] = lambda: 1
    ) -> None:
        self._plan, self._study, self._loudness = plan, plan.study, noise_factor
        self.statistics = Statistics(plan.study, model)
        self.start: Vector | None = None
        self._answers: dict[Purpose, list[Noised]] = {"survey": [], "scales": [], "evaluation": []}
        self._fit: EncodingFit | None = None
        self._trained: tuple[Encoding, Trainer] | None = None

    def query(self, purpose: Purpose) -> tuple[Query, Vector | None] | None:
        """The next query and the parameters that it is about; `None` if there is no need."""
        if purpose == "survey":
            return Query(purpose=purpose), None
        if purpose == "scales":
            rulers = self.fit.rulers()
            return (Query(purpose=purpose, rulers=rulers), None) if rulers else None
        if purpose == "training":
            clip, share = self.trainer.clip, self.trainer.count_share
            query = Query(purpose=purpose, encoding=self.encoding, clip=clip, count_share=share)
            return query, self.trainer.parameters
        query = Query(purpose=purpose, encoding=self.encoding, bins=self._bins())
        return query, self.trainer.average

    def absorb(self, purpose: Purpose, answer: Noised) -> None:
        if purpose == "training":
            self.trainer.step(answer)
            return
        self._answers[purpose].append(answer)
        if purpose == "scales":
            self.fit.absorb(answer)

    def state(self) -> Arrays:
        """The short releases themselves, and what training has made of its own."""
        arrays = {
            f"{purpose}.{index}": np.append(answer.total, answer.deviation)
            for purpose, answers in self._answers.items()
            for index, answer in enumerate(answers)
        }
        return arrays | (self.trainer.state() if self._trained else {})

    def restore(self, arrays: Arrays) -> None:
        for purpose, answers in self._answers.items():
            while (saved := arrays.get(f"{purpose}.{len(answers)}")) is not None:
                self.absorb(purpose, Noised(saved[:-1], float(saved[-1])))
        if "parameters" in arrays:
            self.trainer.restore(arrays)

    @property
    def fit(self) -> EncodingFit:
        if self._fit is None:
            if not self._answers["survey"]:
                raise InputError("every attempt at the survey was lost, so the run cannot go on")
            self._fit = EncodingFit(self._study, self._answers["survey"])
        return self._fit

    @property
    def encoding(self) -> Encoding:
        return self._training()[0]

    @property
    def trainer(self) -> Trainer:
        return self._training()[1]

    def metrics(self) -> dict[str, Estimate]:
        if not self._answers["evaluation"]:
            return {}
        predictor = self.statistics.predictor(self.encoding)
        scores = self.statistics.scores(predictor, self.trainer.average, self._bins())
        return scores.estimates(average(self._answers["evaluation"]))

    def _training(self) -> tuple[Encoding, Trainer]:
        if self._trained is None:
            encoding = self.fit.encoding()
            predictor = self.statistics.predictor(encoding)
            training = self._plan.training
            heard = replace(training, noise_multiplier=training.noise_multiplier * self._loudness())
            trainer = Trainer(predictor, heard, self.fit.count, self.start)
            self._trained = encoding, trainer
        return self._trained

    def _bins(self) -> int:
        release = self._plan.release("evaluation")
        deviation = release.noise_multiplier / math.sqrt(release.count) if release else 0
        classes = len(self._study.classes or "12")
        return bins_for(self.fit.count * self._study.holdout, deviation * self._loudness(), classes)

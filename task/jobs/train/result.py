"""A trained model, with what is known of how good it is."""

import math
from dataclasses import asdict
from functools import cached_property
from typing import Any

from hushfed.task.data.records import Records
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.errors import InputError
from hushfed.task.figures import figure
from hushfed.task.jobs.result import Arrays, Display, JobResult, Section
from hushfed.task.jobs.screening.outcome import Screened
from hushfed.task.jobs.train.additive.sections import sections
from hushfed.task.jobs.train.additive.stored import stored_arrays
from hushfed.task.jobs.train.metrics.estimate import Estimate
from hushfed.task.jobs.train.metrics.exact import exact_metrics
from hushfed.task.jobs.train.metrics.query import EVALUATION
from hushfed.task.jobs.train.risk_groups import RiskGroup
from hushfed.task.jobs.train.sections import calibration_section, weights_section
from hushfed.task.model import Model, Vector
from hushfed.task.models.predictor import Predictor
from hushfed.task.models.terms import Terms
from hushfed.task.study import Study
from hushfed.task.validation import Document

METRIC_NAMES = {
    "people": "people who took part",
    "rate": "outcome's rate",
    "auc": "AUC",
    "brier": "Brier score",
    "calibration": "predicted over observed",
    "accuracy": "accuracy",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "r2": "R²",
}


class TrainingFacts(Document):
    encoding: Encoding
    decision_weights: tuple[float, ...] | None = None
    rows_per_unit: int | None = None
    uncalibrated: bool = False  # the run ended before its scores could be corrected
    beats_guessing: bool | None = None  # as far as the private metrics show
    private_metrics: dict[str, Estimate] = {}
    risk_groups: tuple[RiskGroup, ...] = ()
    test_metrics: dict[str, float] | None = None
    unlearned: tuple[str, ...] = ()
    faint: bool = False  # the noised count of units could be zero
    screening: Screened | None = None


class TrainedModel(JobResult):
    figures_from = EVALUATION

    def __init__(
        self, study: Study, facts: TrainingFacts, parameters: Vector, custom: Model | None
    ) -> None:
        self._study, self._facts, self._parameters, self._custom = study, facts, parameters, custom
        self._additive = study.model == "additive"

    @property
    def facts(self) -> TrainingFacts:
        return self._facts

    def arrays(self) -> Arrays:
        if self._additive:
            return stored_arrays(self.facts.encoding, self._parameters, self._study.scores)
        return {"parameters": self._parameters}

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        return {"importance": self._terms.importance()} if self._additive else {}

    def terms(self) -> Terms:
        if not self._additive:
            raise InputError(
                f"only an additive model has terms and importances, and this run's model is "
                f'{self._study.model}. Train with model = "additive"'
            )
        return self._terms

    @cached_property
    def _terms(self) -> Terms:
        return Terms(self._study, self.facts.encoding, self._parameters)

    @property
    def parameters(self) -> Vector:
        return self._parameters

    @property
    def decision_weights(self) -> tuple[float, ...] | None:
        return self.facts.decision_weights

    @property
    def encoding(self) -> Encoding:
        return self.facts.encoding

    def fitted(self) -> tuple[Predictor, Vector]:
        return self._predictor, self._parameters

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._study, self.facts.encoding, self._custom)

    def tested_on(self, rows: Records) -> "TrainedModel":
        metrics = exact_metrics(*self.fitted(), rows, self.facts.decision_weights)
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        facts = self.facts.model_copy(update={"test_metrics": finite})
        return TrainedModel(self._study, facts, self._parameters, self._custom)

    def summary(self) -> dict[str, Any]:
        facts = self.facts
        private = {
            name: {key: v for key, v in asdict(estimate).items() if key != "guess" or v is not None}
            for name, estimate in facts.private_metrics.items()
        }
        test = {} if facts.test_metrics is None else {"test": facts.test_metrics}
        return {
            "metrics": {"private": private} | test,
            "unlearned": list(facts.unlearned),
            "faint": facts.faint,
        }

    def warnings(self) -> dict[str, str]:
        facts = self.facts
        found = facts.screening.warnings() if facts.screening else {}
        if facts.faint:
            found["no_usable_rows"] = (
                "The noise hides whether any row was usable. Run `hushfed check` at the sites."
            )
        if facts.unlearned:
            found["unlearned"] = (
                f"Too few records to learn {', '.join(facts.unlearned)}: declare them in a study."
            )
        if facts.uncalibrated:
            found["uncalibrated"] = (
                "The run ended before its predictions were calibrated. Trust their order, and not "
                "their values."
            )
        if facts.beats_guessing is False:
            found["may_not_beat_guessing"] = (
                "This model may be no better than guessing, or worse: the private metrics cannot "
                "show otherwise. That takes more people, a larger ε or columns that tell more."
            )
        return found

    def display(self) -> Display:
        facts = self.facts
        estimates, exact = facts.private_metrics, facts.test_metrics or {}
        columns = {
            "private (95% interval)": {
                name: estimate_text(name, e) for name, e in estimates.items()
            },
            "guessing": {
                name: figure(e.guess) for name, e in estimates.items() if e.guess is not None
            },
            "test file, exact": {name: figure(value) for name, value in exact.items()},
        }
        shown = {title: figures for title, figures in columns.items() if figures}
        return Display(
            action=f"Trained a model ({self._study.model})",
            title="How good the model is",
            header=["", *shown],
            rows=[
                [self._title(name), *(figures.get(name, "") for figures in shown.values())]
                for name in METRIC_NAMES
                if name in estimates or name in exact
            ],
            explanation=self._explanation() + (" The test file is not protected." if exact else ""),
            sections=[calibration_section(self._study, facts.risk_groups), *self._relies_on()],
        )

    def _relies_on(self) -> list[Section]:
        if self._additive:
            return sections(self._terms)
        return [weights_section(self._study, self.facts.encoding, self._parameters)]

    def _title(self, metric: str) -> str:
        if metric == "people" and not self._study.unit:
            return "rows that took part"
        classes = self._study.classes
        return (
            f"share that are {classes[1]}" if metric == "rate" and classes else METRIC_NAMES[metric]
        )

    def _explanation(self) -> str:
        if not self.facts.private_metrics:
            return "The run has no private estimate."
        whom = (
            "and for which units were held out"
            if self._study.held_out_share
            else "who happened to take part, and the model's edge on those it was trained on"
        )
        return (
            f"The intervals are for new people like these. They allow for the noise, {whom}. "
            "Guessing knows only the outcome's rate or mean. Lower is better for the Brier score "
            "and for errors, and 1 is right for predicted over observed."
        )


def estimate_text(name: str, estimate: Estimate) -> str:
    """A figure that is withheld shows as whatever is known of its range."""
    low, high = (
        f"{end:,.0f}" if name == "people" and end is not None else figure(end)
        for end in (estimate.low, estimate.high)
    )
    if estimate.value is not None:
        value = f"about {estimate.value:,.0f}" if name == "people" else figure(estimate.value)
        return f"{value} ({low} to {high})"
    if estimate.low and estimate.high is None:
        return f"at least {low}"
    if estimate.low is None and estimate.high not in (None, 1):
        return f"at most {high}"
    if estimate.low in (None, 0) and estimate.high in (None, 1):
        return "too few people to tell"
    return f"too few people to tell ({low} to {high})"

"""A trained model, with what is known of how good it is."""

import math
from dataclasses import asdict
from functools import cached_property
from typing import Any

from hushfed.task.data.records import Records
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.figures import figure
from hushfed.task.jobs.result import Arrays, Display, JobResult
from hushfed.task.jobs.train.evaluation import Estimate
from hushfed.task.jobs.train.exact import exact_metrics
from hushfed.task.model import Model, Vector
from hushfed.task.models.predictor import Predictor
from hushfed.task.study import Study
from hushfed.task.validation import Document

METRIC_NAMES = {"accuracy": "accuracy", "auc": "AUC", "rmse": "RMSE", "r2": "R²"}


class TrainingFacts(Document):
    encoding: Encoding
    private_metrics: dict[str, Estimate] = {}
    test_metrics: dict[str, float] | None = None
    unlearned: tuple[str, ...] = ()
    faint: bool = False  # the noised count of units could be zero


class TrainedModel(JobResult):
    def __init__(
        self, study: Study, facts: TrainingFacts, parameters: Vector, custom: Model | None
    ) -> None:
        self._study, self._facts, self._parameters, self._custom = study, facts, parameters, custom

    @property
    def facts(self) -> TrainingFacts:
        return self._facts

    def arrays(self) -> Arrays:
        return {"parameters": self._parameters}

    @property
    def parameters(self) -> Vector:
        return self._parameters

    def fitted(self) -> tuple[Predictor, Vector]:
        return self._predictor, self._parameters

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._study, self.facts.encoding, self._custom)

    def tested_on(self, rows: Records) -> "TrainedModel":
        metrics = exact_metrics(*self.fitted(), rows)
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        facts = self.facts.model_copy(update={"test_metrics": finite})
        return TrainedModel(self._study, facts, self._parameters, self._custom)

    def summary(self) -> dict[str, Any]:
        facts = self.facts
        private = {name: asdict(estimate) for name, estimate in facts.private_metrics.items()}
        test = {} if facts.test_metrics is None else {"test": facts.test_metrics}
        return {
            "metrics": {"private": private} | test,
            "unlearned": list(facts.unlearned),
            "faint": facts.faint,
        }

    def display(self) -> Display:
        facts, remarks = self.facts, []
        if facts.faint:
            remarks.append(
                "The noise hides whether any row was usable. Run `hushfed check` at the sites."
            )
        if facts.unlearned:
            columns = ", ".join(facts.unlearned)
            remarks.append(f"Too few records to learn {columns}: declare them in a study.")
        private = {name: estimate_text(name, e) for name, e in facts.private_metrics.items()}
        exact = {name: figure(value) for name, value in (facts.test_metrics or {}).items()}
        titles = {"held out, private (95% interval)": private, "test file, exact": exact}
        shown = {title: figures for title, figures in titles.items() if figures}
        explanation = (
            "The intervals allow for the noise and for which units were held out. Where one is "
            "wide, the estimate says little."
            if private
            else "The run has no private estimate."
        )
        return Display(
            action=f"Trained a model ({self._study.model})",
            title="How good the model is",
            header=["", *shown],
            rows=[
                [title, *(figures.get(name, "") for figures in shown.values())]
                for name, title in METRIC_NAMES.items()
                if name in private | exact
            ],
            explanation=explanation + (" The test file is not protected." if exact else ""),
            remarks=remarks,
        )


def estimate_text(name: str, estimate: Estimate) -> str:
    if estimate.value is None or (estimate.low in (None, 0) and estimate.high in (None, 1)):
        return "too few held out to tell"
    interval = f"({figure(estimate.low)} to {figure(estimate.high)})"
    # Across over half of a share's scale, the middle figure is noise that reads as a verdict.
    if name in ("accuracy", "auc") and (estimate.high or 1) - (estimate.low or 0) > 0.5:
        return f"too few held out to tell {interval}"
    return f"{figure(estimate.value)} {interval}"

"""A fitted regression: its coefficients as a table and a forest plot, and its predictions."""

import math
from typing import Any

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.errors import InputError
from hushfed.task.figures import figure
from hushfed.task.jobs.estimate.design import INTERCEPT, Design, tame
from hushfed.task.jobs.estimate.families import family_of
from hushfed.task.jobs.estimate.intervals import Coefficient
from hushfed.task.jobs.estimate.sums import FITTING, Scaling
from hushfed.task.jobs.plots import Intervals
from hushfed.task.jobs.result import Arrays, Display, JobResult, Section
from hushfed.task.jobs.screening.outcome import Screened
from hushfed.task.model import Floats, Vector
from hushfed.task.study import Study
from hushfed.task.validation import Document

_UNKNOWN = "the data cannot tell"
_NO_PREDICTIONS = "the noise hides the overall rate, which takes more events or a larger ε"


class RegressionFacts(Document):
    coefficients: tuple[Coefficient, ...]
    scaling: Scaling
    horizon: float | None = None  # the follow-up time that a hazard predicts for
    rows: tuple[int, int, int]  # that were used, and the ends of its interval
    incomplete: bool = False  # over a tenth of the rows miss some value
    can_predict: bool = True  # not if the noise leaves even the overall rate unknown
    cut_short: bool = False  # the outcome's tail was too long to bound the bias
    screening: Screened | None = None


class Regression(JobResult):
    """`parameters` are for standardised terms, the intercept first."""

    figures_from = FITTING

    def __init__(self, study: Study, facts: RegressionFacts, parameters: Vector) -> None:
        self._study, self._facts, self._parameters = study, facts, parameters
        self._family, self._design = family_of(study), Design(self.inputs(study))
        sizes = len(facts.scaling.centres), len(facts.scaling.spreads), *parameters.shape
        if sizes != (len(self._design.terms) + 1,) * 3 or not np.isfinite(parameters).all():
            raise ValueError("its coefficients do not fit its study")
        self._limits = facts.scaling.term_limits()

    @property
    def facts(self) -> RegressionFacts:
        return self._facts

    @property
    def parameters(self) -> Vector:
        return self._parameters

    def arrays(self) -> Arrays:
        return {"parameters": self._parameters}

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        return {"coefficients": [row.model_dump() for row in self._facts.coefficients]}

    def summary(self) -> dict[str, Any]:
        rows = dict(zip(("value", "low", "high"), self._facts.rows, strict=True))
        horizon = {"horizon": self._facts.horizon} if self._facts.horizon else {}
        return {"family": self._family.name, "rows_used": rows} | horizon

    @property
    def about_predictions(self) -> str:
        horizon = self._facts.horizon
        return (
            f"Its predictions are the chance of the event by {self._study.time} = {horizon:g}."
            if horizon
            else ""
        )

    def inputs(self, study: Study) -> Study:
        """A hazard's predictions are for one horizon, so new rows need no follow-up time."""
        columns = {n: c for n, c in study.columns.items() if n != study.column_named(study.time)}
        return study.model_copy(update={"time": None, "columns": columns})

    def check_can_predict(self) -> None:
        if not self._facts.can_predict:
            raise InputError(f"this run cannot predict: {_NO_PREDICTIONS}")

    def values(self, records: Records) -> Floats:
        self.check_can_predict()
        scaling, position = self._facts.scaling, self._design.follow_up
        terms = self._design.standardised(records, scaling.centres[:-1], scaling.spreads[:-1])[0]
        terms = terms.clip(-self._limits, self._limits)
        exposure = np.ones(len(records))
        if position is not None:  # where it is missing, the mean one
            exposure = np.nan_to_num(records.numbers[:, position] / scaling.follow_up, nan=1)
            exposure = tame(exposure.clip(0))
        means = self._family.mean(terms @ self._parameters, exposure)
        return means * scaling.spreads[-1] + scaling.centres[-1]

    def probabilities(self, records: Records) -> Floats:
        chances = self.values(records)
        return np.column_stack([1 - chances, chances])

    def warnings(self) -> dict[str, str]:
        facts = self._facts
        found = facts.screening.warnings() if facts.screening else {}
        unknown = [row.term for row in facts.coefficients if None in (row.low, row.high)]
        if facts.cut_short:
            found["long_tail"] = (
                f"Some values of {self._study.label} may lie too far from the rest to bound their "
                "effect, so no coefficient is given. Declare a label_range, or use its logarithm."
            )
        elif unknown:
            found["cannot_tell"] = (
                f"The data cannot bound {', '.join(unknown):.500}. That takes more people or a "
                "larger ε, merging rare levels, listing a rare flag's values as categories, or "
                "leaving out a column that repeats others."
            )
        if not facts.can_predict:
            found["no_predictions"] = f"It gives no predictions: {_NO_PREDICTIONS}."
        if facts.incomplete:
            found["incomplete_rows"] = (
                "Over a tenth of the rows were left out, as they miss a value, have a category "
                "that the study does not list, or lie far from a column's one usual value. "
                "`hushfed check` shows a site which columns miss values."
            )
        return found

    def display(self) -> Display:
        study, effect = self._study, self._family.effect
        shown = [row for row in self._facts.coefficients if not (effect and row.term == INTERCEPT)]
        outcome = f"{study.label} = {study.classes[1]}" if study.classes else str(study.label)
        used, low, high = self._facts.rows
        first = "; ".join(f"{n} = {(c.categories or [''])[0]}" for n, c in study.categories.items())
        rows = f"It used about {used:,} rows ({low:,} to {high:,}) that miss no value."
        rows = f"{rows} {self.about_predictions}".strip()
        return Display(
            action=f"Fitted a {self._family.name} regression",
            title=f"{(effect or 'coefficient').capitalize()}s for {outcome}",
            header=["", f"{effect or 'coefficient'} for {outcome} (95% interval)"],
            rows=[[row.term, _text(self._on_scale(row))] for row in shown],
            explanation=(
                "Each is adjusted for the others, and a number's is for one more of its own units. "
                "The intervals allow for the noise and for who happened to take part."
            ),
            sections=[
                Section(
                    "Forest plot",
                    "An arrow is an end that is open, or off the scale.",
                    plots=[self._forest()],
                    notes=[gist := f"Levels are against {first}. {rows}" if first else rows],
                    gist=gist,
                )
            ],
        )

    def _forest(self) -> Intervals:
        """A number is shown for a round step near its spread, so that all are alike in size."""
        by_name = {row.term: row for row in self._facts.coefficients}
        labels, values = [], []
        for term, spread in zip(self._design.terms, self._facts.scaling.spreads, strict=False):
            step = 1 if term.level or 0.03 < spread < 3 else 10.0 ** round(math.log10(spread))
            labels.append(term.name if step == 1 else f"{term.name}, per {step:g}")
            values.append(self._on_scale(by_name[term.name], step))
        effect = self._family.effect
        title = effect.capitalize() or "Coefficient"
        return Intervals(title, labels, values, reference=float(bool(effect)), ratios=bool(effect))

    def _on_scale(
        self, row: Coefficient, step: float = 1
    ) -> tuple[float | None, float | None, float | None]:
        def shown(value: float | None) -> float | None:
            if value is None or not self._family.effect:
                return None if value is None else step * value
            return math.exp(min(max(step * value, -700), 700))

        return shown(row.estimate), shown(row.low), shown(row.high)


def _text(values: tuple[float | None, float | None, float | None]) -> str:
    """With enough digits to tell the ends apart."""
    value, low, high = values
    if low is None and high is None:
        return _UNKNOWN
    if value is None or low is None or high is None:
        return f"at most {figure(high)}" if low is None else f"at least {figure(low)}"

    def digits(number: float) -> str:
        needed = math.ceil(math.log10(abs(value) / max(high - low, 1e-300) + 1e-9)) + 2
        return figure(number) if needed <= 3 else f"{number:#.{min(needed, 12)}g}"

    return f"{digits(value)} ({digits(low)} to {digits(high)})"

"""How good a saved model is: its metrics, calibration and thresholds, as tables and plots."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from hushfed.task.figures import figure
from hushfed.task.jobs.evaluate.figures import Point, Threshold
from hushfed.task.jobs.evaluate.groups import OTHERS, hashes_groups
from hushfed.task.jobs.evaluate.saved import scored_run
from hushfed.task.jobs.evaluate.unfamiliar import MANY
from hushfed.task.jobs.plots import Intervals, Line, Lines, Plot
from hushfed.task.jobs.result import Display, JobResult, Section
from hushfed.task.jobs.train.metrics.estimate import Estimate
from hushfed.task.jobs.train.result import METRIC_NAMES, estimate_text
from hushfed.task.study import Study
from hushfed.task.validation import Document

_MOST_SHOWN, _MOST_PLOTS = 60, 12  # of the groups or the sites; the CSV files have them all
_AT_THRESHOLD = {
    "flagged": "share flagged",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
}
_COMPARED = "rows", "rate", "auc", "brier", "calibration", "rmse", "mae", "r2"


class Subset(Document):
    """The figures of everyone, of one group or of one site."""

    metrics: dict[str, Estimate]
    beats_guessing: bool
    calibration: tuple[Point, ...]
    thresholds: tuple[Threshold, ...]


class EvaluationFacts(Document):
    people: Estimate
    overall: Subset
    groups: dict[str, Subset]
    by_site: dict[str, Subset]
    not_in_overall: tuple[str, ...] = ()
    not_in_groups: tuple[str, ...] = ()
    not_by_site: tuple[str, ...] = ()
    rows_per_unit: int | None = None
    unfamiliar: dict[str, tuple[str, ...]] = {}  # columns, by site


class Evaluation(JobResult):
    def __init__(self, study: Study, facts: EvaluationFacts) -> None:
        self._study, self._facts, self._scored = study, facts, scored_run(study)

    @property
    def facts(self) -> EvaluationFacts:
        return self._facts

    def summary(self) -> dict[str, Any]:
        private = {name: found.as_json() for name, found in self._overall.items()}
        scored = self._scored.model_dump(mode="json", include={"run", "job", "result", "sites"})
        return {"scored": scored, "metrics": {"private": private}}

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        performance, calibration, thresholds = [], [], []
        for whose, subset in self._subsets():
            performance += [whose | {"metric": n} | asdict(e) for n, e in subset.metrics.items()]
            for point in subset.calibration:
                span = whose | {"above": point.above, "up_to": point.up_to}
                means = {"predicted": point.predicted, "observed": point.observed}
                calibration += _rows(span, means)
            for threshold in subset.thresholds:
                thresholds += _rows(whose | {"threshold": threshold.above}, threshold.metrics)
        tables = {"performance": performance, "calibration": calibration, "thresholds": thresholds}
        return {name: rows for name, rows in tables.items() if rows}

    def warnings(self) -> dict[str, str]:
        facts, found = self._facts, {}
        scored = {*facts.by_site, *facts.not_by_site}
        if both := [site for site in self._scored.sites if site in scored]:
            found["scored_where_trained"] = (
                f"The model was trained at {', '.join(both):.300} too. If these are the same "
                "people, the figures flatter it, and the intervals do not allow for that. To "
                "validate it, score it only at other sites, with --site."
            )
        if facts.unfamiliar:
            where = "; ".join(f"{', '.join(c)} at {site}" for site, c in facts.unfamiliar.items())
            found["unfamiliar_values"] = (
                f"In over {MANY:.0%} of a site's rows, a column is missing or has a value that the "
                f"model was not fitted to: {where:.500}. If the site uses other units or "
                "spellings, the figures show that and not how good the model is. Convert them, "
                "as a site's --mapping file does, and score it again."
            )
        lacking = {
            "The overall figures lack": facts.not_in_overall,
            "The figures by group lack": facts.not_in_groups,
            "There are no figures of their own for": facts.not_by_site,
        }
        gaps = [f"{what} {', '.join(sites):.300}." for what, sites in lacking.items() if sites]
        if self._study.by and not facts.groups:
            gaps.append("There are no figures by group, as every attempt at them was lost.")
        if gaps:
            found["partial_figures"] = " ".join(gaps)
        if (error := facts.overall.metrics.get("rmse")) and error.low and error.high is None:
            found["long_tail"] = (
                "The noise hides how large the largest errors are, so the RMSE has no upper end. "
                "The mean absolute error depends on them less."
            )
        if not facts.overall.beats_guessing:
            found["may_not_beat_guessing"] = (
                "The figures do not show that the model's predictions are better than guessing "
                "here. It may be poor or miscalibrated, or the people too few for this ε."
            )
        return found

    def display(self) -> Display:
        facts, scored = self._facts, self._scored
        capped = f" No person counts for more than {facts.rows_per_unit} rows."
        sections = [self._calibration()]
        if facts.overall.thresholds:
            sections.append(self._thresholds())
        if facts.groups:
            sections.append(
                self._compared(f"By {self._study.by}", self._shown_groups(), groups=True)
            )
        if len(facts.by_site) > 1:
            sections.append(self._compared("By site", facts.by_site))
        return Display(
            action=f"Scored the model of run {scored.run}",
            title="How good the model is",
            header=["", "private (95% interval)", "guessing"],
            rows=[
                [self._title(name), _text(name, e), "" if e.guess is None else figure(e.guess)]
                for name, e in self._overall.items()
                if name != "rows" or self._study.unit
            ],
            explanation=(
                f"The model is that of run {scored.run}, from {', '.join(scored.sites):.300}. "
                f"Its result's hash starts {scored.result[:16]}. The intervals allow for the noise "
                "and for who happened to take part, but not for the model's edge on anyone "
                "it was trained on. Guessing knows only the outcome's rate or mean. Lower is "
                "better for the Brier score and for errors, and 1 is right for predicted over "
                "observed." + capped * bool(facts.rows_per_unit)
            ),
            sections=sections,
        )

    @property
    def _overall(self) -> dict[str, Estimate]:
        return {"people": self._facts.people} | self._facts.overall.metrics

    def _subsets(self) -> Iterator[tuple[dict[str, Any], Subset]]:
        facts = self._facts
        yield {"group": None, "site": None}, facts.overall
        yield from (({"group": name, "site": None}, s) for name, s in facts.groups.items())
        yield from (({"group": None, "site": name}, s) for name, s in facts.by_site.items())

    def _shown_groups(self) -> dict[str, Subset]:
        """Without the group of all other rows, unless it is clear that there are some."""
        groups = self._facts.groups.items()
        return {n: s for n, s in groups if n != OTHERS or s.metrics["rows"].low}

    def _title(self, metric: str) -> str:
        if metric == "rate" and self._study.classes:
            return f"share that are {self._study.classes[1]}"
        if metric == "people" and not self._study.unit:
            return "rows"
        return METRIC_NAMES.get(metric, metric)

    def _calibration(self) -> Section:
        overall = self._facts.overall
        what = (
            "the likeliest class's probability, and how often that class was right"
            if self._study.scores > 1
            else "the mean prediction, and the mean outcome"
        )
        return Section(
            "Calibration",
            f"Rows with like predictions make a point: {what}. A calibrated model follows the "
            "diagonal. A point that the data cannot tell is left out of the plot.",
            header=["predictions", "predicted", "observed"],
            rows=[
                [
                    f"{figure(p.above)} to {figure(p.up_to)}",
                    _text("", p.predicted),
                    _text("", p.observed),
                ]
                for p in overall.calibration
            ],
            plots=self._plots({"Everyone": overall}),
        )

    def _plots(self, subsets: Mapping[str, Subset]) -> list[Plot]:
        plots: list[Plot] = []
        for name, subset in list(subsets.items())[:_MOST_PLOTS]:
            every = (
                (p.predicted.value, p.observed.value, p.observed.low, p.observed.high)
                for p in subset.calibration
            )
            known = [[v for v in point if v is not None] for point in every if None not in point]
            if len(known) < 2:
                continue
            x, y, low, high = zip(*known, strict=True)
            if min(x) >= 0 and min(y) >= 0:
                line = Line(x, y, [max(end, 0) for end in low], high)
                plots.append(
                    Lines(f"{name}: observed", {"": line}, "predicted", max(x), diagonal=True)
                )
            else:  # `Lines` starts at zero
                gaps = [(b - a, c - a, d - a) for a, b, c, d in known]
                labels = [f"predicted {figure(value)}" for value in x]
                plots.append(Intervals(f"{name}: observed less predicted", labels, gaps, 0))
        return plots

    def _thresholds(self) -> Section:
        return Section(
            "Thresholds",
            "What comes of flagging every row whose predicted risk is above the threshold.",
            header=["risk above", *_AT_THRESHOLD.values()],
            rows=[
                [f"{t.above:.3g}", *(_text(name, t.metrics[name]) for name in _AT_THRESHOLD)]
                for t in self._facts.overall.thresholds
            ],
            notes=["thresholds.csv and calibration.csv also have each group's and each site's."],
        )

    def _compared(
        self, title: str, subsets: Mapping[str, Subset], *, groups: bool = False
    ) -> Section:
        shown = dict(list(subsets.items())[:_MOST_SHOWN])
        names = [name for name in _COMPARED if name in self._overall]
        names += ["accuracy"] * (self._study.scores > 1)
        main = "auc" if self._study.classes else "rmse"
        found = {name: subset.metrics[main] for name, subset in shown.items()}
        values = [(e.value, e.low, e.high) for e in found.values()]
        forest = Intervals(METRIC_NAMES[main], list(found), values, self._overall[main].value)
        gist = "; ".join(
            f"{name}, {_text(main, e)}" for name, e in list(found.items())[:_MOST_PLOTS]
        )
        notes = []
        if len(subsets) > _MOST_PLOTS:
            notes.append("Only the first are shown. The CSV files have them all.")
            gist += "; and more in performance.csv"
        if groups and hashes_groups(self._study):
            notes.append(
                f"The model reads {self._study.by} by hash buckets. A category that is not listed "
                "has a chance of 1 in 512 of being counted in any given group."
            )
        return Section(
            title,
            "The line in the first plot is at everyone's figure. The other plots show calibration.",
            header=["", *map(self._title, names)],
            rows=[[name, *(_text(n, s.metrics[n]) for n in names)] for name, s in shown.items()],
            plots=[forest, *self._plots(shown)],
            notes=notes,
            gist=f"{METRIC_NAMES[main]} b{title[1:]}: {gist}.",
        )


def _rows(keys: dict[str, Any], metrics: Mapping[str, Estimate]) -> list[dict[str, Any]]:
    return [keys | {"metric": name} | found.as_json() for name, found in metrics.items()]


def _text(metric: str, found: Estimate) -> str:
    return estimate_text("people" if metric == "rows" else metric, found)

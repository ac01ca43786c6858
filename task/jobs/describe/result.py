"""A description: its rows, and a paper's Table 1 made of them."""

import math
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any

import numpy as np

from hushfed.task.figures import figure
from hushfed.task.jobs.describe.figures import Figure, Histogram
from hushfed.task.jobs.describe.subjects import Subject, Subjects
from hushfed.task.jobs.describe.sums import COUNTING, DESCRIBING
from hushfed.task.jobs.plots import Intervals, Line, Lines
from hushfed.task.jobs.result import Display, JobResult, Section
from hushfed.task.jobs.screening.outcome import Screened
from hushfed.task.study import Study
from hushfed.task.validation import Document

_EVERYONE, _UNKNOWN = "everyone", "cannot tell"
_PLACES = {
    "mean": "mean",
    "sd": "SD",
    "q1": "lower quartile",
    "median": "median",
    "q3": "upper quartile",
}
_MARKS = "A ? is a figure that the data cannot tell, and a * one whose interval is open."
_SHARES = "share", "missing", "survival"
_MOST_LINES, _MOST_PLOTS = 6, 60
_ORIGIN = date(2000, 1, 1).toordinal()


class DescriptionFacts(Document):
    statistics: tuple[Figure, ...]
    histograms: tuple[Histogram, ...] = ()
    set_aside: int = 0  # rounds that counted fewer units than another did
    screening: Screened | None = None


class Description(JobResult):
    def __init__(self, study: Study, facts: DescriptionFacts) -> None:
        self._study, self._facts, self._subjects = study, facts, Subjects(study)
        self.figures_from = DESCRIBING if self._subjects.every else COUNTING
        self._groups = (None, *self._subjects.groups)
        self._dates = {s.name for s in self._subjects.every if s.column.kind == "date"}
        # By column, then by statistic and level, then by group.
        self._found: dict[str | None, dict[tuple[str, Any], dict[str | None, Figure]]] = {}
        for row in facts.statistics:
            lines = self._found.setdefault(row.column, {})
            lines.setdefault((row.statistic, row.level), {})[row.group] = row
        if self._found.keys() != {None, *(s.name for s in self._subjects.every)} or any(
            len(own.edges) != len(own.shares) + 1 for own in facts.histograms
        ):
            raise ValueError("its statistics do not fit its study")

    @property
    def facts(self) -> DescriptionFacts:
        return self._facts

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        tables = {
            "statistics": [row.model_dump() | self._values(row) for row in self._facts.statistics]
        }
        cells = [cell for own in self._facts.histograms for cell in self._cells(own)]
        return tables | ({"histograms": cells} if cells else {})

    def warnings(self) -> dict[str, str]:
        facts = self._facts
        found = facts.screening.warnings() if facts.screening else {}
        unknown = {row.column: 0 for row in facts.statistics if row.value is None}
        if unknown:
            found["cannot_tell"] = (
                f"Some figures of {', '.join(map(str, unknown)):.500} are withheld: too few people "
                "have a value, or far values cannot be bounded. More people, fewer groups or "
                "columns, a larger ε or a declared range would help."
            )
        if self._subjects.time and not self._curves():
            found["no_survival"] = (
                f"There are no survival curves, as too few rows have a {self._study.time} above 0."
            )
        if facts.set_aside:
            found["rounds_set_aside"] = (
                f"{facts.set_aside} of the rounds counted fewer people than another, as when a "
                "site is absent. The figures come from the others alone."
            )
        return found

    def display(self) -> Display:
        by, counts = self._subjects.by, self._found[None]["count", None]
        if not self._subjects.every:
            row = ["People", self._text(counts[None])]
            explanation = "The interval allows for the noise."
            return Display(
                "Counted people", "Count", ["", "count (95% interval)"], [row], explanation
            )
        header = ["", _EVERYONE, *(f"{by.name} = {name}" for name in self._subjects.groups if by)]
        rows = [["People", *(_brief(counts.get(group), self._point) for group in self._groups)]]
        rows += [row for subject in self._subjects.every for row in self._summary(subject)]
        every = [
            [_title(column, *key), *(_brief(line.get(g), self._text) for g in self._groups)]
            for column, lines in self._found.items()
            for key, line in lines.items()
        ]
        about = " Apart from the count of people, figures are about rows." * bool(self._study.unit)
        intervals = Section(
            "Every figure, with its 95% interval",
            "The intervals allow for the noise, for who happened to take part, and for clipping.",
            header,
            every,
            gist=f"The figures are noised, and statistics.csv has each one's interval. {_MARKS}",
        )
        return Display(
            "Described the cohort",
            "Table 1",
            header,
            rows
            + [
                [_title(self._study.time, "survival", t), *self._points(line)]
                for t, line in self._curves().items()
            ],
            "Each figure is noised, and ± is the longer side of its 95% interval. Shares are of "
            "those with a value, and missing values get a line where there clearly are some."
            f"{about} {_MARKS}",
            [*self._plots(), intervals],
        )

    def _summary(self, subject: Subject) -> Iterator[list[str]]:
        lines = self._found[subject.name]
        shares = {key: line for key, line in lines.items() if key[0] == "share"}
        for key, line in shares.items():
            yield [_title(subject.name, *key), *self._points(line)]
        if not shares:
            for title, form, names in (
                ("mean (SD)", "{} ({})", ("mean", "sd")),
                ("median [quartiles]", "{} [{}, {}]", ("median", "q1", "q3")),
            ):
                cells = zip(
                    *(self._points(lines[name, None], bare=name != names[0]) for name in names),
                    strict=True,
                )
                yield [f"{subject.name}, {title}", *(form.format(*cell) for cell in cells)]
        if any((row.low or 0) > 0.25 * (row.high or 0) for row in lines["missing", None].values()):
            yield [_title(subject.name, "missing", None), *self._points(lines["missing", None])]

    def _points(self, line: dict[str | None, Figure], *, bare: bool = False) -> list[str]:
        return [_brief(line.get(g), lambda row: self._point(row, bare=bare)) for g in self._groups]

    def _point(self, row: Figure, *, bare: bool = False) -> str:
        if row.value is None:
            return "?"
        text = self._shown(row, row.value)
        if row.low is None or row.high is None:
            return f"{text}*"
        if bare or self._is_date(row):
            return text
        margin = max(row.high - row.value, row.value - row.low)
        if row.statistic in (*_SHARES, "count") or margin >= 100:
            return f"{text} ±{self._shown(row, margin).rstrip('%')}"
        return f"{text} ±{float(f'{margin:.2g}'):g}"

    def _text(self, row: Figure) -> str:
        value, low, high = (
            v if v is None else self._shown(row, v) for v in (row.value, row.low, row.high)
        )
        ends = (
            f"{low} to {high}" if low and high else f"at least {low}" if low else f"at most {high}"
        )
        return _UNKNOWN if not (low or high) else f"{value} ({ends})" if value else ends

    def _shown(self, row: Figure, value: float) -> str:
        """With enough digits to tell the interval's ends apart."""
        if row.statistic in _SHARES:
            return f"{100 * value:.1f}%"
        if self._is_date(row):
            return _day(value)
        if row.statistic == "count" or (value.is_integer() and abs(value) < 1e15):
            return f"{value:,.0f}"
        width = (row.high or 0) - (row.low or 0) if None not in (row.low, row.high) else 0
        needed = math.ceil(math.log10(abs(value) / width)) + 1 if width > 0 else 0
        return figure(value) if needed <= 3 else f"{value:.{min(needed, 12)}g}"

    def _is_date(self, row: Figure) -> bool:
        return row.column in self._dates and row.statistic in _PLACES and row.statistic != "sd"

    def _values(self, row: Figure) -> dict[str, Any]:
        known = {k: v for k in ("value", "low", "high") if (v := getattr(row, k)) is not None}
        if row.statistic == "count":
            return {key: round(value) for key, value in known.items()}
        return {key: _day(value) for key, value in known.items()} if self._is_date(row) else {}

    def _cells(self, own: Histogram) -> Iterator[dict[str, Any]]:
        edges = [_day(edge) if own.column in self._dates else edge for edge in own.edges]
        for above, up_to, share in zip(edges, edges[1:], own.shares, strict=False):
            place = {"column": own.column, "group": own.group, "above": above, "up_to": up_to}
            yield place | dict(zip(("share", "low", "high"), share, strict=True))

    def _curves(self) -> dict[float, dict[str | None, Figure]]:
        lines = self._found[self._subjects.time.name] if self._subjects.time else {}
        return {time: line for (name, time), line in lines.items() if name == "survival"}

    def _plots(self) -> Iterator[Section]:
        groups = self._groups[:_MOST_LINES]
        notes = [f"Only the first {_MOST_LINES - 1} groups are drawn."] * (groups != self._groups)
        if curves := self._curves():
            lines = {g: _curve([line[g] for line in curves.values() if g in line]) for g in groups}
            drawn = {name or _EVERYONE: line for name, line in lines.items() if len(line.x) > 1}
            parts = [
                {k: v for k, v in drawn.items() if (k == _EVERYONE) == own} for own in (True, False)
            ]
            event = f"{self._study.label} = {(self._study.classes or ('', ''))[1]}"
            yield Section(
                "Survival",
                f"Kaplan-Meier estimates of the share still without {event}, with 95% intervals.",
                plots=[
                    Lines("Survival", part, str(self._study.time), top=1) for part in parts if part
                ],
                notes=notes,
            )
        shapes: dict[str, dict[str, Line]] = {}
        for own in self._facts.histograms:
            if own.group in groups:
                shapes.setdefault(own.column, {})[own.group or _EVERYONE] = _density(own)
        if shapes:
            yield Section(
                "Histograms",
                "Cells differ in width, so a cell's area is its share and the heights are "
                "relative. A cell for exactly 0.0 is not drawn. histograms.csv has every cell.",
                plots=[
                    _histograms(name, lines, dates=name in self._dates)
                    for name, lines in shapes.items()
                ][:_MOST_PLOTS],
                notes=notes,
            )
        if plots := [
            plot for s in self._subjects.every if (plot := self._shares(s, groups)).labels
        ]:
            yield Section(
                "Shares", "Percent, with 95% intervals.", plots=plots[:_MOST_PLOTS], notes=notes
            )

    def _shares(self, subject: Subject, groups: tuple[str | None, ...]) -> Intervals:
        labels, values = [], []
        for (name, level), line in self._found[subject.name].items():
            for group in (groups[1:] if len(line) > 1 else groups[:1]) if name == "share" else ():
                if row := line.get(group):
                    value, low, high = (v and 100 * v for v in (row.value, row.low, row.high))
                    labels.append(f"{level}, in {group}" if group else str(level))
                    values.append((value, low, high))
        return Intervals(subject.name, labels, values, reference=0)


def _brief(row: Figure | None, text: Callable[[Figure], str]) -> str:
    return "" if row is None else text(row)


def _title(column: str | None, statistic: str, level: Any) -> str:
    if statistic == "survival":
        return f"Survival at {column} = {level:g}"
    if statistic == "share":
        return f"{column} = {level}"
    return f"{column}, {_PLACES.get(statistic, statistic)}" if column else "People"


def _day(days: float) -> str:
    return date.fromordinal(min(max(_ORIGIN + round(days), 1), date.max.toordinal())).isoformat()


def _curve(rows: list[Figure]) -> Line:
    known = [(row.level, row.value, row.low, row.high) for row in rows if row.value is not None]
    return Line(*np.array([(0, 1, 1, 1), *known], float).T.tolist())


def _density(own: Histogram) -> Line:
    """A narrow cell joins the next, as its noise would be a spike."""
    edges, shares = np.array(own.edges) + 0.5 * own.whole, np.array(own.shares)[:, 0]
    below = np.append(0, np.where(np.diff(edges) > 1e-90, shares, 0).cumsum())
    kept = [0]
    for place, edge in enumerate(edges):
        if min(edge - edges[kept[-1]], edges[-1] - edge) > (edges[-1] - edges[0]) / 50:
            kept.append(place)
    x = edges[[*kept, -1]]
    heights = (np.diff(below[[*kept, -1]]) / np.diff(x)).tolist()
    return Line(x.tolist(), [*heights, heights[-1]])


def _histograms(name: str, lines: dict[str, Line], *, dates: bool) -> Lines:
    top = max(max(line.y) for line in lines.values()) or 1
    scaled = {group: Line(line.x, [y / top for y in line.y]) for group, line in lines.items()}
    return Lines(name, scaled, steps=True, dates=dates)

"""The job `describe` at the coordinator: from the scales, through the outline, to a result."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.errors import InputError
from hushfed.task.jobs.describe.figures import Tallied, count_figure
from hushfed.task.jobs.describe.outline import ROW_EDGES, NumberOutline, cell_count, outline_edges
from hushfed.task.jobs.describe.result import Description, DescriptionFacts
from hushfed.task.jobs.describe.subjects import Subjects
from hushfed.task.jobs.describe.sums import (
    COUNTING,
    DESCRIBING,
    OUTLINE,
    UNIT_ROWS,
    CountQuery,
    OutlineQuery,
    Outlines,
    Tallies,
    TallyQuery,
)
from hushfed.task.jobs.describe.survival import follow_up, just_before
from hushfed.task.jobs.job import SHORT_STAGE_ATTEMPTS, Job, Outlook, Question
from hushfed.task.jobs.screening.stage import ScreeningLearner
from hushfed.task.model import Floats

_FEWER = 3.5  # deviations by which one attempt's count falls short of another's if it lacks a site


class DescribeLearner(ScreeningLearner):
    """All that it knows follows from its releases, so a restart only goes through them again."""

    def __init__(self, job: Job, outlook: Outlook, subjects: Subjects) -> None:
        super().__init__(job, outlook)
        self._subjects = subjects

    def ask(self, stage: str) -> Question | None:
        self.check_screening(stage)
        if stage == COUNTING:
            return Question(CountQuery())
        if stage == OUTLINE:
            return Question(OutlineQuery(edges=self._edges)) if self._edges else None
        return Question(self._asked[0]) if stage == DESCRIBING else super().ask(stage)

    def result(self) -> Description:
        releases = self.releases[DESCRIBING if self._subjects.every else COUNTING]
        if not releases:
            raise InputError("no round was answered, so there is nothing to describe")
        release = average(kept := _fullest(releases))
        figures, histograms = [count_figure(float(release.total[0]), release.deviation)], []
        if self._subjects.every:
            query, times = self._asked
            tallies = self._tallies(query)
            found = Tallied(self._subjects, query, tallies, self._outlines, times, release)
            figures, histograms = found.figures, found.histograms
        facts = DescriptionFacts(
            statistics=tuple(figures),
            histograms=tuple(histograms),
            set_aside=len(releases) - len(kept),
            screening=self.screened,
        )
        return Description(self.study, facts)

    def _tallies(self, query: TallyQuery) -> Tallies:
        return Tallies(self._subjects, query, units=bool(self.study.unit))

    def _deviation(self, stage: str, bound: float) -> float:
        return self.outlook.noise[stage] * bound / math.sqrt(SHORT_STAGE_ATTEMPTS)

    @cached_property
    def _edges(self) -> dict[int, tuple[float, ...]]:
        found, units = self.fit.distributions, max(*self.fit.units, 1)
        deviation = self._deviation(OUTLINE, math.sqrt(2 + len(found)))
        edges = {
            n: outline_edges(own, units, deviation, self._subjects.numbers[n].span)
            for n, own in found.items()
        }
        return edges | ({UNIT_ROWS: ROW_EDGES} if self.study.unit else {})

    @cached_property
    def _outlines(self) -> dict[int, NumberOutline]:
        """Of the numbers that stand out from the noise."""
        if not self.releases[OUTLINE]:
            return {}
        release, numbers = average(_fullest(self.releases[OUTLINE])), self._subjects.numbers
        parts = np.split(release.total, Outlines(self._edges, self._edges).ends)[1:-1]
        found = {
            n: NumberOutline(
                edges,
                Noised(part, release.deviation),
                numbers[n].limits if n in numbers else None,
            )
            for (n, edges), part in zip(self._edges.items(), parts, strict=True)
        }
        return {position: outline for position, outline in found.items() if outline.seen}

    @cached_property
    def _asked(self) -> tuple[TallyQuery, Floats]:
        """The rounds' query, and the times at which to give survival."""
        subjects, outlines = self._subjects, self._outlines
        edges: dict[int, tuple[float, ...]] = dict.fromkeys(subjects.numbers, ())
        deviation = self._deviation(DESCRIBING, 1.3 * self._tallies(TallyQuery(edges=edges)).bound)
        most_rows, kept = 1, 1 / max(len(subjects.groups), 1)
        if rows := outlines.get(UNIT_ROWS):
            most_rows = _most_rows(rows, deviation / (kept * rows.count))
            kept *= max(float(rows.points.mean()), 1) / most_rows
        known = {n: outline for n, outline in outlines.items() if n in edges}
        edges |= {n: o.edges(cell_count(kept * o.count, deviation, 9)) for n, o in known.items()}
        times = spans = np.empty(0)
        if subjects.time and (outline := known.get(subjects.time.position)):
            times, spans = follow_up(outline, kept * outline.count, deviation)
            own = [*edges[subjects.time.position], *just_before(times, outline).tolist()]
            edges[subjects.time.position] = tuple(sorted(set(own)))
        moments = tuple(n for n, outline in known.items() if not outline.flag)
        query = TallyQuery(
            edges=edges, moments=moments, times=tuple(spans.tolist()), most_rows=most_rows
        )
        return query, times


def _most_rows(rows: NumberOutline, noise: float) -> int:
    """The cap on a unit's rows that makes intervals shortest: a higher one brings more noise."""
    caps = [edge for edge in ROW_EDGES[1:] if edge <= max(rows.ends[1], 1)]
    tails = map(rows.beyond, caps)
    costs = [2 * noise * cap + t.share * t.mean for cap, t in zip(caps, tails, strict=True)]
    return int(caps[int(np.argmin(costs))])


def _fullest(releases: Sequence[Noised]) -> list[Noised]:
    """The attempts that count as many units as any does. A mean with others would be of no one."""
    best = max(releases, key=lambda release: release.total[0])
    return [
        release
        for release in releases
        if best.total[0] - release.total[0] < _FEWER * math.hypot(best.deviation, release.deviation)
    ]

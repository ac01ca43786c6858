"""From the noised tallies to the rows of a description."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.encoding.survey import LABEL
from hushfed.task.jobs.describe.cells import CLEAR, Bounded, RowsInCells, Z, adding_up
from hushfed.task.jobs.describe.numbers import (
    QUARTILES,
    flag_moments,
    flag_shares,
    hints_at_far_values,
    moments,
    quartiles,
)
from hushfed.task.jobs.describe.outline import NumberOutline
from hushfed.task.jobs.describe.subjects import Subject, Subjects
from hushfed.task.jobs.describe.sums import UNIT_ROWS, Tallies, TallyQuery
from hushfed.task.jobs.describe.survival import curve, just_before
from hushfed.task.model import Floats
from hushfed.task.validation import Document

UNLISTED = "(not listed)"
Name = Literal["count", "share", "missing", "mean", "sd", "q1", "median", "q3", "survival"]


class Figure(Document):
    """A row of `statistics`. Here a date is in days from the start of 2000."""

    column: str | None = None
    level: str | float | None = None
    group: str | None = None
    statistic: Name
    value: float | None
    low: float | None
    high: float | None


class Histogram(Document):
    """The share of values above each edge and up to the next, with its interval."""

    column: str
    group: str | None
    edges: tuple[float, ...]
    whole: bool  # whether its values are whole numbers
    shares: tuple[tuple[float, float, float], ...]


def count_figure(count: float, deviation: float, group: str | None = None) -> Figure:
    """The people who are there are not a sample, so there is only noise to allow for."""
    count = max(count, 0)
    low, high = max(round(count - Z * deviation), 0), round(count + Z * deviation)
    return Figure(group=group, statistic="count", value=round(count), low=low, high=high)


class Tallied:
    """Everything that a release of `tallies` shows. The curves are given at `times`."""

    def __init__(
        self,
        subjects: Subjects,
        query: TallyQuery,
        tallies: Tallies,
        outlines: Mapping[int, NumberOutline],
        times: Floats,
        release: Noised,
    ) -> None:
        self._subjects, self._query, self._blocks = subjects, query, tallies.blocks
        self._outlines, self._times = outlines, times
        table, deviation = release.total[1:].reshape(-1, tallies.width), release.deviation
        self._by_group = Noised(table[: tallies.groups], deviation)
        precision = 1 / tallies.groups + tallies.everyone**2
        everyone = (self._by_group.total.mean(axis=0) + tallies.everyone * table[-1]) / precision
        self._groups: dict[str | None, Noised] = {
            None: Noised(everyone, deviation / precision**0.5)
        }
        self._groups |= {
            name: Noised(table[n], deviation) for n, name in enumerate(subjects.groups)
        }
        self._cells = {name: self._cells_of(found) for name, found in self._groups.items()}
        self.figures = [count_figure(float(release.total[0]), deviation), *self._group_counts()]
        self.histograms: list[Histogram] = []
        for subject in subjects.every:
            for group in (None,) if subject is subjects.by else self._groups:
                found = self._category if subject.levels else self._number
                self.figures += [_figure(subject, group, *each) for each in found(subject, group)]
        self.figures += self._survival()

    def _block(self, group: Noised, key: tuple[str, int]) -> Noised:
        place, weight = self._blocks[key]
        return Noised(group.total[..., place] / weight, group.deviation / weight)

    def _cells_of(self, group: Noised) -> dict[tuple[str, int], RowsInCells]:
        has_units = ("rows", 0) in self._blocks
        left_out = ("moments", "people") if has_units else ("moments",)
        blocks = {key: self._block(group, key) for key in self._blocks if key[0] not in left_out}
        unseen = self._unseen(blocks["rows", 0]) if has_units else 0
        return dict(
            zip(blocks, RowsInCells.of_the_same_rows([*blocks.values()], unseen), strict=True)
        )

    def _unseen(self, rows: Noised) -> float:
        """The rows that units have beyond `most_rows`, for each row that counts."""
        over, kept = max(float(rows.total[1]), 0), max(float(rows.total.sum()), rows.deviation)
        if over + Z * rows.deviation < 0.9:
            return 0
        if not (outline := self._outlines.get(UNIT_ROWS)):
            return 1
        cap, everyone = self._query.most_rows, self._block(self._groups[None], ("rows", 0))
        tail, part = outline.beyond(cap), kept / max(float(everyone.total.sum()), kept)
        expected, margin = tail.share * outline.count * part, Z * rows.deviation
        return min(max(expected, over - margin), over + margin) * tail.mean / cap / kept

    def _group_counts(self) -> Iterator[Figure]:
        for name in self._subjects.groups:
            if ("rows", 0) in self._blocks:
                # A unit with rows in several groups counts in that of the row that it drew.
                people = self._block(self._groups[name], ("people", 0))
                count = float(people.total[0])
                variance = people.deviation**2 + max(count, 0) / 4
            else:
                cells = self._cells[name]["people", 0]
                count, variance = float(cells.counts[0]), cells.variance * (1 - cells.tie)
            yield count_figure(count, math.sqrt(variance), name)

    def _levels(self, subject: Subject, group: str | None) -> RowsInCells:
        if subject is not self._subjects.by:
            return self._cells[group]["levels", subject.position]
        key = ("rows", 0) if ("rows", 0) in self._blocks else ("people", 0)
        rows = self._block(self._by_group, key)
        variance = rows.deviation**2 * rows.total.shape[1]
        return RowsInCells(rows.total.sum(axis=1), variance, unseen=self._cells[None][key].unseen)

    def _category(self, subject: Subject, group: str | None) -> Iterator["_Found"]:
        cells, everyone = self._levels(subject, group), self._levels(subject, None)
        others = everyone.counts[-2] > max((CLEAR + 0.5) * math.sqrt(everyone.variance), 0.5)
        levels = subject.levels + (UNLISTED,) * bool(others)
        for level, share in zip(levels, adding_up(cells.each_share()[: len(levels)]), strict=True):
            yield "share", level, share
        yield "missing", None, cells.missing()

    def _number(self, subject: Subject, group: str | None) -> Iterator["_Found"]:
        position = subject.position
        cells, edges = self._cells[group]["cells", position], np.array(self._query.edges[position])
        found = dict.fromkeys(("mean", "sd", *QUARTILES), Bounded())
        if outline := self._outlines.get(position):
            shares = cells.each_share()[1:-1]
            if outline.flag:
                everyone = self._cells[None]["cells", position]
                yield from (("share", *each) for each in flag_shares(cells, everyone).items())
                found |= flag_moments(cells, everyone, outline)
            else:
                sums = self._block(self._groups[group], ("moments", position))
                found |= moments(cells, sums, edges, outline, self._far(position, group))
            found |= quartiles(cells, edges, outline)
            if cells.is_clear(cells.known) and not outline.flag:
                parts = {"column": subject.name, "group": group, "shares": shares}
                self.histograms.append(
                    Histogram.model_validate(
                        parts | {"edges": edges.tolist(), "whole": outline.whole}
                    )
                )
        yield from ((name, None, estimate) for name, estimate in found.items())
        yield "missing", None, cells.missing()

    def _far(self, position: int, group: str | None) -> list[int]:
        """The sides on which a number may have far values. Those of a group are everyone's too."""
        names = self._groups if group is None else (group,)
        every, outline = (
            [self._cells[n]["cells", position] for n in names],
            self._outlines[position],
        )
        return [
            side for side in (0, 1) if any(hints_at_far_values(c, outline, side) for c in every)
        ]

    def _survival(self) -> Iterator[Figure]:
        """Only at times that some rows were clearly followed for: a curve is not extrapolated."""
        time, by = self._subjects.time, self._subjects.by
        if not (time and self._query.times):
            return
        before = just_before(self._times, self._outlines[time.position])
        later = np.array([*self._query.edges[time.position], np.inf, -np.inf]) > before[:, None]
        times = list(zip(self._times.tolist(), later.astype(float), strict=True))
        times = [
            each for each in times if self._cells[None]["cells", time.position].is_clear(each[1])
        ]
        # Groups that are made by the event itself have no curves worth the name.
        for group in (None,) if by and by.position == LABEL else self._groups:
            cells = self._cells[group]
            found = dict(zip(self._query.times[1:], curve(cells["survival", 0]), strict=True))
            for moment, followed in times:
                known = cells["cells", time.position].is_clear(followed)
                yield _figure(
                    time, group, "survival", moment, found[moment] if known else Bounded()
                )


_Found = tuple[str, str | None, Bounded]


def _figure(
    subject: Subject, group: str | None, statistic: str, level: str | float | None, found: Bounded
) -> Figure:
    row = {"column": subject.name, "level": level, "group": group, "statistic": statistic}
    return Figure.model_validate(row | found._asdict())

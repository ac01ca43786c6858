"""The screening stage, for any job: `screened_encoding_stages`, and a `ScreeningLearner`.

The first attempt counts every column. The second counts only the few that looked odd, so its
bound is small and its noise is too, however many columns the study has.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.encoding.ranges import ANYWHERE
from hushfed.task.encoding.survey import Survey
from hushfed.task.errors import InputError
from hushfed.task.jobs.encoding_stages import (
    SURVEY,
    EncodingLearner,
    encoding_stages,
    encoding_trials,
)
from hushfed.task.jobs.job import Question, Stage
from hushfed.task.jobs.screening.comparison import Counts, Fault, Suspicion, suspicions, threshold
from hushfed.task.jobs.screening.counts import (
    MAX_CODES,
    MISSING,
    OUT_OF_RANGE,
    UNRECOGNISED,
    CellCounts,
    ScreeningQuery,
    screened_columns,
)
from hushfed.task.jobs.screening.outcome import Finding, Screened, Share
from hushfed.task.model import Floats
from hushfed.task.study import Column, Study

SCREENING = "screening"

_SHARE = 0.025  # enough for sites of 2,000 people at ε = 1, and 1.5% more noise in training
_MOST_SUSPECTS = 3  # each one more adds noise to all, and one finding is enough to stop
_MOST_SHARES = 1000  # so that a run's record stays small
_FAULT_CELLS: dict[Fault, int] = {
    "missing": MISSING,
    "unrecognised": UNRECOGNISED,
    "out_of_range": OUT_OF_RANGE,
}


def screened_encoding_stages(study: Study) -> list[Stage[Any]]:
    """`encoding_stages`, with screening after the survey if the study has a table to screen."""
    stages = encoding_stages(study)
    if _screens(study):
        screening = Stage(
            SCREENING,
            ScreeningQuery,
            lambda query, _: CellCounts(study, query.columns),
            _SHARE,
            attempts=2,
            units="labelled or not",
            by_site=True,
        )
        stages.insert(1, screening)
    return stages


def screened_encoding_trials(study: Study) -> dict[str, Question]:
    """`Job.trials` for `screened_encoding_stages`."""
    trials = encoding_trials(study)
    if _screens(study):
        positions = range(len(screened_columns(study)))
        trials[SCREENING] = Question(ScreeningQuery(columns=dict.fromkeys(positions, ())))
    return trials


def _screens(study: Study) -> bool:
    return bool(study.columns) and study.screening != "off"


class ScreeningLearner(EncodingLearner):
    """A learner for a job that starts with `screened_encoding_stages`.

    The job's own `ask` must first call `check_screening`, and its result should keep `screened`.
    """

    def ask(self, stage: str) -> Question | None:
        self.check_screening(stage)
        if stage == SCREENING:
            asked = self._second_look if self.releases[SCREENING] else self._every_column
            return Question(ScreeningQuery(columns=asked))
        return super().ask(stage)

    def absorb(self, stage: str, release: Noised) -> None:
        super().absorb(stage, release)
        if stage == SCREENING:
            vars(self).pop("screened", None)

    def check_screening(self, stage: str) -> None:
        """Raise `InputError` if screening forbids this stage.

        It follows from the releases alone, so a coordinator that restarts stops here again.
        """
        if stage in (SURVEY, SCREENING) or self.study.screening != "stop":
            return
        if self.screened and self.screened.findings:
            raise InputError(
                f"screening stopped the run, as the sites' tables seem to be coded differently. "
                f"{self.screened.text()} `hushfed check` shows a site how its table is read. If "
                'the difference is real, go on with --screening warn, or screening = "warn" in '
                "the study"
            )

    @cached_property
    def screened(self) -> Screened | None:
        """What screening has found, or `None` if the run has no such stage."""
        if SCREENING not in self.outlook.noise:
            return None
        releases, names = self.releases[SCREENING], list(screened_columns(self.study))
        least = threshold(len(self.outlook.sites), len(names))
        findings: list[Finding] = []
        shares: list[Share] = []
        answered: set[str] = set()
        for position, sites, counts in self._counts(releases):
            answered.update(sites)
            for suspicion in self._suspicions(position, counts):
                if finding := _finding(names[position], sites, suspicion, least):
                    findings.append(finding)
                    break
            if len(shares) < _MOST_SHARES:
                shares += _shares(names[position], sites, counts, least)
        return Screened(
            findings=tuple(findings),
            shares=tuple(shares[:_MOST_SHARES]),
            unscreened=tuple(site for site in self.outlook.sites if site not in answered),
        )

    @cached_property
    def _every_column(self) -> dict[int, tuple[int, ...]]:
        """With the label's classes if they are few, and the survey's commonest categories."""
        study = self.study
        asked: dict[int, tuple[int, ...]] = dict.fromkeys(range(len(self._columns)), ())
        if study.label and study.classes and len(study.classes) <= MAX_CODES:
            asked[len(study.columns)] = tuple(range(len(study.classes)))
        if self.releases[SURVEY]:
            survey, released = Survey(study), average(self.releases[SURVEY])
            histograms = survey.split(released.total).categories[:, :-1]
            for position, buckets in zip(survey.categories, histograms, strict=True):
                fullest = buckets.argsort()[::-1][:MAX_CODES]
                clear = fullest[buckets[fullest] > ANYWHERE * max(released.deviation, 0.1)]
                asked[len(study.numbers) + position] = tuple(clear.tolist())
        return asked

    @cached_property
    def _second_look(self) -> dict[int, tuple[int, ...]]:
        """The columns that looked most odd in the first release; or all again, if none did."""
        scores = {
            position: max((s.scores.max() for s in self._suspicions(position, counts)), default=0)
            for position, _, counts in self._counts(self.releases[SCREENING][:1])
        }
        worst = sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_SUSPECTS]
        return {n: self._every_column[n] for n in worst if scores[n] > 0} or self._every_column

    @cached_property
    def _columns(self) -> list[Column]:
        return list(screened_columns(self.study).values())

    def _suspicions(self, position: int, counts: Counts) -> Iterator[Suspicion]:
        learned = "label" in self.study.read_from_data
        is_label = position == len(self.study.columns)
        return suspicions(counts, self._columns[position], is_label=is_label, learned=learned)

    def _counts(self, releases: list[Noised]) -> Iterator[tuple[int, list[str], Counts]]:
        """For each column, the sites that gave it, and their counts over the releases."""
        if not releases:
            return
        queries = [self._every_column] + [self._second_look for _ in releases[1:]]
        layouts = [CellCounts(self.study, asked).cells for asked in queries]
        rows, rows_precision = _pooled([(release, slice(0, 1)) for release in releases])
        for position in self._every_column:
            parts = zip(releases, layouts, strict=True)
            cells, precision = _pooled([(r, at[position]) for r, at in parts if position in at])
            if (there := precision > 0).any():
                counts = Counts(
                    cells[there], 1 / precision[there], rows[there, 0], 1 / rows_precision[there]
                )
                yield position, list(compress(self.outlook.sites, there)), counts


def _pooled(parts: list[tuple[Noised, slice]]) -> tuple[Floats, Floats]:
    """Each site's cells, averaged by precision over the releases that it is in; and 1/variance."""
    cells = np.array([release.total[:, place] for release, place in parts])
    precisions = np.array([[max(release.deviation, 0.1) ** -2] for release, _ in parts])
    weights = np.isfinite(cells).all(axis=2) * precisions
    precision = weights.sum(axis=0)
    weighted = np.where(weights[..., None] > 0, cells, 0) * weights[..., None]
    return weighted.sum(axis=0) / np.where(precision > 0, precision, 1)[:, None], precision


def _finding(column: str, sites: list[str], suspicion: Suspicion, least: float) -> Finding | None:
    odd = suspicion.scores > least
    named, others = tuple(compress(sites, odd)), tuple(compress(sites, suspicion.against & ~odd))
    if not (named and others):
        return None
    if suspicion.fault in ("units", "codes") and len(others) < len(named):
        named, others = others, named  # neither side is wrong, so the fewer are the odd ones
    return Finding(column=column, fault=suspicion.fault, sites=named, others=others)


def _shares(column: str, sites: list[str], counts: Counts, least: float) -> Iterator[Share]:
    for fault, cell in _FAULT_CELLS.items():
        share, deviation = counts.share(counts.cells[:, cell])
        for n in np.flatnonzero(counts.cells[:, cell] > least * counts.deviation):
            ends = np.clip(share[n] + np.array([0, -1.96, 1.96]) * deviation[n], 0, 1)
            value, low, high = ends.round(3).tolist()
            yield Share(site=sites[n], column=column, fault=fault, value=value, low=low, high=high)

"""Screening at the coordinator: which sites' noised counts of a column are far from the rest.

Each rule is a score in deviations, of the noise and of sampling together. It is below zero for
sites that differ only in their patients, so they pass however many patients they have.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from hushfed.task.jobs.screening.counts import (
    DETAIL,
    MISSING,
    OCTAVES,
    OTHER,
    OUT_OF_RANGE,
    UNRECOGNISED,
)
from hushfed.task.model import Floats
from hushfed.task.study import Column

Fault = Literal["unrecognised", "out_of_range", "missing", "units", "codes"]
Mask = NDArray[np.bool_]

_FALSE_ALARMS = 2e-4  # a run: a union bound over sites, columns and `OCTAVES` tries at each
# The shares of a site's rows that are too many.
_UNRECOGNISED = 0.25  # 1/2 read as 0/1 loses about half, and a few unlisted categories far less
_UNRECOGNISED_LABELS = 0.05  # these rows are dropped, and may be all those with the outcome
_OUT_OF_RANGE = 0.6  # other units put nearly all outside, and younger patients only some
_MISSING_LABELS = 0.6
# Most values lie within 3 octaves. With 4 more between two sites' values, they differ 16 times at
# the least: creatinine's units differ 88 times, and children's ages from the elderly's about 9.
_BULK, _GAP = 3, 4
_MOST_CODES = 4  # at one site: wards and postcodes rightly share none, but there are more of them
_HOLDS = 1.5  # deviations between two sites: a code that neither holds would only add noise
_SECOND_CODE = 5.0  # deviations: at 3.5, a column of the sites' names stopped 1 run in 1,000
_THERE, _LACKING = 4.0, 3.0  # deviations from zero: a code is in use above one, unused below other


@dataclass(frozen=True)
class Counts:
    """One column's noised `cells`, each site's count of `rows`, and the noise's variances."""

    cells: Floats  # a row for each site
    variance: Floats
    rows: Floats
    rows_variance: Floats

    def excess(self, held: Floats, cells: Floats | int, share: float, *without: int) -> Floats:
        """By how many deviations `held`, a sum of that many `cells`, is over a share of the rows.

        The rows in the cells `without` are left out. `held` has a site on its last axis.
        """
        rows = self.rows - self.cells[:, list(without)].sum(axis=1)
        noise = (cells + share**2 * len(without)) * self.variance + share**2 * self.rows_variance
        sampling = share * (1 - share) * np.maximum(rows, 1)
        return np.asarray((held - share * rows) / np.sqrt(noise + sampling))

    @property
    def detail(self) -> Floats:
        return self.cells[:, DETAIL:]

    @property
    def deviation(self) -> Floats:
        return np.sqrt(self.variance)

    def share(self, held: Floats) -> tuple[Floats, Floats]:
        """What share of each site's rows one cell's count is, and its deviation."""
        rows = np.maximum(self.rows, np.sqrt(self.rows_variance))
        share = np.clip(held / rows, 0, 1)
        sampling = (share * (1 - share) + 1 / np.maximum(rows, 1)) * rows
        return share, np.sqrt(self.variance + share**2 * self.rows_variance + sampling) / rows


@dataclass(frozen=True)
class Suspicion:
    """Each site's score for a fault. `against` are the sites that seem not to have it."""

    fault: Fault
    scores: Floats
    against: Mask


def threshold(sites: int, columns: int) -> float:
    """The score that noise alone practically never reaches."""
    return -float(ndtri(_FALSE_ALARMS / (sites * columns * OCTAVES)))


def suspicions(
    counts: Counts, column: Column, *, is_label: bool, learned: bool
) -> Iterator[Suspicion]:
    """Every rule for one column. `learned` says that no person listed the label's classes."""
    if column.kind != "category" or column.categories:
        limit = _UNRECOGNISED_LABELS if is_label else _UNRECOGNISED
        yield _too_many(counts, "unrecognised", UNRECOGNISED, limit)
    if column.range:
        yield _too_many(counts, "out_of_range", OUT_OF_RANGE, _OUT_OF_RANGE)
    if is_label:
        yield _too_many(counts, "missing", MISSING, _MISSING_LABELS)
    if column.kind == "number":
        yield _other_units(counts)
    elif is_label and _may_be_two(column.categories or (), learned):
        yield _other_classes(counts)
    elif not is_label and counts.detail.shape[1] >= 3:
        yield _other_codes(counts)


def _may_be_two(classes: tuple[str, ...], learned: bool) -> bool:
    """Whether these may be two classes: as they are, as 0/1 and 1/2, or under two sets of names."""
    shifted = len(classes) == 3 and all(name.lstrip("-").isdecimal() for name in classes)
    return len(classes) == 2 or (learned and (shifted or len(classes) == 4))


def _too_many(counts: Counts, fault: Fault, cell: int, limit: float) -> Suspicion:
    scores = counts.excess(counts.cells[:, cell], 1, limit, *([MISSING] * (cell != MISSING)))
    held = counts.cells[:, cell]
    rest = Counts(*(array.sum(axis=0) - array for array in vars(counts).values()))
    if len(held) > 1:  # the lowest of many sites is low by chance, unless it stands out too
        leads = _lead(held, counts, rest.cells[:, cell], rest)
        scores = np.minimum(scores, np.maximum(leads, -leads.min()))
    share, deviation = counts.share(held)
    best = np.argmin(share + _THERE * deviation)
    # A fault that every site has alike is the study's, and sets no site apart.
    apart = share - 2 * share[best] > _THERE * np.hypot(deviation, 2 * deviation[best])
    return Suspicion(fault, np.where(apart, scores, np.minimum(scores, 1)), ~apart)


def _other_units(counts: Counts) -> Suspicion:
    """Most of a site's values lie far from where most of the clearest site's do."""
    bulks = np.sum([np.roll(counts.detail, -step, axis=1) for step in range(_BULK)], axis=0)
    most = counts.excess(bulks.T, _BULK, 0.5, MISSING, UNRECOGNISED, OUT_OF_RANGE, OTHER)
    clearest = int(most.max(axis=0).argmax())
    steps = (np.arange(OCTAVES)[:, None] - np.arange(OCTAVES)) % OCTAVES
    far = np.minimum(steps, OCTAVES - steps) >= _BULK + _GAP
    theirs = np.where(far, most[:, clearest], -np.inf).max(axis=1)
    scores = np.minimum(most, theirs[:, None]).max(axis=0)
    return Suspicion("units", scores, scores <= 0)


def _other_codes(counts: Counts) -> Suspicion:
    """A site and the fullest one each hold most of their values in a few codes that the other
    lacks. A single code is no evidence: it may be the site's own name, or a women's hospital's."""
    used, lacking = _use(counts.detail, counts.deviation)
    fullest = int((counts.detail * used).sum(axis=1).argmax())
    reference = _repeated(counts, fullest)
    # Which of two sites holds a code is clearer than whether either does.
    deviation = np.hypot(counts.deviation, reference.deviation)[:, None]
    leads = (counts.detail - reference.detail) / deviation
    own, theirs = (leads > _HOLDS) & lacking[fullest], (leads < -_HOLDS) & lacking
    scores = np.minimum(
        counts.excess((counts.detail * own).sum(axis=1), own.sum(axis=1), 0.5, MISSING),
        reference.excess((reference.detail * theirs).sum(axis=1), theirs.sum(axis=1), 0.5, MISSING),
    )
    codes = (counts.detail > _SECOND_CODE * np.hypot(counts.deviation, 1)[:, None]).sum(axis=1)
    codes = np.maximum(codes, codes[fullest])
    shared = (used & used[fullest]).any(axis=1)
    recoded = (codes >= 2) & (codes <= _MOST_CODES) & ~shared
    return Suspicion("codes", np.where(recoded, scores, np.minimum(scores, 1)), scores <= 0)


def _other_classes(counts: Counts) -> Suspicion:
    """A site and the fullest one each have two values of the label at most, and one that the other
    lacks, as with 0/1 and 1/2. Another rate of the same two classes never looks like that."""
    values = np.column_stack([counts.detail, counts.cells[:, UNRECOGNISED]])
    used, lacking = _use(values, counts.deviation)
    fullest = int(counts.detail.sum(axis=1).argmax())
    reference = _repeated(counts, fullest)
    leads = np.array([_lead(cell, counts, cell[fullest], reference) for cell in values.T]).T
    own, theirs = np.where(lacking[fullest], leads, 0), np.where(lacking, -leads, 0)
    # A rare outcome is faint. It need only be there, if the other value is most of a site's rows.
    most = values > counts.rows[:, None] / 2
    faint_own, faint_theirs = used & lacking[fullest], used[fullest] & lacking
    clear_own, clear_theirs = (own * most).max(axis=1), (theirs * most[fullest]).max(axis=1)
    scores = np.max(
        [
            np.minimum(own.max(axis=1), theirs.max(axis=1)),
            np.where(faint_theirs.any(axis=1), clear_own, np.minimum(clear_own, _THERE)),
            np.where(faint_own.any(axis=1), clear_theirs, np.minimum(clear_theirs, _THERE)),
        ],
        axis=0,
    )
    two = np.maximum(used.sum(axis=1), used[fullest].sum()) == 2
    recoded = two & ((used | used[fullest]).sum(axis=1) > 2)
    return Suspicion("codes", np.where(recoded, scores, np.minimum(scores, _THERE) - 2), ~recoded)


def _lead(held: Floats, counts: Counts, others_held: Floats, others: Counts) -> Floats:
    """By how many deviations each site's share of rows in a cell is over that of `others`."""
    share, deviation = counts.share(held)
    other, other_deviation = others.share(others_held)
    return np.asarray((share - other) / np.hypot(deviation, other_deviation))


def _use(cells: Floats, deviation: Floats) -> tuple[Mask, Mask]:
    """Which codes each site clearly uses, and which it may well not use at all."""
    scores = cells / np.hypot(deviation, 1)[:, None]
    return scores > _THERE, scores < _LACKING


def _repeated(counts: Counts, site: int) -> Counts:
    """One site's counts in every site's place."""
    same = np.full(len(counts.rows), site)
    return Counts(*(array[same] for array in vars(counts).values()))

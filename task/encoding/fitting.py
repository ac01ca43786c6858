"""From the noised survey and scales to an encoding. Nothing here sees a record."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.data.cells import code_count
from hushfed.task.encoding.axes import Axis
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.encoding.knots import Distribution
from hushfed.task.encoding.ranges import (
    ANCHOR,
    ANYWHERE,
    APART,
    BUCKET,
    standing_out,
    usual_limit,
    without_false_sign,
)
from hushfed.task.encoding.shares import category_axis, number_axis
from hushfed.task.encoding.survey import CELL_HIGHS, CELL_LOWS, LABEL, UNIT_ROWS, Survey
from hushfed.task.errors import InputError
from hushfed.task.model import Floats
from hushfed.task.study import Study

# In deviations of the noise.
_POPULAR_ZERO = 3.0
_ROWS_LEFT_OUT = 0.02  # the share of rows that a bound on a unit's rows may leave underweighted


def ranges_to_learn(study: Study) -> dict[int, tuple[float, float] | None]:
    """The numbers whose scales are learned, by position, each with any range that is declared.

    A custom model's inputs stay as they were declared.
    """
    ranges = dict(enumerate(column.range for column in study.numbers.values()))
    if study.regression:
        ranges[LABEL] = study.label_range
    return {position: ends for position, ends in ranges.items() if not (ends and study.custom)}


def listed_to_count(study: Study) -> dict[int, int]:
    """How many codes each declared category has, by position, if the model needs their shares."""
    columns = enumerate(study.categories.values())
    additive = (study.job, study.model) == ("train", "additive")
    return {n: code_count(c) for n, c in columns if c.categories and additive}


class EncodingFit:
    """What is known about the columns so far.

    Far values get a part in their column's scale if over the share `most_far` of units have one.

    Attributes:
        units: The noised count of units, and its noise.
        rows_per_unit: The bound on one unit's rows, for the later stages.
        count: How many rows those stages get when they sample at the rate 1.
        class_shares: The share of units in each class.
        distributions: Each number's, by position in `Records.numbers`.
        only_zero_seen: Those whose other values the noise hid, and which are taken to be flags.
        usual: For some of them, the range outside which a value has no part in the scale.
    """

    def __init__(
        self,
        study: Study,
        surveys: Sequence[Noised],
        scales_noise: float,
        most_far: float = math.inf,
    ) -> None:
        self._study, self._survey, self._most_far = study, Survey(study), most_far
        survey = average(surveys)
        self._histograms = found = self._survey.split(survey.total)
        self._deviation = max(survey.deviation, 0.1)  # exact histograms still need a threshold
        self.units = found.count, survey.deviation
        self.count_may_be_zero = found.count < 3 * survey.deviation
        self.rows_per_unit, self._kept, self.rows_left_out = _row_bound(
            found.unit_rows, self._deviation
        )
        self.count = max(found.count, survey.deviation, 1.0) * self._kept
        classes = np.maximum(found.classes, self._deviation)
        self.class_shares = classes / classes.sum()

        wanted = ranges_to_learn(study)
        self._listed, self._listed_counts = listed_to_count(study), list[Noised]()
        deviation = scales_noise * math.sqrt(len(wanted) + len(self._listed))
        surveyed = dict(zip(self._survey.numbers, found.numbers[:, :-1], strict=True))
        self._blanks = dict(zip(self._survey.numbers, found.numbers[:, -1], strict=True))
        self.usual: dict[int, tuple[float, float]] = {}
        self.distributions: dict[int, Distribution] = {}
        self.only_zero_seen: set[int] = set()
        self._far: defaultdict[int, list[Noised]] = defaultdict(list)
        for position, ends in wanted.items():
            if ends:
                self.distributions[position] = Distribution.between(*ends, self.count, deviation)
                if position != LABEL:
                    self.usual[position] = 2 * ends[0] - ends[1], 2 * ends[1] - ends[0]
            elif cells := self._rough(position, surveyed[position] / self._deviation):
                self.distributions[position] = Distribution(*cells, self.count, deviation)

    def knots(self) -> dict[int, tuple[float, ...]]:
        """Where the next scales should count."""
        return {position: found.knots for position, found in self.distributions.items()}

    def absorb(self, scales: Noised, *, last: bool) -> None:
        """Take in histograms at `knots`."""
        watched = [position for position in self.distributions if position in self.usual]
        sizes = [len(found.knots) + 1 for found in self.distributions.values()]
        *numbers, far, listed = np.split(scales.total, np.cumsum([*sizes, len(watched)]))
        for position, count in zip(watched, far, strict=True):
            self._far[position].append(Noised(count, scales.deviation))
        for (position, found), cells in zip(self.distributions.items(), numbers, strict=True):
            found.absorb(Noised(cells, scales.deviation), last=last, far=self._far_count(position))
        self._listed_counts.append(Noised(listed, scales.deviation))

    def encoding(self) -> Encoding:
        """Columns too thin to learn are left out. It is an error if all are, or the label."""
        study = self._study
        self._check_enough()
        label = self._scale(LABEL, study.label_range) if study.regression else None
        if study.model == "additive":
            axes = tuple(self._axes())
            return Encoding(axes=axes, terms=tuple((n,) for n in range(len(axes))), label=label)
        numbers = {
            name: scale
            for position, (name, column) in enumerate(study.numbers.items())
            if (scale := self._scale(position, column.range))
        }
        buckets = dict(zip(self._survey.categories, self._histograms.categories, strict=True))
        categories = {}
        for position, (name, column) in enumerate(study.categories.items()):
            if column.categories:
                categories[name] = tuple(range(len(column.categories)))
            elif len(kept := np.flatnonzero(buckets[position] > BUCKET * self._deviation)):
                categories[name] = tuple(kept.tolist())
        return Encoding(numbers=numbers, categories=categories, label=label)

    def unlearned(self) -> list[str]:
        """The columns in which nothing stood out from the noise."""
        numbers, categories = list(self._study.numbers), list(self._study.categories)
        strongest = self._histograms.categories.max(axis=1)
        return [
            numbers[i] for i in self._survey.numbers if i not in self.distributions and i != LABEL
        ] + [
            categories[i]
            for i, cell in zip(self._survey.categories, strongest, strict=True)
            if cell < ANYWHERE * self._deviation
        ]

    def _missing_count(self, position: int) -> float:
        """How many units have no value; 0 unless that stands out in the scales or the survey."""
        blank = float(self._blanks.get(position, 0))
        blank *= self._kept * bool(blank > BUCKET * self._deviation)
        return self.distributions[position].missing or blank

    def _far_count(self, position: int) -> float:
        """How many units lie outside the usual range; 0 unless that stands out from the noise."""
        if not self._far[position]:
            return 0.0
        found = average(self._far[position])
        return float(found.total) * bool(found.total > BUCKET * max(found.deviation, 0.1))

    def _axes(self) -> Iterator[Axis]:
        for n, name in enumerate(self._study.numbers):
            if found := self.distributions.get(n):
                far = self._far_count(n)
                # A declared range clamps a few far values. Without one, the survey's word will do.
                usual = self.usual.get(n) if far or n in self._survey.numbers else None
                yield number_axis(name, found, usual, self._missing_count(n), far)
        counts = self._category_counts()
        for n, name in enumerate(self._study.categories):
            if axis := category_axis(name, counts[n], self.count, listed=n in self._listed):
                yield axis

    def _category_counts(self) -> dict[int, Noised]:
        counts = {
            n: Noised(buckets * self._kept, self._deviation * self._kept)
            for n, buckets in zip(self._survey.categories, self._histograms.categories, strict=True)
        }
        sizes = np.array(list(self._listed.values()), np.intp)
        evenly = Noised(np.repeat(self.count / sizes, sizes), 1)  # if every attempt was lost
        listed = average(self._listed_counts or [evenly])
        for n, part in zip(self._listed, np.split(listed.total, sizes.cumsum()), strict=False):
            counts[n] = Noised(part, max(listed.deviation, 0.1))
        return counts

    def _rough(
        self, position: int, scores: NDArray[np.float64]
    ) -> tuple[Floats, Floats, Floats] | None:
        """The survey's cells that hold the number: their lows, highs and masses."""
        if limit := usual_limit(scores):
            far = (-limit > CELL_LOWS) | (limit < CELL_HIGHS)
            share = scores[far & (scores >= APART)].sum() * self._deviation / max(self.units[0], 1)
            if position != LABEL and not self._study.custom and share <= self._most_far:
                self.usual[position] = -limit, limit
            else:
                far &= scores < APART
            scores = np.where(far, 0, scores)
        if (kept := standing_out(scores, ANYWHERE if position == LABEL else ANCHOR)) is None:
            self.usual.pop(position, None)
            return None
        first, last = np.flatnonzero(without_false_sign(scores, kept))[[0, -1]]
        lows, highs = CELL_LOWS[first : last + 1], CELL_HIGHS[first : last + 1]
        masses = np.where(kept, scores, 0)[first : last + 1]
        if highs[-1] == lows[0]:  # only zero stands out, so the best guess is a flag
            self.only_zero_seen.add(position)
            return np.array([0.0, 0.0]), np.array([0.0, 1.0]), np.array([masses[0], 1.0])
        used = (highs > lows) | (masses > _POPULAR_ZERO)
        return lows[used], highs[used], masses[used]

    def _scale(self, position: int, declared: tuple[float, float] | None) -> Scale | None:
        if (found := self.distributions.get(position)) is None:
            return Scale.declared(*declared) if declared else None
        centre, spread = found.centre_and_spread()
        far = self._far_count(position)
        often = self._missing_count(position)
        flag = bool(often) and not self._study.custom and position != LABEL
        return Scale(
            centre=centre,
            spread=spread,
            flag_missing=flag,
            declared_range=declared,
            usual_range=self.usual.get(position) if far or not declared else None,
        )

    def _check_enough(self) -> None:
        study, unlearned = self._study, self.unlearned()
        wanted = []
        # With hardly any units, whatever stands out does so by chance.
        most = len(study.columns) / 2 if self.count_may_be_zero else max(len(study.columns) - 1, 0)
        if LABEL in self._survey.numbers and LABEL not in self.distributions:
            wanted.append("label_range = [lowest, highest]")
        elif len(unlearned) <= most and not (unlearned and study.custom):
            return
        if unlearned:
            wanted.append(f"a range or categories for {', '.join(unlearned)}")
        raise InputError(
            f"too few records to learn the encoding privately at ε = {study.epsilon:g}. Declare "
            f"{' and '.join(wanted)} in a study (`hushfed init` writes one), and run again"
        )


def _row_bound(histogram: NDArray[np.float64], deviation: float) -> tuple[int, float, float]:
    """A bound on one unit's rows that leaves few rows over it; the mean chance that a unit then
    gives a row; and the share of rows over the bound."""
    if not len(histogram):
        return 1, 1.0, 0.0
    units = np.where(histogram > BUCKET * deviation, histogram, 0)
    # Far from the rest, one false cell would seem to hold most of the rows.
    lone = ~np.convolve(units > 0, [1, 0, 1], "same").astype(bool)
    units[lone & (histogram < ANYWHERE * deviation)] = 0
    if not units.any():
        return 1, 1.0, 0.0
    rows = (UNIT_ROWS + np.append(0, UNIT_ROWS[:-1]) + 1) / 2  # in the middle of each cell
    over = np.maximum(rows - UNIT_ROWS[:, None], 0) @ units / (rows @ units)
    cell = int(np.argmax(over <= _ROWS_LEFT_OUT))
    bound = int(UNIT_ROWS[cell])
    return bound, float(np.minimum(rows / bound, 1) @ units / units.sum()), float(over[cell])

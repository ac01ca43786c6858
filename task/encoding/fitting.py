"""From the noised survey and scales to an encoding. Nothing here sees a record."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.encoding.scales import MAX_POINTS
from hushfed.task.encoding.survey import CELL_HIGHS, CELL_LOWS, LABEL, Survey
from hushfed.task.errors import InputError
from hushfed.task.study import Study
from hushfed.task.tables import category_key

# Thresholds, in deviations of the noise.
_ANCHOR = 3.2  # a column's fullest cell; a false one gives a harmless constant input
_NEIGHBOUR = 1.5  # a cell beside an accepted one
_ANYWHERE = 4.2  # any other cell, and the label's anchor; a false one ruins the scale
_BUCKET = 2.5  # a false bucket is an input that is always zero
_UNITS_PER_POINT = 2.5  # what a point of the scales should hold on average, to stand out


class EncodingFit:
    """What is known about the columns so far.

    `count` is the noised count of units. The next scales should have `points` values across each
    of `ranges`, which are by position in `Records.numbers`.
    """

    def __init__(self, study: Study, surveys: Sequence[Noised]) -> None:
        self._study, self._survey = study, Survey(study)
        survey = average(surveys)
        self._histograms = self._survey.split(survey.total)
        self._deviation = max(survey.deviation, 0.1)  # exact histograms still need a threshold
        self.count = max(self._histograms.count, survey.deviation, 1.0)
        self.count_may_be_zero = self._histograms.count < 3 * survey.deviation
        self.ranges: dict[int, tuple[float, float]] = {}
        for position, cells in zip(self._survey.numbers, self._histograms.numbers, strict=True):
            anchor = _ANYWHERE if position == LABEL else _ANCHOR
            if found := _rough_range(cells[:-1] / self._deviation, anchor):
                self.ranges[position] = found
        # The scales are about as noisy as the survey, and too many points would drown in it.
        points = self.count / (_UNITS_PER_POINT * self._deviation)
        self.points = int(np.clip(points, 4, MAX_POINTS))
        self._seen: dict[int, list[Noised]] = {position: [] for position in self.ranges}
        self._scales = {position: _guess(*ends) for position, ends in self.ranges.items()}

    def absorb(self, scales: Noised) -> None:
        """Take in histograms over `ranges`. A range is narrowed if a few points hold it all."""
        histograms = scales.total.reshape(len(self.ranges), -1)
        for (position, (low, high)), cells in zip(
            list(self.ranges.items()), histograms, strict=True
        ):
            self._seen[position].append(Noised(cells, scales.deviation))
            weights = _denoised(average(self._seen[position]))
            if not weights.any():
                continue
            step = (high - low) / (self.points - 1)
            values = _winsorised(low + step * np.arange(-1, self.points + 1), weights)
            self._scales[position] = _centre_and_spread(values, weights, step)
            first, last = values[weights > 0][[0, -1]]
            if last - first + 4 * step < (high - low) / 3 and step > 1e-9 * abs(last):
                self.ranges[position] = max(first - 2 * step, low), min(last + 2 * step, high)
                self._seen[position] = []

    def encoding(self) -> Encoding:
        """Columns too thin to learn are left out. It is an error if most are, or the label."""
        study = self._study
        missing = dict(zip(self._survey.numbers, self._histograms.numbers[:, -1], strict=True))
        numbers = {}
        for position, (name, column) in enumerate(study.numbers.items()):
            if column.range:
                numbers[name] = Scale.declared(*column.range)
            elif position in self._scales:
                centre, spread = self._scales[position]
                flag = missing[position] > _BUCKET * self._deviation and not study.custom
                numbers[name] = Scale(centre=centre, spread=spread, flag_missing=bool(flag))

        buckets = dict(zip(self._survey.categories, self._histograms.categories, strict=True))
        categories = {}
        for position, (name, column) in enumerate(study.categories.items()):
            if column.categories:
                categories[name] = tuple(range(len(column.categories)))
            else:
                kept = np.flatnonzero(buckets[position] > _BUCKET * self._deviation)
                if len(kept):
                    categories[name] = tuple(kept.tolist())

        label = Scale.declared(*study.label_range) if study.label_range else None
        if LABEL in self._scales:
            label = Scale(centre=self._scales[LABEL][0], spread=self._scales[LABEL][1])
        self._check_enough()
        weights = self._class_weights()
        return Encoding(numbers=numbers, categories=categories, label=label, class_weights=weights)

    def unlearned(self) -> list[str]:
        """The columns in which nothing stood out from the noise."""
        numbers, categories = list(self._study.numbers), list(self._study.categories)
        strongest = self._histograms.categories.max(axis=1)
        return [
            numbers[i] for i in self._survey.numbers if i not in self._scales and i != LABEL
        ] + [
            categories[i]
            for i, cell in zip(self._survey.categories, strongest, strict=True)
            if cell < _ANYWHERE * self._deviation
        ]

    def _check_enough(self) -> None:
        study, unlearned = self._study, self.unlearned()
        wanted = []
        if LABEL in self._survey.numbers and LABEL not in self._scales:
            wanted.append("label_range = [lowest, highest]")
        elif len(unlearned) <= len(study.columns) / 2 and not (unlearned and study.custom):
            return
        if unlearned:
            wanted.append(f"a range or categories for {', '.join(unlearned)}")
        raise InputError(
            f"too few records to learn the encoding privately at ε = {study.epsilon:g}. Declare "
            f"{' and '.join(wanted)} in a study (`hushfed init` writes one), and run again"
        )

    def _class_weights(self) -> tuple[float, ...] | None:
        """The largest weight is 1: larger ones would be undone by clipping."""
        asked, classes = self._study.class_weights, self._study.classes
        if not (asked and classes):
            return None
        if isinstance(asked, dict):
            by_key = {category_key(name): weight for name, weight in asked.items()}
            weights = np.array([by_key.get(category_key(name), 1.0) for name in classes])
        else:
            weights = 1 / np.maximum(self._histograms.classes, 2 * self._deviation)
        return tuple((weights / weights.max()).tolist())


def _rough_range(scores: NDArray[np.float64], anchor: float) -> tuple[float, float] | None:
    """The span of the cells that stand out, given their counts in deviations."""
    # Two neighbours, or a cell and its negative, often share a column's bulk.
    pairs = np.maximum(np.append(scores[1:], 0), np.insert(scores[:-1], 0, 0))
    evidence = np.maximum(scores, (scores + np.maximum(pairs, scores[::-1] * _signed())) / 2**0.5)
    peak = int(np.argmax(np.where(evidence >= evidence.max(), scores, -np.inf)))
    if evidence[peak] < anchor:
        return None
    kept = scores > _ANYWHERE
    kept[peak] = True
    beside = np.convolve(kept, [1, 1, 1], "same").astype(bool) | kept[::-1]
    beside[len(scores) // 2] = True  # zero is a likely value in any column
    kept |= beside & (scores > _NEIGHBOUR)
    low, high = CELL_LOWS[kept].min(), CELL_HIGHS[kept].max()
    # Where only zero stands out, the best guess is a flag.
    return (float(low), float(high)) if high > low else (0.0, 1.0)


def _signed() -> NDArray[np.bool_]:
    return np.asarray(CELL_LOWS != CELL_HIGHS)


def _guess(low: float, high: float) -> tuple[float, float]:
    return (low + high) / 2, (high - low) / 4


def _denoised(histogram: Noised) -> NDArray[np.float64]:
    """Zero the cells that noise alone explains (Donoho and Johnstone, 1994), bar the bulk's rim."""
    cells = histogram.total
    scores = cells / max(histogram.deviation, 0.1)
    kept = scores > math.sqrt(2 * math.log(len(cells))) + 0.5 * (len(cells) > 16)
    kept |= np.convolve(kept, [1, 1, 1], "same").astype(bool) & (scores > 0)
    return np.where(kept, cells, 0.0)


def _winsorised(values: NDArray[np.float64], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Pull in the outer 1% at each end, so that a few codes like 99999 do not flatten the rest."""
    ends = np.quantile(values, [0.01, 0.99], weights=weights, method="inverted_cdf")
    return np.clip(values, ends[0], ends[1])


def _centre_and_spread(
    values: NDArray[np.float64], weights: NDArray[np.float64], step: float
) -> tuple[float, float]:
    centre = np.average(values, weights=weights)
    variance = np.average((values - centre) ** 2, weights=weights) + step**2 / 12
    return float(centre), math.sqrt(variance)

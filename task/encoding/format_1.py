"""The encoding of a run that 0.1.0 left unfinished.

Its checkpoint has the weights and the releases, but not the encoding that they led to. This works
it out as 0.1.0 did, so it never changes.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.mechanisms.noise import Noised, average
from hushfed.task.data.cells import BUCKETS
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.encoding.ranges import ANCHOR, ANYWHERE, standing_out
from hushfed.task.encoding.survey import CELL_HIGHS, CELL_LOWS, LABEL, NUMBER_CELLS, Survey
from hushfed.task.study import Study

Ranges = dict[int, tuple[float, float]]


def earlier_encoding(study: Study, surveys: Sequence[Noised], scales: Sequence[Noised]) -> Encoding:
    layout, survey = Survey(study), average(surveys)
    deviation = max(survey.deviation, 0.1)
    cuts = np.cumsum(
        [1, len(layout.numbers) * NUMBER_CELLS, len(layout.categories) * (BUCKETS + 1)]
    )
    count, histograms, buckets, _ = np.split(survey.total, cuts)
    by_position = dict(zip(layout.numbers, histograms.reshape(-1, NUMBER_CELLS), strict=True))
    ranges: Ranges = {}
    for position, cells in by_position.items():
        kept = standing_out(cells[:-1] / deviation, ANYWHERE if position == LABEL else ANCHOR)
        if kept is not None:
            low, high = float(CELL_LOWS[kept].min()), float(CELL_HIGHS[kept].max())
            ranges[position] = (low, high) if high > low else (0.0, 1.0)
    points = int(np.clip(max(count[0], survey.deviation, 1.0) / (2.5 * deviation), 4, 65))
    learned = _centres_and_spreads(ranges, points, scales)

    def scale(position: int, declared: tuple[float, float] | None) -> Scale | None:
        if position not in learned:
            return Scale.declared(*declared) if declared else None
        flag = by_position[position][-1] > 2.5 * deviation and not study.custom
        centre, spread = learned[position]
        return Scale(centre=centre, spread=spread, flag_missing=bool(flag))

    numbers = {name: scale(n, c.range) for n, (name, c) in enumerate(study.numbers.items())}
    found = dict(zip(layout.categories, buckets.reshape(-1, BUCKETS + 1), strict=True))
    categories = {
        name: range(len(c.categories))
        if c.categories
        else np.flatnonzero(found[n] > 2.5 * deviation)
        for n, (name, c) in enumerate(study.categories.items())
    }
    return Encoding(
        numbers={name: found for name, found in numbers.items() if found},
        categories={
            name: tuple(map(int, codes)) for name, codes in categories.items() if len(codes)
        },
        label=scale(LABEL, study.label_range),
    )


def _centres_and_spreads(ranges: Ranges, points: int, scales: Sequence[Noised]) -> Ranges:
    learned = {n: ((low + high) / 2, (high - low) / 4) for n, (low, high) in ranges.items()}
    for row, (position, (low, high)) in enumerate(ranges.items()):
        seen: list[Noised] = []
        for release in scales:
            seen.append(Noised(release.total.reshape(len(ranges), -1)[row], release.deviation))
            if not (weights := _denoised(average(seen))).any():
                continue
            step = (high - low) / (points - 1)
            values = low + step * np.arange(-1, points + 1)
            values = values.clip(
                *np.quantile(values, [0.01, 0.99], weights=weights, method="inverted_cdf")
            )
            centre = np.average(values, weights=weights)
            variance = np.average((values - centre) ** 2, weights=weights) + step**2 / 12
            learned[position] = float(centre), math.sqrt(variance)
            first, last = values[weights > 0][[0, -1]]
            if last - first + 4 * step < (high - low) / 3 and step > 1e-9 * abs(last):
                low, high, seen = max(first - 2 * step, low), min(last + 2 * step, high), []
    return learned


def _denoised(histogram: Noised) -> NDArray[np.float64]:
    scores = histogram.total / max(histogram.deviation, 0.1)
    kept = scores > math.sqrt(2 * math.log(len(scores))) + 0.5 * (len(scores) > 16)
    kept |= np.convolve(kept, [1, 1, 1], "same").astype(bool) & (scores > 0)
    return np.where(kept, histogram.total, 0.0)

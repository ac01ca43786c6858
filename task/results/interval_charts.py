"""Small plots of estimates with their intervals. Each adds to `parts`, and returns its height."""

import math
from collections.abc import Callable, Sequence

from hushfed.task.jobs.plots import Intervals, Lines
from hushfed.task.results.svg import (
    LETTER,
    RIGHT,
    ROW,
    STYLES,
    WIDTH,
    date_ticks,
    legend,
    number_ticks,
    shortened,
    text_at,
)

_LABELS_RIGHT, _LINES_LEFT, _HEIGHT = 124, 46, 130
_RATIO_TICKS = [0.5, 0.75, 1, 1.5, 2], [0.1, 0.25, 0.5, 1, 2, 4, 10], [0.01, 0.1, 1, 10, 100]
_FURTHEST_RATIO = 100.0


def draw_intervals(plot: Intervals, parts: list[str]) -> int:
    """An end that is open, or off the scale, is an arrow."""
    known = [v for row in plot.values for v in row if v is not None]
    known += [] if plot.reference is None else [plot.reference]
    if plot.ratios:
        known = [min(max(v, 1 / _FURTHEST_RATIO), _FURTHEST_RATIO) for v in (*known, 0.75, 1.5)]
    low, high = min(known, default=0), max(known, default=1)
    ticks = number_ticks(low, high)
    if plot.ratios:
        reach = max(high, 1 / low)
        steps = _RATIO_TICKS[(reach > 2.5) + (reach > 12)]
        ticks = [(ratio, f"{ratio:g}") for ratio in steps if low <= ratio <= high]
    scale = math.log if plot.ratios else float
    along = _placing(scale(low), scale(high), _LABELS_RIGHT + 10, RIGHT - 6)

    def across(value: float) -> float:
        return along(scale(min(max(value, low), high)))

    bottom = 4 + ROW * len(plot.labels)
    for tick, label in ticks:
        parts.append(f'<path d="M{across(tick):.1f} 2V{bottom}" stroke="#ddd"/>')
        parts.append(_tick(label, across(tick), bottom + 8))
    if plot.reference is not None:
        parts.append(f'<path d="M{across(plot.reference):.1f} 2V{bottom}" stroke="#888"/>')
    for n, (label, (value, start, end)) in enumerate(zip(plot.labels, plot.values, strict=True)):
        y = 4 + ROW * (n + 0.5)
        parts.append(text_at(shortened(label, 20), _LABELS_RIGHT, y, "end"))
        left, right = across(low if start is None else start), across(high if end is None else end)
        path = f"M{left:.1f} {y}H{right:.1f}"
        path += f"M{left:.1f} {y}l4 -3m0 6l-4 -3" * (start is None or start < low)
        path += f"M{right:.1f} {y}l-4 -3m0 6l4 -3" * (end is None or end > high)
        parts.append(f'<path d="{path}" fill="none" stroke="{STYLES[0][0]}"/>')
        if value is not None and low <= value <= high:
            parts.append(f'<circle cx="{across(value):.1f}" cy="{y}" r="3" fill="{STYLES[0][0]}"/>')
    return bottom + 18


def draw_lines(plot: Lines, parts: list[str]) -> int:
    xs = [x for line in plot.lines.values() for x in line.x] or [0, 1]
    ys = [y for line in plot.lines.values() for y in (*line.y, *line.high)]
    first, last, top = min(xs), max(xs), max(plot.top, *ys, 0) or 1
    bottom = min(0, *ys, *(y for line in plot.lines.values() for y in line.low), 0)
    if plot.diagonal:
        first, last = bottom, top = min(first, bottom), max(last, top)
    across = _placing(first, last, _LINES_LEFT + 4, RIGHT - 4)
    down = _placing(bottom, top, 8 + _HEIGHT, 8)

    def points(x: Sequence[float], y: Sequence[float]) -> list[str]:
        pairs = list(zip(x, y, strict=True))
        if plot.steps:
            corners = zip(pairs, x[1:], strict=False)
            pairs = [point for (start, y), end in corners for point in ((start, y), (end, y))]
        return [f"{across(x):.1f},{down(y):.1f}" for x, y in pairs]

    for y, label in number_ticks(bottom, top):
        parts.append(f'<path d="M{_LINES_LEFT} {down(y):.1f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text_at(label, _LINES_LEFT - 4, down(y), "end"))
    for x, label in (date_ticks if plot.dates else number_ticks)(first, last):
        parts.append(f'<path d="M{across(x):.1f} {_HEIGHT + 10}v4" stroke="#888"/>')
        parts.append(_tick(label, across(x), _HEIGHT + 22))
    if plot.diagonal:
        ends = " ".join(f"{across(v):.1f},{down(v):.1f}" for v in (first, last))
        parts.append(f'<polyline points="{ends}" stroke="#888" stroke-dasharray="2 2"/>')
    for line, (colour, dashes) in zip(plot.lines.values(), STYLES, strict=False):
        if line.low:
            band = " ".join(points(line.x, line.low) + points(line.x, line.high)[::-1])
            parts.append(f'<polygon points="{band}" fill="{colour}" opacity="0.15"/>')
        parts.append(
            f'<polyline points="{" ".join(points(line.x, line.y))}" fill="none" stroke="{colour}" '
            f'stroke-dasharray="{dashes}" stroke-width="1.5"/>'
        )
    height = _HEIGHT + 32
    if plot.x_title:
        parts.append(text_at(shortened(plot.x_title, 36), (_LINES_LEFT + RIGHT) / 2, height + 4))
        height += 14
    return legend([name for name in plot.lines if name], parts, height)


def _placing(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda v: start + (end - start) * ((v - low) / (high - low) if high > low else 0.5)


def _tick(label: str, x: float, y: float) -> str:
    return text_at(label, min(x, WIDTH - len(label) * LETTER / 2), y)

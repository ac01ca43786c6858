"""A result's plots as SVG, small enough for three in a row or one on a phone."""

import math
from html import escape

import numpy as np

from hushfed.task.jobs.plots import HeatMap, Intervals, Lines, Plot, Profile
from hushfed.task.results.interval_charts import draw_intervals, draw_lines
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
    signed,
    text_at,
)

_LINE_HEIGHT = 110
_LINES_LEFT, _BARS_LEFT, _BARS_RIGHT, _MAP_LEFT = 46, 104, 230, 92
_BELOW, _ABOVE = (0, 114, 178), (213, 94, 0)


def small_chart(plot: Plot) -> str:
    parts: list[str] = []
    if isinstance(plot, HeatMap):
        bottom = _heat_map(plot, parts)
    elif isinstance(plot, Intervals):
        bottom = draw_intervals(plot, parts)
    elif isinstance(plot, Lines):
        bottom = draw_lines(plot, parts)
    else:
        names = [name for name in plot.series if name]
        bottom = legend(names, parts, _bars(plot, parts, _lines(plot, parts)))
    return (
        f'<svg viewBox="0 0 {WIDTH} {bottom}" role="img" font-family="sans-serif" '
        f'font-size="11"><title>{escape(plot.title)}</title>{"".join(parts)}</svg>'
    )


def _lines(plot: Profile, parts: list[str]) -> int:
    """Like the others below, it adds to `parts` and returns how far down it got."""
    if not (count := len(plot.positions)):
        return 0
    values = [value for series in plot.series.values() for value in series[:count]]
    low, high = _scale(values, plot.reach)
    first, last = plot.positions[0], plot.positions[-1]

    def across(x: float) -> float:
        along = (x - first) / (last - first) if last > first else 0.5
        return _LINES_LEFT + 4 + (RIGHT - _LINES_LEFT - 8) * along

    def down(y: float) -> float:
        return 8 + _LINE_HEIGHT * (high - y) / (high - low)

    for y, label in number_ticks(low, high):
        shade = "#ddd" if y else "#888"
        parts.append(f'<path d="M{_LINES_LEFT} {down(y):.1f}H{RIGHT}" stroke="{shade}"/>')
        parts.append(text_at(label, _LINES_LEFT - 4, down(y), "end"))
    for x, label in (date_ticks if plot.dates else number_ticks)(first, last):
        parts.append(f'<path d="M{across(x):.1f} {_LINE_HEIGHT + 10}v4" stroke="#888"/>')
        middle = min(across(x), WIDTH - len(label) * LETTER / 2)
        parts.append(text_at(label, middle, _LINE_HEIGHT + 22))
    for series, (colour, dashes) in zip(plot.series.values(), STYLES, strict=False):
        places = [f"{across(x):.1f},{down(series[n]):.1f}" for n, x in enumerate(plot.positions)]
        dots = "".join(f"M{place}h0" for place, dot in zip(places, plot.marked, strict=True) if dot)
        parts.append(
            f'<g fill="none" stroke="{colour}"><polyline points="{" ".join(places)}" '
            f'stroke-dasharray="{dashes}"/><path d="{dots}" stroke-width="3.5" '
            'stroke-linecap="round"/></g>'
        )
    return _LINE_HEIGHT + 32


def _bars(plot: Profile, parts: list[str], top: int) -> int:
    if not plot.labels:
        return top
    bars = [series[len(plot.positions) :] for series in plot.series.values()]
    low, high = _scale([value for series in bars for value in series], plot.reach)
    unit, step = (_BARS_RIGHT - _BARS_LEFT) / (high - low), ROW if len(bars) == 1 else 11
    zero, y = _BARS_LEFT - low * unit, top + 4
    for label, values in zip(plot.labels, zip(*bars, strict=True), strict=True):
        parts.append(text_at(shortened(label), _BARS_LEFT - 4, y + step * len(bars) / 2, "end"))
        for value, (colour, _) in zip(values, STYLES, strict=False):
            parts.append(
                f'<path d="M{zero:.1f} {y + step / 2}h{value * unit:.1f}" stroke="{colour}" '
                f'stroke-width="{step - 4}"/>'
            )
            parts.append(text_at(signed(value, high - low), WIDTH, y + step / 2, "end"))
            y += step
        y += 4 * (len(bars) > 1)
    parts.append(f'<path d="M{zero:.1f} {top + 2}V{y + 2}" stroke="#888"/>')
    return y + 4


def _heat_map(plot: HeatMap, parts: list[str]) -> int:
    reach = max(plot.reach, float(np.abs(np.nan_to_num(plot.values)).max())) or 1
    width, height = (RIGHT - _MAP_LEFT) // len(plot.columns), 18
    bottom = 4 + height * len(plot.rows)
    for n, (label, row) in enumerate(zip(plot.rows, plot.values, strict=True)):
        y = bottom - height * (n + 1)
        parts.append(text_at(shortened(label, 13), _MAP_LEFT - 4, y + height / 2, "end"))
        parts += [
            _cell(_MAP_LEFT + m * width, y, width, height, value / reach)
            for m, value in enumerate(row)
            if not math.isnan(value)
        ]
    labels = [shortened(label, 13) for label in plot.columns]
    for m, label in enumerate(labels):
        place = f"translate({_MAP_LEFT + m * width + width // 2} {bottom + 6})"
        parts.append(f'<g transform="{place} rotate(-45)">{text_at(label, 0, 0, "end")}</g>')
    y = bottom + 18 + round(0.7 * LETTER * max(map(len, labels)))
    parts += [_cell(140 + 12 * n, y, 12, 10, n / 3 - 1) for n in range(7)]
    parts.append(text_at(signed(-reach, 2 * reach), 136, y + 5, "end"))
    parts.append(text_at(signed(reach, 2 * reach), 228, y + 5, "start"))
    return y + 14


def _cell(x: int, y: int, width: int, height: int, strength: float) -> str:
    full = _ABOVE if strength > 0 else _BELOW
    colour = "".join(f"{round(240 + (part - 240) * abs(strength)):02x}" for part in full)
    return f'<path d="M{x} {y}h{width}v{height}H{x}" fill="#{colour}"/>'


def _scale(values: list[float], reach: float) -> tuple[float, float]:
    low, high = min(-reach, *values), max(reach, *values)
    return (low, high) if high > low else (-1, 1)

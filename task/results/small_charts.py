"""A result's plots as SVG, small enough for three in a row or one on a phone."""

import math
from html import escape

import numpy as np

from hushfed.task.figures import figure
from hushfed.task.jobs.plots import HeatMap, Plot, Profile

_WIDTH, _RIGHT, _LINE_HEIGHT, _ROW = 280, 272, 110, 15
_LINES_LEFT, _BARS_LEFT, _BARS_RIGHT, _MAP_LEFT = 46, 104, 230, 92
_LETTER, _LONGEST = 6.2, 15  # about a letter's width, and the most letters in a label
# As in `chart.py`: colours that all can tell apart, with dashes for a grey print.
_STYLES = [("#0072b2", "none"), ("#d55e00", "6 2"), ("#009e73", "2 2")]
_BELOW, _ABOVE = (0, 114, 178), (213, 94, 0)


def small_chart(plot: Plot) -> str:
    parts: list[str] = []
    if isinstance(plot, HeatMap):
        bottom = _heat_map(plot, parts)
    else:
        bottom = _legend(plot, parts, _bars(plot, parts, _lines(plot, parts)))
    return (
        f'<svg viewBox="0 0 {_WIDTH} {bottom}" role="img" font-family="sans-serif" '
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
        return _LINES_LEFT + 4 + (_RIGHT - _LINES_LEFT - 8) * along

    def down(y: float) -> float:
        return 8 + _LINE_HEIGHT * (high - y) / (high - low)

    for y, label in _number_ticks(low, high):
        shade = "#ddd" if y else "#888"
        parts.append(f'<path d="M{_LINES_LEFT} {down(y):.1f}H{_RIGHT}" stroke="{shade}"/>')
        parts.append(_text(label, _LINES_LEFT - 4, down(y), "end"))
    for x, label in (_date_ticks if plot.dates else _number_ticks)(first, last):
        parts.append(f'<path d="M{across(x):.1f} {_LINE_HEIGHT + 10}v4" stroke="#888"/>')
        middle = min(across(x), _WIDTH - len(label) * _LETTER / 2)
        parts.append(_text(label, middle, _LINE_HEIGHT + 22))
    for series, (colour, dashes) in zip(plot.series.values(), _STYLES, strict=False):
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
    unit, step = (_BARS_RIGHT - _BARS_LEFT) / (high - low), _ROW if len(bars) == 1 else 11
    zero, y = _BARS_LEFT - low * unit, top + 4
    for label, values in zip(plot.labels, zip(*bars, strict=True), strict=True):
        parts.append(_text(_short(label), _BARS_LEFT - 4, y + step * len(bars) / 2, "end"))
        for value, (colour, _) in zip(values, _STYLES, strict=False):
            parts.append(
                f'<path d="M{zero:.1f} {y + step / 2}h{value * unit:.1f}" stroke="{colour}" '
                f'stroke-width="{step - 4}"/>'
            )
            parts.append(_text(_signed(value, high - low), _WIDTH, y + step / 2, "end"))
            y += step
        y += 4 * (len(bars) > 1)
    parts.append(f'<path d="M{zero:.1f} {top + 2}V{y + 2}" stroke="#888"/>')
    return y + 4


def _legend(plot: Profile, parts: list[str], top: int) -> int:
    names = [name for name in plot.series if name]
    for n, (name, (colour, dashes)) in enumerate(zip(names, _STYLES, strict=False)):
        left = n * _WIDTH // len(_STYLES)
        parts.append(
            f'<path d="M{left} {top + 8}h16" stroke="{colour}" stroke-dasharray="{dashes}" '
            f'stroke-width="3"/>{_text(_short(name, 11), left + 20, top + 8, "start")}'
        )
    return top + 18 * bool(names)


def _heat_map(plot: HeatMap, parts: list[str]) -> int:
    reach = max(plot.reach, float(np.abs(np.nan_to_num(plot.values)).max())) or 1
    width, height = (_RIGHT - _MAP_LEFT) // len(plot.columns), 18
    bottom = 4 + height * len(plot.rows)
    for n, (label, row) in enumerate(zip(plot.rows, plot.values, strict=True)):
        y = bottom - height * (n + 1)
        parts.append(_text(_short(label, 13), _MAP_LEFT - 4, y + height / 2, "end"))
        parts += [
            _cell(_MAP_LEFT + m * width, y, width, height, value / reach)
            for m, value in enumerate(row)
            if not math.isnan(value)
        ]
    labels = [_short(label, 13) for label in plot.columns]
    for m, label in enumerate(labels):
        place = f"translate({_MAP_LEFT + m * width + width // 2} {bottom + 6})"
        parts.append(f'<g transform="{place} rotate(-45)">{_text(label, 0, 0, "end")}</g>')
    y = bottom + 18 + round(0.7 * _LETTER * max(map(len, labels)))
    parts += [_cell(140 + 12 * n, y, 12, 10, n / 3 - 1) for n in range(7)]
    parts.append(_text(_signed(-reach, 2 * reach), 136, y + 5, "end"))
    parts.append(_text(_signed(reach, 2 * reach), 228, y + 5, "start"))
    return y + 14


def _cell(x: int, y: int, width: int, height: int, strength: float) -> str:
    full = _ABOVE if strength > 0 else _BELOW
    colour = "".join(f"{round(240 + (part - 240) * abs(strength)):02x}" for part in full)
    return f'<path d="M{x} {y}h{width}v{height}H{x}" fill="#{colour}"/>'


def _scale(values: list[float], reach: float) -> tuple[float, float]:
    low, high = min(-reach, *values), max(reach, *values)
    return (low, high) if high > low else (-1, 1)


def _number_ticks(low: float, high: float) -> list[tuple[float, str]]:
    """Two to five round numbers between the two."""
    if not high - low > 1e-12 * max(abs(low), abs(high), 1e-200):
        return [(low, figure(low))]
    power = math.floor(math.log10((high - low) / 4.9))
    for factor in (1, 2, 5, 10):
        step = factor * 10.0**power
        ticks = [n * step for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
        labels = [_number(tick, power + (factor == 10)) for tick in ticks]
        if len(ticks) <= 5:
            break
    every = math.ceil(len(ticks) * (max(map(len, labels), default=0) + 1) / 40) or 1
    return list(zip(ticks, labels, strict=True))[::every]


def _number(value: float, power: int) -> str:
    """`power` is that of the last digit that counts."""
    if not value:
        return "0"
    if 3 <= power < 15:
        return f"{value / 1000 ** (power // 3):,.0f}{' kMBT'[power // 3]}"
    return f"{value:.{max(-power, 0)}f}" if -5 < power < 3 else f"{value:.6g}"


def _date_ticks(first: float, last: float) -> list[tuple[float, str]]:
    """The starts of years, or else of months, days or minutes."""
    origin = np.datetime64("2000-01-01T00:00:00")
    ends = [
        origin + np.timedelta64(round(np.clip(x, -1e9, 1e9) * 86_400), "s") for x in (first, last)
    ]
    for unit, most in (("Y", 5), ("M", 4), ("D", 3), ("m", 2)):
        start, stop = (end.astype(f"datetime64[{unit}]") for end in ends)
        start += int(start < ends[0])
        if (count := int((stop - start).astype(int)) + 1) >= 2:
            ticks = [start + n for n in range(0, count, math.ceil(count / most))]
            return [(float((t - origin) / np.timedelta64(1, "D")), str(t)) for t in ticks]
    return [(first, str(ends[0]))]


def _signed(value: float, scale: float) -> str:
    """With as many digits as show on that scale."""
    power = math.floor(math.log10(scale / 15))
    shown = round(value, -power)
    return "+" * (shown > 0) + _number(shown, power)


def _short(label: str, most: int = _LONGEST) -> str:
    """Both ends are kept, since long names often differ only in the last."""
    return label if len(label) <= most else f"{label[: most - 5]}…{label[-4:]}"


def _text(text: str, x: float, y: float, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}">{escape(text)}</text>'

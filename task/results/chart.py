"""Line charts as SVG. A plotting library would take longer to import than a run takes."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from hushfed.task.results.svg import STYLES

# Narrow, with the legend underneath, so that the text stays legible on a phone.
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM, _LEGEND = 400, 58, 378, 12, 212, 268

Points = Sequence[tuple[float, float]]


def line_chart(
    lines: Mapping[str, Points], x_title: str, y_title: str, *, log_y: bool = False
) -> str:
    """Both axes start at zero, unless y is logarithmic. A point off any scale is left out."""
    shown = {
        name: [
            (x, math.log10(y) if log_y else y)
            for x, y in points
            if math.isfinite(y) and (y > 0 or not log_y)
        ]
        for name, points in lines.items()
    }
    xs, ys = zip(*([p for points in shown.values() for p in points] or [(1, 1)]), strict=True)
    x_ticks = _ticks(max(xs))
    y_ticks = _decades(min(ys), max(ys)) if log_y else _ticks(max(ys))

    def across(x: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * x / x_ticks[-1]:.1f}"

    def down(y: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]):.1f}"

    columns = 3 if len(shown) > 4 else 2
    height = _LEGEND + 20 * math.ceil(len(shown) / columns) - 6
    parts = [f'<rect width="{_WIDTH}" height="{height}" fill="white"/>']
    for y in y_ticks:
        parts.append(f'<path d="M{_LEFT} {down(y)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(f"{10**y if log_y else y:g}", _LEFT - 6, down(y), "end"))
    parts += [_text(f"{x:g}", across(x), _BOTTOM + 14) for x in x_ticks]
    parts.append(_text(x_title, (_LEFT + _RIGHT) / 2, _BOTTOM + 32))
    parts.append(f'<g transform="rotate(-90)">{_text(y_title, -(_TOP + _BOTTOM) / 2, 12)}</g>')
    for index, (name, points) in enumerate(shown.items()):
        colour, dashes = STYLES[index % len(STYLES)]
        pen = f'fill="none" stroke="{colour}" stroke-dasharray="{dashes}" stroke-width="2"'
        path = " ".join(f"{across(x)},{down(y)}" for x, y in points)
        left = _LEFT + index % columns * (_RIGHT - _LEFT) // columns
        row = _LEGEND + index // columns * 20
        parts.append(f'<polyline points="{path}" {pen}/><path d="M{left} {row}h28" {pen}/>')
        parts.append(_text(name, left + 34, row, "start"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        f'font-family="sans-serif" font-size="13"><title>{escape(y_title)}</title>'
        f"{''.join(parts)}</svg>"
    )


def _ticks(top: float) -> list[float]:
    top = top or 1
    unit = 10.0 ** math.floor(math.log10(top / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= top * 0.999)
    return [step * index for index in range(math.ceil(top / step * 0.999) + 1)]


def _decades(low: float, high: float) -> list[float]:
    first = math.floor(low)
    last = max(math.ceil(high), first + 1)
    step = math.ceil((last - first) / 6)
    return list(range(first, last + step, step))


def _text(text: str, x: object, y: object, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" dy="0.35em" text-anchor="{anchor}">{escape(text)}</text>'

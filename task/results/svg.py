"""What the report's small plots share: their size, colours, ticks and text."""

import math
from html import escape

import numpy as np

from hushfed.task.figures import figure

WIDTH, RIGHT, ROW = 280, 272, 15
LETTER, _LONGEST = 6.2, 15  # about a letter's width, and the most letters in a label
# Okabe and Ito's colours, with dashes too, so that lines survive a grey print.
STYLES = [
    ("#0072b2", "none"), ("#d55e00", "7 3"), ("#009e73", "2 3"),
    ("#cc79a7", "10 3 2 3"), ("#e69f00", "4 4"), ("#555555", "12 4"),
]  # fmt: skip


def legend(names: list[str], parts: list[str], top: int) -> int:
    """Add it to `parts`, three to a row, and return how far down it got."""
    for n, (name, (colour, dashes)) in enumerate(zip(names, STYLES, strict=False)):
        left, y = n % 3 * WIDTH // 3, top + 8 + n // 3 * 18
        parts.append(
            f'<path d="M{left} {y}h16" stroke="{colour}" stroke-dasharray="{dashes}" '
            f'stroke-width="3"/>{text_at(shortened(name, 11), left + 20, y, "start")}'
        )
    return top + 18 * math.ceil(min(len(names), len(STYLES)) / 3)


def number_ticks(low: float, high: float) -> list[tuple[float, str]]:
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


def date_ticks(first: float, last: float) -> list[tuple[float, str]]:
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


def signed(value: float, scale: float) -> str:
    """With as many digits as show on that scale."""
    power = math.floor(math.log10(scale / 15))
    shown = round(value, -power)
    return "+" * (shown > 0) + _number(shown, power)


def shortened(label: str, most: int = _LONGEST) -> str:
    """Both ends are kept, since long names often differ only in the last."""
    return label if len(label) <= most else f"{label[: most - 5]}…{label[-4:]}"


def text_at(text: str, x: float, y: float, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}">{escape(text)}</text>'

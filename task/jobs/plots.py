"""What a result asks a report to plot. All text is plain, and the report does the drawing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    """Values around zero: lines along a number, and below them a bar for each label.

    Attributes:
        title: Its caption.
        positions: Where the lines have values, rising. There may be none.
        marked: Which of them get a dot.
        labels: What the bars stand for. There may be none.
        series: By name, a value for each position and then for each label. A lone name may be "".
        reach: The scale goes at least this far each way, so that small values look small.
        dates: Whether the positions are days from the start of 2000.
    """

    title: str
    positions: Sequence[float]
    marked: Sequence[bool]
    labels: Sequence[str]
    series: Mapping[str, Sequence[float]]
    reach: float = 0
    dates: bool = False


@dataclass(frozen=True)
class HeatMap:
    """Values around zero, as colours.

    Attributes:
        title: Its caption.
        rows, columns: Their labels, from the bottom and from the left.
        values: Row by row. A cell with NaN is left blank.
        reach: The scale goes at least this far each way.
    """

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Sequence[float]]
    reach: float = 0


@dataclass(frozen=True)
class Intervals:
    """A row for each estimate, with its interval: a forest plot.

    Attributes:
        title: Its caption.
        labels: What the rows stand for.
        values: Each row's estimate and ends. `None` is no estimate, or an end that is open.
        reference: Where a line is drawn, such as at no effect.
        ratios: Whether the scale is logarithmic.
    """

    title: str
    labels: Sequence[str]
    values: Sequence[tuple[float | None, float | None, float | None]]
    reference: float | None = None
    ratios: bool = False


@dataclass(frozen=True)
class Line:
    """Points with `x` rising, and a band from `low` to `high` if those are given."""

    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


@dataclass(frozen=True)
class Lines:
    """Up to six lines on a scale that starts at zero.

    Attributes:
        title: Its caption.
        lines: By name. A lone name may be "".
        x_title: What is along the bottom.
        top: The scale goes at least this high.
        steps: Whether each value holds until the next point, as in a histogram.
        diagonal: Whether to draw y = x, as in a calibration plot.
        dates: Whether `x` is in days from the start of 2000.
    """

    title: str
    lines: Mapping[str, Line]
    x_title: str = ""
    top: float = 0
    steps: bool = False
    diagonal: bool = False
    dates: bool = False


Plot = Profile | HeatMap | Intervals | Lines

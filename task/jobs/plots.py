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


Plot = Profile | HeatMap

"""One plan under every accounting method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from hushfed.dp.accounting.methods import Method
from hushfed.dp.release import Release, epsilon_of
from hushfed.task.results.chart import line_chart

METHODS: tuple[Method, ...] = get_args(Method)
_POINTS = 8


def epsilon_chart(releases: Sequence[Release], delta: float) -> str:
    """SVG: what the encoding and the first so many rounds cost, under each method."""
    position = [release.purpose for release in releases].index("training")
    before, training = releases[:position], releases[position]
    # Closer together at the start, where the curves bend most.
    counts = sorted(
        {1 + round((training.count - 1) * (i / _POINTS) ** 2) for i in range(_POINTS + 1)}
    )
    lines = {
        str(method): [
            (count, epsilon_of([*before, replace(training, count=count)], delta, method))
            for count in counts
        ]
        for method in METHODS
    }
    return line_chart(lines, "round", f"ε at δ = {delta:g}", log_y=True)

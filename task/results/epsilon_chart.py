"""One plan's ε by round, under every accounting method."""

from dataclasses import replace

from hushfed.dp.accounting.method_names import METHODS
from hushfed.dp.release import Release, epsilon_of
from hushfed.task.protocol.plan import Plan
from hushfed.task.results.chart import line_chart

_POINTS = 8  # each costs six accountants' queries


def epsilon_chart(plan: Plan) -> str:
    """SVG: what the plan has cost by the end of each round."""
    # Closer together at the start, where the curves bend most.
    counts = sorted({1 + round((plan.rounds - 1) * (i / _POINTS) ** 2) for i in range(_POINTS + 1)})
    delta = plan.study.delta
    lines = {
        str(method): [(count, epsilon_of(_until(plan, count), delta, method)) for count in counts]
        for method in METHODS
    }
    return line_chart(lines, "round", f"ε at δ = {delta:g}", log_y=True)


def _until(plan: Plan, rounds: int) -> list[Release]:
    made: list[Release] = []
    for release in plan.releases:
        if release in plan.round_releases:
            if rounds <= release.count:
                return [*made, replace(release, count=rounds)]
            rounds -= release.count
        made.append(release)
    return made

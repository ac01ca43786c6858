"""A run's progress and outcome, for people."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hushfed.cli.output import note, say, say_table
from hushfed.task.figures import figure, rounded_up

if TYPE_CHECKING:
    from hushfed.protos.admin_pb2 import RunStatus
    from hushfed.server.strategy import Progress
    from hushfed.task.results.run import Run


@contextmanager
def progress_display() -> Iterator[Callable[["Progress | RunStatus"], None]]:
    """A bar on a terminal; elsewhere, a line after each quarter of the rounds."""

    def describe(step: "Progress | RunStatus") -> str:
        rounds = f", round {step.round}/{step.rounds}" if step.round else ""
        return f"{step.purpose}{rounds}, ε so far {rounded_up(step.epsilon)}"

    if not sys.stderr.isatty():
        quarters = {0}

        def print_line(step: "Progress | RunStatus") -> None:
            if (quarter := 4 * step.round // step.rounds) not in quarters:
                quarters.add(quarter)
                note(describe(step))

        yield print_line
        return

    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), "{task.description}", progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda step: bar.update(
            task, description=describe(step), completed=step.round, total=step.rounds
        )


def say_run(run: "Run", folder: Path) -> None:
    from hushfed.task.results.turnout import extent
    from hushfed.task.study.where import where_text

    record, study, display = run.record, run.study, run.result.display()
    say(f"{display.action} {extent(record)}.")
    if study.where:
        say(f"The cohort is the rows where {where_text(study)}.")
    if display.rows:
        say_table(display.header, display.rows)
    for section in display.sections:
        if section.gist:
            say(section.gist)
    for warning in run.warnings:
        say(f"Warning: {warning['message']}")
    budget = f"ε = {rounded_up(run.epsilon)}, δ = {run.delta:g}"
    if record.seeded:
        say(f"No guarantee: the run was seeded. Without the seed it would cost {budget}.")
    else:
        unit = f"all rows with one {study.unit}" if study.unit else "each row"
        say(f"Privacy: {budget} for {unit}, covering all that the run learned.")
        say(observers_text(record.observers))
    say(f"Saved in {folder}, with its report in report.html")


def observers_text(observers: Mapping[str, float | None]) -> str:
    names = {
        "public": "the public",
        "another_site": "another site",
        "coordinator": "the coordinator",
    }
    parts = (
        f"{names[who]}, {'no guarantee' if epsilon is None else 'ε = ' + rounded_up(epsilon)}"
        for who, epsilon in observers.items()
    )
    return f"Against {'; '.join(parts)}."


def say_comparison(results: dict[str, dict[str, float]]) -> None:
    from hushfed.task.jobs.train.result import METRIC_NAMES

    names = [name for name in METRIC_NAMES if any(name in metrics for metrics in results.values())]
    say(
        "\nOn the same rows. These figures are exact, so they carry no guarantee and are not saved."
    )
    say_table(
        ["", *(METRIC_NAMES[name] for name in names)],
        ([title, *(figure(found.get(n)) for n in names)] for title, found in results.items()),
    )

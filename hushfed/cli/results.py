"""A run's progress and outcome, for people."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hushfed.cli.output import note, say, say_json, say_table
from hushfed.progress import Show, in_words
from hushfed.task.figures import figure

if TYPE_CHECKING:
    from hushfed.protos.admin_pb2 import RunStatus
    from hushfed.server.strategy import Progress
    from hushfed.task.results.run import Run


@contextmanager
def progress_display() -> Iterator[Show]:
    """A bar on a terminal; elsewhere, a line after each quarter of the rounds."""

    if not sys.stderr.isatty():
        quarters = {0}

        def print_line(step: "Progress | RunStatus") -> None:
            if (quarter := 4 * step.round // step.rounds) not in quarters:
                quarters.add(quarter)
                note(in_words(step))

        yield print_line
        return

    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), "{task.description}", progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda step: bar.update(
            task, description=in_words(step), completed=step.round, total=step.rounds
        )


def say_saved(run: "Run", folder: Path, as_json: bool, **more: object) -> None:
    """`more` are further keys of the JSON."""
    from hushfed.task.results.brief import brief

    if as_json:
        say_json(run.summary() | {"folder": str(folder)} | more)
        return
    told = brief(run.record, run.result)
    for line in told.before:
        say(line)
    if told.rows:
        say_table(told.header, told.rows)
    for line in told.after:
        say(line)
    say(f"Saved in {folder}, with its report in report.html")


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

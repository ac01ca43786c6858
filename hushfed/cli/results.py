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
    from hushfed.task.jobs.train.evaluation import Estimate
    from hushfed.task.results.run import Run

_NAMES = {"accuracy": "accuracy", "auc": "AUC", "rmse": "RMSE", "r2": "R²"}


@contextmanager
def progress_display() -> Iterator[Callable[["Progress | RunStatus"], None]]:
    """A bar on a terminal; elsewhere, a line after each quarter of the rounds."""

    def describe(step: "Progress | RunStatus") -> str:
        stage = f"round {step.round}/{step.rounds}" if step.purpose == "training" else step.purpose
        return f"{stage}, ε so far {rounded_up(step.epsilon)}"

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
    record, study = run.record, run.study
    sites = f"{len(record.sites):,} site{'s' * (len(record.sites) != 1)}"
    done = len(record.history)
    rounds = f"{done:,}" if done == study.rounds else f"{done:,} of {study.rounds:,}"
    say(f"Trained a model ({study.model}) across {sites} in {rounds} rounds.")
    if record.stopped:
        say(f"It stopped early: {record.stopped}.")
    elif done < study.rounds:
        say("The other rounds were lost to interruptions, and are still counted in ε.")
    if record.faint:
        say("The noise hides whether any row was usable. Run `hushfed check` at the sites.")
    if record.unlearned:
        say(f"Too few records to learn {', '.join(record.unlearned)}: declare them in a study.")
    columns = {
        "held out, private (95% interval)": {
            name: estimate_text(name, found) for name, found in record.private_metrics.items()
        },
        "test file, exact": {name: figure(v) for name, v in (record.test_metrics or {}).items()},
    }
    columns = {title: figures for title, figures in columns.items() if figures}
    if names := [name for name in _NAMES if any(name in column for column in columns.values())]:
        rows = ([_NAMES[name], *(c.get(name, "") for c in columns.values())] for name in names)
        say_table(["", *columns], rows)
    budget = f"ε = {rounded_up(run.epsilon)}, δ = {run.delta:g}"
    if record.seeded:
        say(f"No guarantee: the run was seeded. Without the seed it would cost {budget}.")
    else:
        unit = f"all rows with one {study.unit}" if study.unit else "each row"
        say(f"Privacy: {budget} for {unit}, covering encoding, training and evaluation.")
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
    names = [name for name in _NAMES if any(name in metrics for metrics in results.values())]
    say(
        "\nOn the same rows. These figures are exact, so they carry no guarantee and are not saved."
    )
    say_table(
        ["", *(_NAMES[name] for name in names)],
        ([title, *(figure(found.get(n)) for n in names)] for title, found in results.items()),
    )


def estimate_text(name: str, estimate: "Estimate") -> str:
    if estimate.value is None or (estimate.low in (None, 0) and estimate.high in (None, 1)):
        return "too few held out to tell"
    interval = f"({figure(estimate.low)} to {figure(estimate.high)})"
    # Across over half of a share's scale, the middle figure is noise that reads as a verdict.
    if name in ("accuracy", "auc") and (estimate.high or 1) - (estimate.low or 0) > 0.5:
        return f"too few held out to tell {interval}"
    return f"{figure(estimate.value)} {interval}"

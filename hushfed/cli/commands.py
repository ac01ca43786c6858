"""The table of commands."""

import gc
import inspect
import os
from typing import Annotated

import typer

from hushfed.cli import (
    accounting,
    audit,
    coordinator,
    evidence,
    predict,
    simulate,
    site,
    steward,
    studies,
    train,
)
from hushfed.cli.output import PlainHelpCommand, reporting_errors, say

app = typer.Typer(
    help="Count, describe, estimate, train and validate across sites, with differential privacy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a traceback's local variables could show records
    rich_markup_mode=None,
)

for command in (
    simulate.simulate,
    studies.init,
    studies.check,
    accounting.plan,
    accounting.epsilon,
    predict.predict,
    studies.example,
    coordinator.coordinator,
    coordinator.invite,
    site.join,
    train.train,
    train.cancel,
    coordinator.sites,
    coordinator.revoke,
    coordinator.status,
    steward.budget,
    steward.peers,
    steward.approve,
    steward.decline,
    evidence.fetch,
    evidence.report,
    evidence.verify,
    audit.audit,
):
    # Left to itself, Click cuts the summary short with "...".
    summary = " ".join((inspect.getdoc(command) or "").split()).partition(". ")[0].rstrip(".")
    app.command(cls=PlainHelpCommand, short_help=f"{summary}.")(reporting_errors(command))


def _say_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"hushfed {version('hushfed')}")
        raise typer.Exit


@app.callback()
def _shared(
    version: Annotated[
        bool, typer.Option("--version", callback=_say_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def run() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines would break the JSON logs
    # Collecting among the libraries' long-lived objects, while they load and again at exit,
    # would take a tenth of a small run.
    gc.set_threshold(50_000)
    # Idle BLAS threads would spin for 2^28 cycles, on cores that the work needs. This is 2^20.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    try:
        app(prog_name="hushfed")
    finally:
        gc.freeze()

"""`hushfed predict`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hushfed.cli import options
from hushfed.cli.output import note, say_json
from hushfed.cli.streams import stdout_for_data


def predict(
    folder: options.RunFolder,
    file: Annotated[Path, Argument(help="A table with the study's columns, or an .npz file.")],
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Copy a column, such as an id. Repeatable.")
    ] = None,
    allow_model: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="Load the run's custom model.")
    ] = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Print a prediction for each row of a file, as CSV.

    --decimal and --date-order default to those that the run was given.
    """
    import numpy as np

    from hushfed.task.errors import InputError
    from hushfed.task.models.predictor import decided
    from hushfed.task.results.run import load
    from hushfed.task.results.spreadsheet import write_columns
    from hushfed.task.tables.columns import Texts

    run = load(folder, model=allow_model)
    rows: Any = file
    if not run.study.takes_arrays:
        rows = run.read(file, decimal=decimal, date_order=date_order, encoding=encoding)
    elif keep:
        raise InputError("--keep is for a table, and this run takes arrays")
    kept = {name: rows.texts(name) for name in keep or ()}
    if about := run.result.about_predictions:
        note(about)
    columns: dict[str, Any] = {}
    if classes := run.study.classes:
        chances = run.probabilities(rows)
        chosen = decided(chances, run.result.decision_weights)
        columns["prediction"] = Texts(chosen.astype(np.int32), list(classes))
        for name, column in zip(classes, chances.clip(1e-8, 1 - 1e-8).round(8).T, strict=True):
            columns[f"probability_{name}"] = column
    elif (outputs := run.predict(rows)).ndim == 1:
        columns["prediction"] = outputs
    else:
        for index, column in enumerate(outputs.reshape(len(outputs), -1).T):
            columns[f"prediction_{index}"] = column
    if clash := kept.keys() & columns.keys():
        raise InputError(f"--keep {clash.pop()} would clash with the predictions' own column")
    if as_json:
        say_json({name: column.tolist() for name, column in (kept | columns).items()})
    else:
        write_columns(stdout_for_data(), kept | columns)

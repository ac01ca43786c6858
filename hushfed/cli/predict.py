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
    from hushfed.task.errors import InputError
    from hushfed.task.models.predictor import decided
    from hushfed.task.results.run import load
    from hushfed.task.results.spreadsheet import as_text, write_csv

    run = load(folder, model=allow_model)
    rows: Any = file
    if not run.study.takes_arrays:
        rows = run.read(file, decimal=decimal, date_order=date_order, encoding=encoding)
    elif keep:
        raise InputError("--keep is for a table, and this run takes arrays")
    kept = {name: rows.texts(name) for name in keep or ()}
    if about := run.result.about_predictions:
        note(about)
    columns: dict[str, list[Any]] = {}
    if classes := run.study.classes:
        chances = run.probabilities(rows)
        shown = classes if as_json else [as_text(name) for name in classes]
        columns["prediction"] = [
            shown[index] for index in decided(chances, run.result.decision_weights).tolist()
        ]
        for name, column in zip(classes, chances.round(8).T, strict=True):
            columns[f"probability_{name}"] = column.tolist()
    elif (outputs := run.predict(rows)).ndim == 1:
        columns["prediction"] = outputs.tolist()
    else:
        for index, column in enumerate(outputs.reshape(len(outputs), -1).T):
            columns[f"prediction_{index}"] = column.tolist()
    if clash := kept.keys() & columns.keys():
        raise InputError(f"--keep {clash.pop()} would clash with the predictions' own column")
    for name, texts in reversed(kept.items()):
        cells = texts.distinct if as_json else [as_text(text) for text in texts.distinct]
        columns = {name: [cells[code] for code in texts.codes.tolist()]} | columns
    if as_json:
        say_json(columns)
    else:
        write_csv(stdout_for_data(), list(columns), zip(*columns.values(), strict=True))

"""Commands that prepare a study. None of them spends any budget."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hushfed.cli import options
from hushfed.cli.output import note, say, say_json, say_table

if TYPE_CHECKING:
    from hushfed.task.study import Study


def init(
    sample: Annotated[Path, Argument(help="A table with the columns that every site has.")],
    label: Annotated[str, Option(metavar="COL", help="The column to predict.")],
    ignore: options.Ignore = None,
    unit: options.Unit = None,
    task: options.Task = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    out: Annotated[Path, Option(metavar="FILE", help="A new file.")] = Path("study.toml"),
    as_json: options.Json = False,
) -> None:
    """Write a study with a sample's column names, kinds and classes."""
    from hushfed.task.data.declare import declare_tables
    from hushfed.task.files import write_new
    from hushfed.task.study import Study
    from hushfed.task.study.file import commented_study
    from hushfed.task.tables import read_table

    table = read_table(sample, expect=[label], decimal=decimal, date_order=date_order)
    study = Study().replace(label=label, unit=unit, task=task)
    study, notes = declare_tables(study, [table], ignore or ())
    write_new(out, commented_study(study, notes).encode())
    for line in notes:
        note(line)
    if as_json:
        say_json({"file": str(out), "study": study.model_dump(mode="json", exclude_none=True)})
    else:
        say(f"Wrote {out}. Read it before you share it.")


def check(
    study: options.StudyFile,
    data: Annotated[Path, Option(metavar="FILE", help="This site's table or .npz file.")],
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    as_json: options.Json = False,
) -> None:
    """At a site: show how its file will be read. Nothing leaves the machine."""
    from hushfed.task.data.check import describe
    from hushfed.task.data.sources import open_table
    from hushfed.task.jobs.table import job_for
    from hushfed.task.study.file import read_study

    declared = job_for(read_study(study)).study
    if declared.input_shape:
        found = _describe_arrays(data, declared)
    else:
        table = open_table(data, declared, units=True, decimal=decimal, date_order=date_order)
        found = describe(table, declared)
    if as_json:
        say_json(found)
        return
    say(f"{found['usable_rows']:,} of {found['rows']:,} rows are usable: {found['units']:,} units.")
    if found["classes"]:
        say("Classes: " + ", ".join(f"{name} {n:,}" for name, n in found["classes"].items()))
    if found["columns"]:
        say_table(["column", "kind", "missing", "problem"], (c.values() for c in found["columns"]))
    if found["unused_columns"]:
        say(f"Not used: {', '.join(found['unused_columns'])}")
    say("These figures are exact. Keep them at the site.")


def _describe_arrays(data: Path, study: "Study") -> dict[str, Any]:
    from hushfed.task.data.arrays import loaded
    from hushfed.task.data.check import check_labels
    from hushfed.task.data.sources import source_reader

    rows, read = source_reader(loaded(data))
    records = read(study)
    check_labels(records, study, str(data))
    return {
        "rows": rows,
        "usable_rows": len(records),
        "units": len(records),
        "classes": {c: int((records.labels == k).sum()) for k, c in enumerate(study.classes or ())},
        "columns": [],
        "unused_columns": [],
    }


def example(
    folder: Annotated[Path, Argument(help="A new folder.")], as_json: options.Json = False
) -> None:
    """Write three made-up hospitals' tables, and a study for them."""
    from hushfed.example import example_files
    from hushfed.task.files import write_folder

    files = example_files()
    write_folder(folder, files)
    if as_json:
        say_json({"folder": str(folder), "files": list(files)})
    else:
        say(f"Wrote {', '.join(files)} in {folder}. Every patient in them is made up.")

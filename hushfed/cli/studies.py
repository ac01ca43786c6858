"""Commands that prepare a study. None of them spends any budget."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from hushfed.cli import options
from hushfed.cli.output import BAD_INPUT, note, say, say_json, say_table

MappingFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="TOML that renames, recodes and converts this site's columns."),
]


def init(
    sample: Annotated[Path, Argument(help="A table with the columns that every site has.")],
    label: options.Label = None,
    job: options.Job = None,
    by: options.By = None,
    time: options.Time = None,
    exposure: options.Exposure = None,
    family: options.Family = None,
    ignore: options.Ignore = None,
    unit: options.Unit = None,
    rows_are_people: options.RowsArePeople = False,
    task: options.Task = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = None,
    out: Annotated[Path, Option(metavar="FILE", help="A new file.")] = Path("study.toml"),
    as_json: options.Json = False,
) -> None:
    """Write a study with a sample's column names, kinds and classes."""
    from hushfed.task.data.check import missing_code_notes
    from hushfed.task.data.declare import declare_tables
    from hushfed.task.files import write_new
    from hushfed.task.jobs.table import job_class, job_for
    from hushfed.task.study import Study
    from hushfed.task.study.file import commented_study
    from hushfed.task.tables import read_table

    table = read_table(
        sample,
        expect=[label] if label else [],
        decimal=decimal,
        date_order=date_order,
        encoding=encoding,
    )
    study = Study().replace(label=label, unit=unit, rows_are_people=rows_are_people, task=task)
    study = study.replace(job=job, by=by, time=time, exposure=exposure, family=family)
    study, notes = declare_tables(study, [table], ignore or (), job_class(study).needs)
    if study.job != "evaluate":  # which is not complete until it is given a run
        job_for(study)
    write_new(out, commented_study(study, notes.public).encode())
    for line in notes.all + missing_code_notes(table, study):
        note(line)
    if as_json:
        say_json({"file": str(out), "study": study.model_dump(mode="json", exclude_none=True)})
    else:
        say(f"Wrote {out}. Read it before you share it.")


def check(
    study: options.StudyFile,
    data: Annotated[Path, Option(metavar="FILE", help="A table, an .npz file or module:function.")],
    mapping: MappingFile = None,
    unit: options.Unit = None,
    rows_are_people: options.RowsArePeople = False,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """At a site: show how its data will be read. Nothing leaves the machine."""
    from hushfed.task.data.arrays import loaded
    from hushfed.task.data.check import reading
    from hushfed.task.data.proposal import proposed_mapping
    from hushfed.task.data.sources import study_table
    from hushfed.task.errors import InputError
    from hushfed.task.jobs.table import job_for
    from hushfed.task.study.file import read_study
    from hushfed.task.tables.mapping import as_mapping

    declared = read_study(study).replace(unit=unit, rows_are_people=rows_are_people or None)
    # A study that scores a run is not complete until it is given one.
    declared = declared if declared.job == "evaluate" else job_for(declared).study
    spelling: dict[str, Any] = {
        "decimal": decimal,
        "date_order": date_order,
        "encoding": encoding,
        "mapping": as_mapping(mapping),
    }
    source = data if declared.takes_arrays else loaded(data)  # so that a query runs only once
    with suppress(InputError):  # `reading` explains it, beside any proposal
        source = study_table(source, declared, units=True, **spelling)  # to parse the file once
    proposal = proposed_mapping(source, declared, **spelling)
    try:
        found = reading(source, declared, check_ids=True, **spelling)
    except InputError as error:
        if not proposal:
            raise
        note(f"Error: {error}")
        refusal = {"error": str(error), "proposed_mapping": proposal}
        say_json(refusal) if as_json else say(proposal.rstrip())
        raise Exit(BAD_INPUT) from None
    for line in found["notes"]:
        note(line)
    if as_json:
        say_json(found | {"proposed_mapping": proposal})
        return
    say_reading(found)
    if proposal:
        say(f"\n{proposal.rstrip()}")


def say_reading(found: dict[str, Any]) -> None:
    say(f"{found['usable_rows']:,} of {found['rows']:,} rows are usable: {found['units']:,} units.")
    if cohort := found["cohort"]:
        say(f"{cohort['rows']:,} rows are in the cohort.")
        keys = ["condition", "fails", "missing", "removes", "left"]
        say_table(keys, ([row[key] for key in keys] for row in cohort["conditions"]))
    if found["classes"]:
        say("Classes: " + ", ".join(f"{name} {n:,}" for name, n in found["classes"].items()))
    if found["columns"]:
        say_table(["column", "kind", "missing", "problem"], (c.values() for c in found["columns"]))
    if found["unused_columns"]:
        say(f"Not used: {', '.join(found['unused_columns'])}")
    say("These figures are exact. Keep them at the site.")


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

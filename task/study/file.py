"""Studies to and from TOML."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from hushfed.task.study import Column, Study
from hushfed.task.validation import explained, read_toml

StudyLike = Study | Mapping[str, Any] | str | os.PathLike[str] | None

_SETTINGS = {
    "epsilon": "the whole run's budget: smaller is more private",
    "delta": "keep it well below 1 / the number of people",
}
# Unless they were set, these are left as comments, as their defaults follow the other settings.
_CHOSEN = {
    "model": 'or "linear" or "mlp"',
    "rounds": "more rounds each get more noise; the budget stays the same",
    "sampling_rate": "the chance that a person takes part in a round",
}


def read_study(path: str | os.PathLike[str]) -> Study:
    path = Path(path)
    hint = "; to train on a table, give it as --data" if path.suffix != ".toml" else ""
    settings = read_toml(path, "study", hint)
    with explained(str(path)):
        return Study.model_validate(settings)


def as_study(study: StudyLike) -> Study:
    if isinstance(study, str | os.PathLike):
        return read_study(study)
    return study if isinstance(study, Study) else Study().replace(**(study or {}))


def study_toml(study: Study) -> str:
    """Every setting, so that the file means the same if a default changes."""
    return tomli_w.dumps(study.model_dump(exclude_none=True))


def commented_study(study: Study, notes: list[str]) -> str:
    """A study to edit by hand: names, kinds and classes, with the usual settings explained."""
    keys = [
        "format",
        *["job"] * (study.job != "train"),
        "label",
        "classes" if study.classes else "task",
    ]
    keys += ["family", "time", "exposure", "by"]
    lines = [
        "# Everything in this file is public: every site and the coordinator see it.",
        *(f"# {' '.join(note.split())}" for note in notes),
        *(_line(key, getattr(study, key)) for key in keys if getattr(study, key)),
    ]
    if len(study.classes or ()) == 2 and study.job != "train":
        lines.append("# The last of `classes` is the event.")
    if study.regression:
        lines.append("# label_range = [0, 100]  # if known, it need not be learned")
    unit = _line("unit", study.unit) if study.unit else '# unit = "person_id"'
    lines += [f"{unit}  # the column that ties one person's rows together"]
    if study.rows_are_people:
        lines.append("rows_are_people = true  # an id that repeats is not a person's")
    if study.read_from_data:
        read = json.dumps(study.read_from_data)  # on one line, and TOML too
        lines.append(f"read_from_data = {read}  # the report says that no person typed these")
    lines.append("")
    lines += [f"{_line(key, getattr(study, key))}  # {why}" for key, why in _SETTINGS.items()]
    for key, why in _CHOSEN.items() if study.job == "train" else ():
        mark = "" if key in study.model_fields_set else "# "
        lines.append(f"{mark}{_line(key, getattr(study, key))}  # {why}")
    lines += [
        "",
        "# To study only the rows that meet some conditions, all of which must hold:",
        "# [where]",
        "# age = { at_least = 50, below = 90 }",
        '# ward = ["cardiology", "geriatrics"]',
        "",
        "# What is not declared is learned privately, from part of the budget. With few records,",
        "# declare what you know without looking at them:",
        "#   age = { range = [18, 100] }",
        '#   smoker = { categories = ["yes", "no"] }',
        "[columns]",
        *(_column_line(name, column) for name, column in study.columns.items()),
    ]
    return "\n".join(lines) + "\n"


def _line(key: str, value: Any) -> str:
    return tomli_w.dumps({key: value}).strip()


def _column_line(name: str, column: Column) -> str:
    line = _line(name, column.kind)
    if not column.categories:
        return line
    listed = ", ".join(_line("v", value).removeprefix("v = ") for value in column.categories)
    return f"{line.rpartition(' = ')[0]} = {{ categories = [{listed}] }}"

"""Studies to and from TOML."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from hushfed.task.errors import InputError
from hushfed.task.given import LONG_NUMBER
from hushfed.task.study import Column, Study
from hushfed.task.validation import explained

MAX_BYTES = 4 << 20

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
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the study {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for a study")
    try:
        settings = tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        hint = "; to train on a table, give it as --data" if path.suffix != ".toml" else ""
        raise InputError(f"{path} is not a study in UTF-8 TOML ({error}){hint}") from None
    except ValueError:  # from `int`, which tomllib does not catch
        raise InputError(f"{path} has {LONG_NUMBER}") from None
    with explained(str(path)):
        return Study.model_validate(settings)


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

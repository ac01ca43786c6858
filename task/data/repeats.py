"""Refusing to protect each row alone where one person seems to have several."""

import shlex

from hushfed.task.errors import InputError
from hushfed.task.tables import Table, repeated_id


def check_rows_are_people(table: Table, unit: str | None, rows_are_people: bool) -> None:
    """Raise if a person's id repeats and nobody has said what a unit is.

    The answer depends on the records, so it is only for their holder, before any study runs.
    """
    if unit or rows_are_people or not (column := repeated_id(table)):
        return
    raise InputError(
        f"in {table.name}, {column!r} looks like a person's id, and some of its values are in "
        "several rows. With no unit, ε protects one row, and a person with several rows is "
        f"protected far less. Give --unit {shlex.quote(column)} to protect all of a person's rows "
        "together, or --rows-are-people if each row really is a different person. In a study or "
        "in Python, these are `unit` and `rows_are_people`."
    )

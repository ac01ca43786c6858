"""Refusing to protect each row alone where one person seems to have several."""

import shlex

from hushfed.task.errors import InputError
from hushfed.task.tables import Table, repeated_id


def check_rows_are_people(table: Table, unit: str | None, rows_are_people: bool) -> None:
    """Raise if a person's id is in several units, and nobody has said that it is not a person's.

    The answer depends on the records, so it is only for their holder, before any study runs.
    """
    if rows_are_people or not (column := repeated_id(table, unit)):
        return
    if unit:
        raise InputError(
            f"in {table.name}, {column!r} looks like a person's id, and some of its values go with "
            f"several values of the unit {unit!r}. Such a person is protected far less than ε "
            f"says. Give --unit {shlex.quote(column)}, or add --rows-are-people if each {unit!r} "
            "really is a different person."
        )
    raise InputError(
        f"in {table.name}, {column!r} looks like a person's id, and some of its values are in "
        "several rows. With no unit, ε protects one row, and a person with several rows is "
        f"protected far less. Give --unit {shlex.quote(column)} to protect all of a person's rows "
        "together, or --rows-are-people if each row really is a different person. In a study or "
        "in Python, these are `unit` and `rows_are_people`."
    )

"""Reading a site's table in a short-lived process, so that the site keeps only compact arrays.

The table reader would otherwise stay a third of an idle site's memory.
"""

import io
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import numpy as np

from hushfed.task.data.readings import Kept, slow_readings
from hushfed.task.data.records import Records
from hushfed.task.data.repeats import check_rows_are_people
from hushfed.task.data.sources import site_reading
from hushfed.task.errors import InputError
from hushfed.task.given import as_utf8
from hushfed.task.study import Study
from hushfed.task.tables import (
    DateOrder,
    DecimalMark,
    Kind,
    LeftOut,
    Sample,
    Table,
    infer_kind,
    read_table,
    repeated_id,
)
from hushfed.task.tables.mapping import NO_MAPPING, SiteMapping
from hushfed.task.validation import Document

_BAD_INPUT = 2


class TableFile(Document):
    """A site's table, and how to read it."""

    data: Path | None  # None for a table in memory
    columns: tuple[str, ...] | None = None  # those that studies may use; None is all of them
    unit: str | None = None
    rows_are_people: bool = False
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None
    mapping: SiteMapping = NO_MAPPING
    study: Study | None = None

    def table(self, data: Any) -> Table:
        """The file, or what a function gave in its place, read with these settings."""
        return read_table(
            data,
            expect=[self.unit] if self.unit else [],
            decimal=self.decimal,
            date_order=self.date_order,
            encoding=self.encoding,
            mapping=self.mapping,
        )


class Outline(Document):
    """Exact facts about a site's data. The counts must stay at the site.

    `identifiers` are the columns that a site does not offer by default. A coordinator sees which
    are offered, so a column that few units fill is judged as an empty one is: by its name alone.
    """

    rows: int
    units: int = 0
    columns: tuple[str, ...] = ()
    identifiers: tuple[str, ...] = ()
    encoding: str | None = None  # of a text file
    slow: bool = False  # too slow to read for each study; no more of the outline is then given
    notes: tuple[str, ...] = ()  # on how a study reads it, for the site's log


def read_apart(file: TableFile, kept: Kept | None = None) -> tuple[Outline, Records, Kept]:
    """With a study, the table's rows and its records, read with the help of what was `kept`.

    Without one, its whole outline and the readings to keep.
    """
    command = [sys.executable, "-P", "-X", "utf8", "-m", "hushfed.task.data.reader"]
    done = subprocess.run(command, input=_saved(file, kept or {}), capture_output=True)
    if done.returncode:
        kind = InputError if done.returncode == _BAD_INPUT else RuntimeError
        raise kind(done.stderr.decode(errors="replace").strip())
    outline, arrays = _load(done.stdout)
    records = Records(**{f.name: arrays.pop(f.name) for f in fields(Records) if f.name in arrays})
    return Outline.model_validate_json(outline), records, arrays


def check_people(table: Table, unit: str | None, rows_are_people: bool) -> None:
    """`check_rows_are_people`, such that no mapping can hide an id or change the unit."""
    mapping = table.mapping
    mapping.check_unit(unit)
    check_rows_are_people(table, unit, rows_are_people)
    if mapping.columns:
        own = table.with_mapping(NO_MAPPING)
        if not rows_are_people and (column := repeated_id(own, unit and mapping.own_name(unit))):
            raise InputError(
                f"in {table.name}, {column!r} looks like a person's id, and one person seems to be "
                f"several units. Give --unit {shlex.quote(mapping.name_of(column))} to protect all "
                "of a person's rows together, or --rows-are-people if it is not a person's id."
            )


def outline_of(table: Table, unit: str | None, rows_are_people: bool) -> Outline:
    """Check a site's table. This is done when the site starts and never for a study, so that no
    study can find a record by making the site fail."""
    table.check_encoding()
    table.check_first_row()
    check_people(table, unit, rows_are_people)
    sample, identifiers = Sample([table], unit), []
    own = Sample([table.with_mapping(NO_MAPPING)], unit and table.mapping.own_name(unit))
    for column in table.columns:
        kind = infer_kind(sample, column)
        kinds, own_name = [kind], table.mapping.own_name(column)
        if own_name != column or table.is_recoded(column):  # a mapping must not hide an identifier
            kinds.append(infer_kind(own, own_name))
        if any(isinstance(found, LeftOut) and found.identifier for found in kinds):
            identifiers.append(column)
            continue
        for reading in (
            get_args(Kind) if isinstance(kind, LeftOut) or kind == "category" else [kind]
        ):
            table.check(column, reading)
    return Outline(
        rows=len(table),
        units=sample.count(np.ones(len(table), bool)),
        columns=table.columns,
        identifiers=tuple(identifiers),
        encoding=table.encoding,
    )


def _read(file: TableFile, kept: Kept | None = None) -> tuple[Outline, Records, Kept]:
    table = file.table(file.data)
    if file.study:
        table.kept = kept or {}
        records, notes = site_reading(table, file.study)
        return Outline(rows=len(table), notes=tuple(map(as_utf8, notes))), records, {}
    nothing = Records(np.empty((0, 0)), np.empty((0, 0), np.int16), np.empty(0))
    if table.slow:
        return Outline(rows=len(table), slow=True), nothing, {}
    outline = outline_of(table, file.unit, file.rows_are_people)
    return outline, nothing, slow_readings(table, file.columns, file.unit)


def _saved(document: Document, arrays: dict[str, Any]) -> memoryview:
    """Made in memory: a zip is written with seeks, which a Windows pipe accepts and ignores."""
    stream = io.BytesIO()
    np.savez(
        stream, document=np.frombuffer(document.model_dump_json().encode(), np.uint8), **arrays
    )
    return stream.getbuffer()


def _load(saved: bytes) -> tuple[bytes, dict[str, Any]]:
    arrays = dict(np.load(io.BytesIO(saved)))
    return arrays.pop("document").tobytes(), arrays


def _main() -> None:
    file, kept = _load(sys.stdin.buffer.read())
    try:
        outline, records, kept = _read(TableFile.model_validate_json(file), kept)
    except InputError as error:
        sys.stderr.buffer.write(str(error).encode(errors="backslashreplace"))
        sys.exit(_BAD_INPUT)
    arrays = {name: array for name, array in vars(records).items() if array is not None}
    sys.stdout.buffer.write(_saved(outline, arrays | kept))


if __name__ == "__main__":
    _main()

"""Reading a site's table in a short-lived process, so that the site keeps only compact arrays.

The table reader would otherwise stay a third of an idle site's memory.
"""

import io
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np

from hushfed.task.data.records import Records, table_records
from hushfed.task.data.sources import study_table
from hushfed.task.errors import InputError
from hushfed.task.study import Study
from hushfed.task.tables import DateOrder, DecimalMark, Kind, LeftOut, infer_kind, read_table
from hushfed.task.validation import Document

_BAD_INPUT = 2


class Source(Document):
    data: Path
    unit: str | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    study: Study | None = None


def read_apart(source: Source) -> tuple[int, Records]:
    """The table's number of rows, and its records for the study; none without a study."""
    command = [sys.executable, "-P", "-X", "utf8", "-m", "hushfed.task.data.reader"]
    done = subprocess.run(command, input=source.model_dump_json().encode(), capture_output=True)
    if done.returncode:
        kind = InputError if done.returncode == _BAD_INPUT else RuntimeError
        raise kind(done.stderr.decode(errors="replace").strip())
    arrays = dict(np.load(io.BytesIO(done.stdout)))
    return int(arrays.pop("rows")), Records(**arrays)


def _read(source: Source) -> tuple[int, Records]:
    """Cells are checked when the site starts and never for a study, so that no study can find a
    record by making the site fail."""
    expect = [source.unit] if source.unit else []
    table = read_table(
        source.data, expect=expect, decimal=source.decimal, date_order=source.date_order
    )
    if source.study:
        return len(table), table_records(
            study_table(table, source.study, units=True), source.study
        )[0]
    for column in table.columns:
        if not isinstance(kind := infer_kind(table, column), LeftOut):
            for reading in get_args(Kind) if kind == "category" else [kind]:
                table.check(column, reading)
    return len(table), Records(np.empty((0, 0)), np.empty((0, 0), np.int16), np.empty(0))


def _main() -> None:
    try:
        rows, records = _read(Source.model_validate_json(sys.stdin.buffer.read()))
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(_BAD_INPUT)
    arrays = {name: array for name, array in vars(records).items() if array is not None}
    np.savez(sys.stdout.buffer, rows=rows, **arrays)


if __name__ == "__main__":
    _main()

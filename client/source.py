"""Opening the data that a site serves. It is checked now, and never for a study."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hushfed.client.state.policy import Policy
from hushfed.protos.messages import Failure, Refusal
from hushfed.task.data.arrays import is_loader, is_npz, is_pair, loaded
from hushfed.task.data.inputs import only_numbers
from hushfed.task.data.reader import Outline, TableFile, outline_of, read_apart
from hushfed.task.data.readings import Kept, kept_for, slow_readings
from hushfed.task.data.records import Records, array_records, check_raw_targets
from hushfed.task.data.sources import check_takes_table, site_reading, source_reader
from hushfed.task.errors import InputError
from hushfed.task.given import check_text
from hushfed.task.study import Study
from hushfed.task.tables.sources import file_and_sheet, is_slow_format

log = logging.getLogger("hushfed.site")

_MOST_HELD_CELLS = 500_000


@dataclass(frozen=True)
class Source:
    """`read` gives the records for a study. `digest` changes whenever the number of units may.

    `check_unchanged` refuses if the data is no longer what the site checked, and takes a time that
    depends on its size. `touched` says at once whether it may have changed. `check_shapes` refuses
    at once a study whose inputs are not the data's, and reads no record.
    """

    read: Callable[[Study], Records]
    outline: Outline
    digest: str
    touched: Callable[[], bool] = lambda: False
    check_unchanged: Callable[[], None] = lambda: None
    check_shapes: Callable[[Study], object] = check_takes_table


def open_source(
    policy: Policy, pair: tuple[Any, Any] | None = None, *, custom: bool = False
) -> Source:
    """The policy's data, or else `pair`. A table's file is read again for each new study,
    unless it is small, or of a kind that is slow to read.

    `custom` says that the site has a custom model, beside any that its policy allows.
    """
    if pair is None and policy.data is None:
        raise InputError("name this site's data with --data")
    check_text("the data's path, which the site's policy keeps,", str(policy.data))
    in_memory = pair or is_npz(policy.data) or is_loader(policy.data)
    source = (
        _from_memory(pair or loaded(policy.data), policy, custom)
        if in_memory
        else _from_file(policy, file_and_sheet(Path(str(policy.data)))[0])
    )
    log.info("read %s rows of %s", source.outline.rows, policy.data or "arrays")
    if source.outline.rows > policy.max_rows:
        raise InputError(
            f"the data has over {policy.max_rows:,} rows. Give a round number above its size as "
            "--max-rows: it is public, and sets the masks' width"
        )
    if policy.mapping.columns:  # under another mapping, it is other data
        mapped = source.digest + policy.mapping.model_dump_json()
        return replace(source, digest=hashlib.sha256(mapped.encode()).hexdigest())
    return source


def is_small(rows: int, columns: int) -> bool:
    """Whether a site holds such a table in memory, as starting a reader would outlast reading."""
    return rows * columns <= _MOST_HELD_CELLS


def _logged(records: Records, notes: Iterable[str]) -> Records:
    for note in notes:
        log.warning("%s", note)
    return records


def _from_arrays(pair: tuple[Any, Any], policy: Policy, custom: bool) -> Source:
    if policy.mapping.columns:
        raise InputError("a mapping is for a table, and arrays have no columns")
    inputs = only_numbers(np.asarray(pair[0]))
    rows, read = source_reader((inputs, pair[1]), at_site=True)
    if custom or policy.models:  # now, as one odd target is enough to make them all objects
        check_raw_targets(np.asarray(pair[1]))
    digest = hashlib.sha256(np.ascontiguousarray(inputs).tobytes()).hexdigest()
    check = partial(array_records, inputs[:0], None)
    return Source(read, Outline(rows=rows, units=rows), digest, check_shapes=check)


def _from_memory(data: Any, policy: Policy, custom: bool) -> Source:
    if is_pair(data):
        return _from_arrays(data, policy, custom)
    table = _table_file(policy).table(data)
    outline = outline_of(table, policy.unit, policy.rows_are_people)
    # A small table's tick for reading is too short to hide any parsing.
    small = is_small(len(table), len(table.columns))
    table.kept = slow_readings(table, policy.columns, policy.unit, every=small)
    column = table.identifiers(policy.unit or table.columns[0])
    digest = hashlib.sha256(repr(column.keys).encode() + column.codes.tobytes()).hexdigest()
    return Source(lambda study: _logged(*site_reading(table, study)), outline, digest)


def _table_file(policy: Policy) -> TableFile:
    return TableFile(**policy.model_dump(include=set(TableFile.model_fields)))


def _from_file(policy: Policy, path: Path) -> Source:
    file = _table_file(policy)
    # Taken first, so that an edit made during the check counts as a change.
    stamp, checked = _stamp(path), _digest(path)
    outline, kept = Outline(rows=0, slow=True), Kept()
    if not is_slow_format(Path(str(file.data)), file.encoding):
        outline, _, kept = read_apart(file)
    # Parsing it would outlast a study's tick, by a time that depends on its cells.
    holds = outline.slow or is_small(outline.rows, len(outline.columns))
    held = _from_memory(file.data, policy, custom=False) if holds else None

    def touched() -> bool:
        return _stamp(path) != stamp

    def check_unchanged() -> None:
        nonlocal stamp
        now = _stamp(path)
        # Any change gets the same answer, so the answer says nothing of what the change was.
        if _digest(path) != checked:
            raise Refusal(
                Failure.DATA_CHANGED,
                f"{file.data} has changed since it was checked, or cannot be read; restart `join`",
            )
        stamp = now

    def read(study: Study) -> Records:
        if touched() or not held:  # a table with few cells may still have many bytes to hash
            check_unchanged()
        if held:
            return held.read(study)
        needed = kept_for(kept, filter(None, [*study.columns_used, study.unit]))
        try:
            found, records, _ = read_apart(file.model_copy(update={"study": study}), needed)
        finally:
            check_unchanged()
        return _logged(records, found.notes)

    # Another sheet of the same file is other data.
    digest = (
        checked
        if path == file.data
        else hashlib.sha256(f"{checked}{file.data}".encode()).hexdigest()
    )
    outline = held.outline if held else outline
    return Source(read, outline, digest, touched, check_unchanged)


def _digest(path: Path) -> str:
    """Empty if there is no such file to read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

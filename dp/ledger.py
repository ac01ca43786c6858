"""The durable, append-only record of what was charged."""

import hashlib
import json
import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from hushfed.dp.notes import TABLE, LedgerNotes
from hushfed.dp.release import Release

FORMAT = 2
EntryKind = Literal["charge", "hold", "free", "reserve", "carry"]

# The statements that bring a ledger to each format from the one before.
_STEPS = {
    1: [
        """CREATE TABLE entries (
            number INTEGER PRIMARY KEY, run TEXT NOT NULL, kind TEXT NOT NULL,
            purpose TEXT NOT NULL, noise_multiplier REAL NOT NULL, sampling_rate REAL NOT NULL,
            count INTEGER NOT NULL, attempt INTEGER NOT NULL, hash TEXT NOT NULL
        )"""
    ],
    2: [
        "ALTER TABLE entries ADD COLUMN notes TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX entries_by_run ON entries (run)",
        TABLE,
    ],
}
_LINKED_ROWS = """
SELECT CASE WHEN entry.number = 1 THEN '' ELSE earlier.hash END, entry.*
FROM entries AS entry LEFT JOIN entries AS earlier ON earlier.number = entry.number - 1
"""


class LedgerError(RuntimeError):
    """The ledger cannot be read or written, so nothing may be released."""


@dataclass(frozen=True)
class Entry:
    """One row of a ledger.

    Attributes:
        run: Identifies the run that it belongs to.
        kind: "charge" for an attempt that was used. At a site, also "hold" for a part of a plan
            that it admitted, "free" for what it got back when that run ended, "reserve" for what
            is spent whether or not it is used, and "carry" for totals carried forward.
        release: The purpose, noise, sampling rate and count.
        attempt: The attempt's number, or 0 for any other kind.
    """

    run: str
    kind: EntryKind
    release: Release
    attempt: int = 0

    def fields(self) -> tuple[str, str, str, float, float, int, int]:
        """The values that are stored and hashed, in the order of the ledger's columns."""
        release = self.release
        rates = float(release.noise_multiplier), float(release.sampling_rate)
        return self.run, self.kind, release.purpose, *rates, release.count, self.attempt

    def hash(self, previous: str, notes: str = "") -> str:
        """Hash this entry together with the one before, so that an edit or a gap shows.

        Args:
            previous: The hash of the entry before, or "" for the first.
            notes: The hash of the notes that were written with this entry, if any were.

        Returns:
            The SHA-256 digest, in hexadecimal.
        """
        content = [previous, *self.fields(), *([notes] if notes else [])]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()


class Ledger:
    """The durable, append-only record of the releases that were reserved or charged.

    It holds each release's noise, rate and count, never an ε, so any accountant can total it.
    It takes one writer at a time. Opening it checks its whole hash chain, and the first write
    brings an earlier format up to date. As a context manager, it closes itself.

    Args:
        path: The SQLite file, in a folder that exists. None keeps the ledger in memory, for
            simulations.
        create: Whether a missing or empty file starts a new ledger. If False it is an error, so
            that a lost file does not become a fresh budget.

    Raises:
        LedgerError: If the file cannot be opened, is damaged, or is from a later version.

    Example:
        >>> with Ledger("ledger.sqlite") as ledger:
        ...     ledger.append(Entry("first", "charge", Release("training", 1.2, 0.02, 1), 1))
        >>> with Ledger("ledger.sqlite", create=False) as ledger:
        ...     [entry.release.purpose for entry in ledger.entries()]
        ['training']
    """

    def __init__(self, path: str | os.PathLike[str] | None, *, create: bool = True) -> None:
        self.path = None if path is None else Path(path)
        self._length, self._head, self._notes_hash = 0, "", ""
        self._lock = threading.RLock()
        with self._as_ledger_error():
            if self.path is not None and create:
                self.path.touch(mode=0o600)
            elif self.path is not None and not self.path.stat().st_size:
                raise sqlite3.DatabaseError("it is empty")
            self._database = sqlite3.connect(
                self.path or ":memory:", isolation_level=None, check_same_thread=False
            )
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute("PRAGMA fullfsync = ON")  # macOS's plain fsync is not durable
            if self._format() == 0 and create:
                with self._atomic(write=True):
                    self._upgrade()
                self.settle()
        try:
            with self.transaction(write=False):
                self._check_on_opening()
        except LedgerError:
            self.close()
            raise

    def entries(self, run: str | None = None) -> list[Entry]:
        """Read entries, and check each one's link in the hash chain.

        Args:
            run: Read only this run's. By default, read the whole ledger.

        Returns:
            The entries, oldest first.

        Raises:
            LedgerError: If the ledger cannot be read, or its chain is broken.
        """
        return list(self._stream(run))

    def charged(self, run: str) -> tuple[Counter[Release], int]:
        """Count a run's charges.

        Args:
            run: Identifies the run.

        Returns:
            How often each release was charged, and the latest attempt's number, or 0.
        """
        charges = [entry for entry in self._stream(run) if entry.kind == "charge"]
        return Counter(entry.release for entry in charges), charges[-1].attempt if charges else 0

    def append(self, *entries: Entry) -> None:
        """Add all of the entries or none. Outside a `transaction`, they are on disk on return.

        Args:
            *entries: The entries, in order. With none, nothing is written.

        Raises:
            LedgerError: If the write fails, or another writer has added entries since this
                ledger was opened. None of the entries may then be relied on.
        """
        self._append(entries, {})

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """See the ledger as it now stands, with what other processes have added, for a block.

        Args:
            write: Keep other writers waiting. What the block appends is on disk once it ends,
                and is undone if it raises.

        Raises:
            LedgerError: If the ledger cannot be used, or has lost an entry since it was opened.
        """
        with self._atomic(write=write):
            if not 1 <= self._format() <= FORMAT:
                raise LedgerError(f"{self.path} is damaged, or from a later version of Hushfed")
            if not self.holds(*self.head):
                raise LedgerError(f"the ledger {self.path} has lost entries while it was open")
            for previous, *row in self._database.execute(
                f"{_LINKED_ROWS} WHERE entry.number = (SELECT max(number) FROM entries)"
            ).fetchall():
                _checked_entry(previous, row, f"the ledger {self.path}")
                self._length, self._head, self._notes_hash = row[0], row[8], "".join(row[9:])
            yield

    @property
    def head(self) -> tuple[int, str]:
        """How many entries there are, and the last one's hash, which covers them all."""
        return self._length, self._head

    def holds(self, length: int, head: str) -> bool:
        """Tell whether the ledger once had this head, and so has lost nothing up to it.

        Args:
            length, head: An earlier value of `head`.
        """
        with self._as_ledger_error():
            query = "SELECT hash FROM entries WHERE number = ?"
            return not length or self._database.execute(query, [length]).fetchone() == (head,)

    def probe(self) -> None:
        """Check that the ledger can be written, without adding an entry.

        Raises:
            LedgerError: If the disk does not take a write.
        """
        with self._atomic(write=True):
            self._database.execute(f"PRAGMA user_version = {self._format()}")

    def settle(self) -> None:
        """Move all entries from SQLite's log into the main file, so that a copy of it has them.

        Raises:
            LedgerError: If the write fails.
        """
        with self._as_ledger_error():
            self._database.execute("PRAGMA wal_checkpoint(FULL)")

    def close(self) -> None:
        """Close the database. A ledger in memory is lost."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_on_opening(self) -> None:
        for _ in self._stream():
            pass

    def _stream(self, run: str | None = None) -> Iterator[Entry]:
        only, values = ("", []) if run is None else ("WHERE entry.run = ?", [run])
        name = f"the ledger {self.path}"
        with self._as_ledger_error():
            query = f"{_LINKED_ROWS} {only} ORDER BY entry.number"
            for previous, *row in self._database.execute(query, values):
                yield _checked_entry(previous, row, name)

    @property
    def _notes(self) -> LedgerNotes:
        """Those that the last entry vouches for. An entry written without notes voids them all."""
        return LedgerNotes(self._database, self._notes_hash)

    def _append(self, entries: tuple[Entry, ...], notes: Mapping[str, str]) -> None:
        if not entries:
            return
        with self._atomic(write=True):
            self._upgrade()
            self._notes_hash = self._notes.write(notes) if notes else ""
            last, rows = self._length + len(entries), []
            # Naming the numbers makes a second writer fail instead of forking the chain.
            for number, entry in enumerate(entries, self._length + 1):
                vouched = self._notes_hash if number == last else ""
                self._head = entry.hash(self._head, vouched)
                rows.append([number, *entry.fields(), self._head, vouched])
            self._database.executemany(f"INSERT INTO entries VALUES (?{', ?' * 9})", rows)
            self._length = last

    def _format(self) -> int:
        return int(self._database.execute("PRAGMA user_version").fetchone()[0])

    def _upgrade(self) -> None:
        for version in range(self._format() + 1, FORMAT + 1):
            for statement in (*_STEPS[version], f"PRAGMA user_version = {version}"):
                self._database.execute(statement)

    @contextmanager
    def _atomic(self, *, write: bool) -> Iterator[None]:
        """One SQLite transaction, or a part of the one that is under way."""
        with self._lock, self._as_ledger_error():
            if self._database.in_transaction:
                yield
                return
            before = self._length, self._head, self._notes_hash
            try:
                self._database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield
                self._database.execute("COMMIT")
            except BaseException:
                self._length, self._head, self._notes_hash = before
                self._database.rollback()
                raise

    @contextmanager
    def _as_ledger_error(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if 'near "STRICT"' in str(error):  # SQLite calls such a file malformed
                raise LedgerError(
                    f"the ledger {self.path} was made by Hushfed 0.1.0 and needs SQLite 3.37 or "
                    f"later, but this Python has {sqlite3.sqlite_version}. Keep the ledger, and "
                    "run Hushfed in its container or on a Python from conda-forge"
                ) from error
            raise LedgerError(
                f"the ledger {self.path} cannot be used ({error}), so nothing is released"
            ) from error


def exported(entries: Iterable[Entry]) -> bytes:
    """The entries as JSON lines, numbered and hashed afresh as a chain of their own."""
    lines, head = [], ""
    for number, entry in enumerate(entries, 1):
        head = entry.hash(head)
        lines.append(json.dumps([number, *entry.fields(), head]) + "\n")
    return "".join(lines).encode()


def imported(text: bytes) -> list[Entry]:
    """The entries in text from `exported`. Raises LedgerError if it is garbled or edited."""
    entries, head = [], ""
    try:
        for row in map(json.loads, text.splitlines()):
            entries.append(_checked_entry(head, row, "the ledger"))
            (head,) = row[8:]
    except (ValueError, TypeError, RecursionError):
        raise LedgerError("the ledger is garbled") from None
    return entries


def _checked_entry(previous: str, row: list[Any], name: str) -> Entry:
    number, run, kind, purpose, noise, rate, count, attempt, stored, *notes = row
    entry = Entry(run, kind, Release(purpose, noise, rate, count), attempt)
    with suppress(TypeError, ValueError):  # a value of the wrong type
        if entry.hash(previous, *notes) == stored:
            return entry
    raise LedgerError(f"{name} is damaged: its hash chain breaks at entry {number}")

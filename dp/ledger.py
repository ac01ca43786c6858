"""The durable, append-only record of what was charged."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from hushfed.dp.release import Release

FORMAT = 1
EntryKind = Literal["charge", "reserve"]

_SCHEMA = f"""
BEGIN;
CREATE TABLE entries (
    number INTEGER PRIMARY KEY, run TEXT NOT NULL, kind TEXT NOT NULL, purpose TEXT NOT NULL,
    noise_multiplier REAL NOT NULL, sampling_rate REAL NOT NULL, count INTEGER NOT NULL,
    attempt INTEGER NOT NULL, hash TEXT NOT NULL
) STRICT;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class LedgerError(RuntimeError):
    """The ledger cannot be read or written, so nothing may be released."""


@dataclass(frozen=True)
class Entry:
    """One row of a ledger.

    Attributes:
        run: Identifies the run that it belongs to.
        kind: "charge" for an attempt that was used, or "reserve" for a part of a plan that a site
            accepted.
        release: The purpose, noise, sampling rate and count.
        attempt: The attempt's number, or 0 for a reservation.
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

    def hash(self, previous: str) -> str:
        """Hash this entry together with the one before, so that an edit or a gap shows.

        Args:
            previous: The hash of the entry before, or "" for the first.

        Returns:
            The SHA-256 digest, in hexadecimal.
        """
        return hashlib.sha256(json.dumps([previous, *self.fields()]).encode()).hexdigest()


class Ledger:
    """The durable, append-only record of the releases that were reserved or charged.

    It holds each release's noise, rate and count, never an ε, so any accountant can total it.
    It takes one writer at a time. As a context manager, it closes itself.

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
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version == 0 and create:
                self._database.executescript(_SCHEMA)
                self.settle()
            elif version != FORMAT:
                raise LedgerError(f"{self.path} is damaged, or from a later version of Hushfed")
        hashes = [head for _, head in self._read()]
        self._length, self._head = len(hashes), hashes[-1] if hashes else ""

    def entries(self) -> list[Entry]:
        """Read the whole ledger, and check its hash chain.

        Returns:
            The entries, oldest first.

        Raises:
            LedgerError: If the ledger cannot be read, or its chain is broken.
        """
        return [entry for entry, _ in self._read()]

    def append(self, *entries: Entry) -> None:
        """Add entries in one transaction, and return only once they are on disk.

        Args:
            *entries: The entries, in order. With none, nothing is written.

        Raises:
            LedgerError: If the write fails, or another writer has added entries since this
                ledger was opened. None of the entries may then be relied on.
        """
        if not entries:
            return
        head = self._head
        values: list[object] = []
        # Naming the numbers makes a second writer fail instead of forking the chain.
        for number, entry in enumerate(entries, self._length + 1):
            head = entry.hash(head)
            values += [number, *entry.fields(), head]
        rows = ", ".join(["(?, ?, ?, ?, ?, ?, ?, ?, ?)"] * len(entries))
        with self._as_ledger_error():
            self._database.execute(f"INSERT INTO entries VALUES {rows}", values)
        self._length, self._head = self._length + len(entries), head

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
        with self._as_ledger_error():
            self._database.execute(f"PRAGMA user_version = {FORMAT}")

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

    def _read(self) -> list[tuple[Entry, str]]:
        with self._as_ledger_error():
            rows = self._database.execute("SELECT * FROM entries ORDER BY number").fetchall()
        return _checked_chain(rows, f"the ledger {self.path}")

    @contextmanager
    def _as_ledger_error(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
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
    try:
        return [
            entry for entry, _ in _checked_chain(map(json.loads, text.splitlines()), "the ledger")
        ]
    except (ValueError, TypeError, RecursionError):
        raise LedgerError("the ledger is garbled") from None


def _checked_chain(rows: Iterable[Any], name: str) -> list[tuple[Entry, str]]:
    chain, head = [], ""
    for number, run, kind, *release, attempt, stored in rows:
        entry = Entry(run, kind, Release(*release), attempt)
        if (head := entry.hash(head)) != stored:
            raise LedgerError(f"{name} is damaged: its hash chain breaks at entry {number}")
        chain.append((entry, head))
    return chain

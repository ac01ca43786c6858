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
    run: str
    kind: EntryKind
    release: Release
    attempt: int = 0

    def fields(self) -> tuple[str, str, str, float, float, int, int]:
        release = self.release
        rates = float(release.noise_multiplier), float(release.sampling_rate)
        return self.run, self.kind, release.purpose, *rates, release.count, self.attempt

    def hash(self, previous: str) -> str:
        """Each entry's hash covers the one before, so an edit or a gap shows."""
        return hashlib.sha256(json.dumps([previous, *self.fields()]).encode()).hexdigest()


class Ledger:
    """Events, never epsilons, in SQLite. With `path=None` it lives in memory, for simulations.

    With `create=False`, a file that is missing or empty is an error and not a fresh budget.
    """

    def __init__(self, path: str | os.PathLike[str] | None, *, create: bool = True) -> None:
        self.path = None if path is None else Path(path)
        with self._failing_closed():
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
        return [entry for entry, _ in self._read()]

    def append(self, *entries: Entry) -> None:
        """Returns only once all the entries are on disk. If it raises, none may be relied on."""
        head = self._head
        values: list[object] = []
        # Naming the numbers makes a second writer fail instead of forking the chain.
        for number, entry in enumerate(entries, self._length + 1):
            head = entry.hash(head)
            values += [number, *entry.fields(), head]
        rows = ", ".join(["(?, ?, ?, ?, ?, ?, ?, ?, ?)"] * len(entries))
        with self._failing_closed():
            self._database.execute(f"INSERT INTO entries VALUES {rows}", values)
        self._length, self._head = self._length + len(entries), head

    def probe(self) -> None:
        """Raise unless the disk takes a write."""
        with self._failing_closed():
            self._database.execute(f"PRAGMA user_version = {FORMAT}")

    def settle(self) -> None:
        """Move all entries into the main file, so that a copy without its log still has them."""
        with self._failing_closed():
            self._database.execute("PRAGMA wal_checkpoint(FULL)")

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self) -> list[tuple[Entry, str]]:
        with self._failing_closed():
            rows = self._database.execute("SELECT * FROM entries ORDER BY number").fetchall()
        return _chained(rows, f"the ledger {self.path}")

    @contextmanager
    def _failing_closed(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise LedgerError(
                f"the ledger {self.path} cannot be used ({error}), so nothing is released"
            ) from error


def exported(entries: Iterable[Entry]) -> bytes:
    """JSON lines, each an entry's row in a chain of their own."""
    lines, head = [], ""
    for number, entry in enumerate(entries, 1):
        head = entry.hash(head)
        lines.append(json.dumps([number, *entry.fields(), head]) + "\n")
    return "".join(lines).encode()


def imported(text: bytes) -> list[Entry]:
    try:
        return [entry for entry, _ in _chained(map(json.loads, text.splitlines()), "the ledger")]
    except (ValueError, TypeError, RecursionError):
        raise LedgerError("the ledger is garbled") from None


def _chained(rows: Iterable[Any], name: str) -> list[tuple[Entry, str]]:
    chain, head = [], ""
    for number, run, kind, *release, attempt, stored in rows:
        entry = Entry(run, kind, Release(*release), attempt)
        if (head := entry.hash(head)) != stored:
            raise LedgerError(f"{name} is damaged: its hash chain breaks at entry {number}")
        chain.append((entry, head))
    return chain

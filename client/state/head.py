"""The ledger's head, kept outside the state folder so that a ledger that has gone back shows."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_data_path

from hushfed.client.state.accounts import SiteLedger
from hushfed.dp.ledger import Ledger, LedgerError
from hushfed.task.files import replace_file
from hushfed.task.protocol.receipt import LedgerHead

_WIDTH = 128  # within one sector, which a disk writes whole or not at all


class LedgerBehind(LedgerError):
    """The ledger has lost entries that it once had."""

    def __init__(self, ledger: Ledger, known: int, source: str) -> None:
        super().__init__(
            f"the ledger {ledger.path} has gone back: it has {ledger.head[0]:,} entries, and lacks "
            f"entry {known:,}, which {source} shows. It would spend the same budget twice, so "
            "this site answers nothing. Restore the latest ledger, with its -wal file if it has "
            "one. If that is lost, treat the budget as spent"
        )


def site_id(secret: str) -> str:
    """Public, and the same wherever the state folder is moved or restored."""
    return hashlib.sha256(secret.encode()).hexdigest()


def data_folder() -> Path:
    return user_data_path("hushfed", appauthor=False)


class HeadFile:
    def __init__(self, secret: str) -> None:
        self._id = site_id(secret)
        self._path = data_folder() / "heads" / f"{self._id}.json"

    def read(self) -> LedgerHead | None:
        try:
            entries, digest = json.loads(self._path.read_bytes())
            return LedgerHead(ledger=self._id, entries=entries, hash=digest)
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, OSError):
            raise LedgerError(f"{self._path}, which checks the ledger, cannot be read") from None

    def of(self, ledger: Ledger) -> LedgerHead:
        entries, digest = ledger.head
        return LedgerHead(ledger=self._id, entries=entries, hash=digest)

    def check(self, ledger: Ledger, head: LedgerHead | None, source: str = "") -> None:
        """Raise unless the ledger has got as far as `head`. Another ledger's head says nothing."""
        if head and head.ledger == self._id and not ledger.holds(head.entries, head.hash):
            self._write((head.entries, head.hash))  # so that every later command stops too
            raise LedgerBehind(ledger, head.entries, source or str(self._path))

    @contextmanager
    def writing(self, ledger: SiteLedger) -> Iterator[None]:
        """A transaction on a ledger that has not gone back, after which this file has its head.

        The head vouches for the ledger's totals. Where it is missing or older, as after a crash,
        they are first checked against every entry.
        """
        with ledger.transaction(write=True):
            self.check(ledger, known := self.read())
            before = ledger.head
            if known != self.of(ledger):
                ledger.check()
                if known is None:  # it may be a copy from mid-run, whose original answered more
                    ledger.forfeit_hold()
                if ledger.head == before:
                    self._write(before)
            yield
            after = ledger.head
        if after != before:
            with ledger.transaction(write=True):
                if ledger.head == after:  # or another process has since written a later one
                    self._write(after)

    def _write(self, head: tuple[int, str]) -> None:
        """Not synced, which would double a charge's cost: a power cut can only leave it older."""
        content = json.dumps(head).encode().ljust(_WIDTH)
        try:
            try:
                with self._path.open("r+b") as file:
                    file.write(content)
            except FileNotFoundError:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                replace_file(self._path, content)
        except OSError as error:
            raise LedgerError(f"the ledger's head cannot be kept ({error})") from error

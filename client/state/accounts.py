"""What a site's ledger adds up to: each run's account, and the balance of them all.

The totals are kept in the ledger's notes, which its last entry vouches for. So a decision reads a
few of them and no history, and `SiteLedger.check` works them out again from the entries.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter

from hushfed.client.state.size import COUNT
from hushfed.dp.cap import Spent
from hushfed.dp.ledger import Entry, Ledger, LedgerError
from hushfed.dp.release import Release

_BALANCE = "balance"


@dataclass
class Account:
    """One plan that the site admitted, by its `key`, and the attempts that it has `used`."""

    key: str
    whole: bool  # it is charged for all of its releases, and frees nothing
    releases: list[Release] = field(default_factory=list)
    used: dict[str, int] = field(default_factory=dict)  # by stage
    attempt: int = 0  # the latest one's number
    ended: bool = False

    @property
    def run(self) -> str:
        return self.key.partition(":")[0]

    @property
    def answered(self) -> int:
        return sum(self.used.values())

    @property
    def charged(self) -> list[Release]:
        if self.whole:
            return self.releases
        return [replace(r, count=n) for r in self.releases if (n := self.used.get(r.purpose))]

    @property
    def held(self) -> list[Release]:
        return [] if self.ended else [release for release in self._unspent() if release.count]

    def freeing(self) -> list[Entry]:
        """The entries that end the run."""
        return [Entry(self.key, "free", release) for release in self._unspent()]

    def _unspent(self) -> list[Release]:
        return [
            replace(r, count=0 if self.whole else r.count - self.used.get(r.purpose, 0))
            for r in self.releases
        ]


@dataclass
class Balance:
    """All that a site has spent, at its cap's `order`. At most one run, `current`, is under way."""

    __pydantic_config__ = ConfigDict(ser_json_inf_nan="constants")

    order: float
    settled: Spent = field(default_factory=Spent)  # on counts, and on runs that have ended
    counts: int = 0  # of the site's size
    current: Account | None = None

    @property
    def charged(self) -> Spent:
        """What a new plan is judged against, as its first query would free the hold."""
        return self.settled.plus(self.current.charged, self.order) if self.current else self.settled

    @property
    def committed(self) -> Spent:
        """What is charged or held."""
        run = self.current
        return self.settled.plus(run.releases, self.order) if run else self.settled

    def post(self, entries: Iterable[Entry]) -> dict[str, Account]:
        """Take in further entries. Gives the accounts that they ended, by key, oldest first."""
        ended: dict[str, Account] = {}
        for entry in entries:
            run = self.current if self.current and self.current.key == entry.run else None
            if entry.kind == "charge":
                # 0.1.0, whose plans are all charged whole, could go back to an earlier one.
                if not (run := run or ended.get(entry.run)) or (run.ended and not run.whole):
                    raise LedgerError(f"the ledger has no plan for a charge to run {entry.run}")
                run.used[entry.release.purpose] = run.used.get(entry.release.purpose, 0) + 1
                run.attempt = entry.attempt
            elif entry.kind == "reserve" and entry.run.startswith(f"{COUNT}:"):
                self.settled = self.settled.plus([entry.release], self.order)
                self.counts += 1
            elif entry.kind == "reserve" and run and not run.whole:
                run.whole = True
            elif entry.kind in ("hold", "reserve"):
                if not run:
                    ended |= self._end()
                    run = self.current = Account(entry.run, whole=entry.kind == "reserve")
                run.releases.append(entry.release)
            elif entry.kind == "free" and run:
                ended |= self._end()
        return ended

    def _end(self) -> dict[str, Account]:
        if not (run := self.current):
            return {}
        self.settled, self.current, run.ended = self.charged, None, True
        return {run.key: run}


_ACCOUNTS, _BALANCES = TypeAdapter(Account), TypeAdapter(Balance)


class SiteLedger(Ledger):
    """A site's ledger, which keeps its totals up to date. Opening it checks only the last entry.

    Args:
        path: The SQLite file, which must exist.
        order: The cap's Rényi order.
    """

    def __init__(self, path: Path, order: float) -> None:
        self._order = order
        super().__init__(path, create=False)

    def balance(self) -> Balance:
        with self.transaction(write=False):
            return self._stored() or self._replayed()[0]

    def account(self, key: str) -> Account | None:
        """The account of the plan with this key, if the site ever admitted it."""
        with self.transaction(write=False):
            if (run := self.balance().current) and run.key == key:
                return run
            text = self._note(f"plan {key}")
        return _ACCOUNTS.validate_json(text) if text else None

    def has_begun(self, run: str) -> bool:
        """Whether the site ever admitted a plan with this run id."""
        with self.transaction(write=False):
            current = self.balance().current
            return bool(current and current.run == run) or self._note(f"run {run}") is not None

    def charged(self, run: str) -> tuple[Counter[Release], int]:
        if not (account := self.account(run)):
            return Counter(), 0
        used = {replace(r, count=1): account.used.get(r.purpose, 0) for r in account.releases}
        return Counter(used), account.attempt

    def append(self, *entries: Entry) -> None:
        with self.transaction(write=True):
            stored = self._stored()
            balance, ended = (stored, {}) if stored else self._replayed()
            ended |= balance.post(entries)
            # The balance goes first, to the root of the notes, so that a charge rewrites only it.
            notes = {_BALANCE: _BALANCES.dump_json(balance).decode()} | _notes_on(ended)
            self._append(entries, notes)

    def carry_forward(self) -> None:
        """Store the totals of a ledger that has entries and no totals, as one in format 1 has."""
        with self.transaction(write=True):
            if self.head[0] and not self._stored():
                self.append(Entry("", "carry", Release("", 0, 0, 0)))

    def forfeit_hold(self) -> None:
        """Charge the run under way, if any, for all of its plan."""
        with self.transaction(write=True):
            if (run := self.balance().current) and not run.whole:
                self.append(Entry(run.key, "reserve", Release("", 0, 0, 0)))

    def check(self) -> tuple[Balance, list[Account]]:
        """Check the whole hash chain, and the totals against it. Gives them, oldest run first."""
        with self.transaction(write=False):
            balance, ended = self._replayed()
            if stored := self._stored():
                notes = self._notes.all()
                del notes[_BALANCE]
                # Another build of NumPy may round a divergence otherwise.
                near = math.isclose(
                    stored.settled.divergence, balance.settled.divergence, rel_tol=1e-7
                )
                stored.settled = replace(stored.settled, divergence=balance.settled.divergence)
                if not (near and stored == balance and notes == _notes_on(ended)):
                    raise LedgerError(
                        f"the ledger {self.path} is damaged: its totals are not its entries'"
                    )
        return balance, [*ended.values(), *([balance.current] if balance.current else [])]

    def _check_on_opening(self) -> None:
        self._stored()

    def _stored(self) -> Balance | None:
        text = self._notes.get(_BALANCE)
        balance = _BALANCES.validate_json(text) if text else None
        return balance if balance and balance.order == self._order else None

    def _replayed(self) -> tuple[Balance, dict[str, Account]]:
        balance = Balance(self._order)
        return balance, balance.post(self._stream())

    def _note(self, name: str) -> str | None:
        return (self._notes if self._stored() else _notes_on(self._replayed()[1])).get(name)


def _notes_on(ended: dict[str, Account]) -> dict[str, str]:
    plans = {f"plan {key}": _ACCOUNTS.dump_json(run).decode() for key, run in ended.items()}
    return plans | {f"run {account.run}": "" for account in ended.values()}

import math
import sqlite3
import subprocess
import sys

import pytest

from hushfed.dp import PLDAccountant, PrivacyBudgetExhausted
from hushfed.dp.gate import Gate
from hushfed.dp.ledger import Entry, Ledger, LedgerError
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.release import Release

PLAN = [Release("training", 4.0, 0.1, 3)]


def gate(ledger, plan=PLAN, epsilon=1.0, accountant=PLDAccountant):
    return Gate(plan, ledger, run="a", accountant=accountant, epsilon=epsilon, delta=1e-5)


def test_appending_nothing_is_no_fault_of_the_ledger():
    with Ledger(None) as ledger:
        ledger.append()
        assert ledger.head == (0, "")


def test_a_charge_survives_a_kill_before_its_release(tmp_path):
    script = (
        "import os, sys; from hushfed.dp.ledger import *;"
        "Ledger(sys.argv[1]).append(Entry('a', 'charge', Release('training', 4.0, 0.1, 1), 1));"
        "os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "ledger"], check=False)
    reopened = gate(Ledger(tmp_path / "ledger"))
    assert reopened.remaining("training") == 2
    assert reopened.charge("training").attempt == 2


def test_only_the_plan_is_charged_and_a_charge_pays_once():
    ledger = Ledger(None)
    open_gate = gate(ledger)
    charges = [open_gate.charge("training") for _ in range(3)]
    for purpose in ("training", "evaluation"):
        with pytest.raises(PrivacyBudgetExhausted):
            open_gate.charge(purpose)
    assert len(ledger.entries()) == 3
    assert open_gate.spent_epsilon() == open_gate.planned_epsilon
    assert charges[0].release([0.0], 2.0, SecureRandom()).deviation == 8.0
    with pytest.raises(RuntimeError, match="one release"):
        charges[0].release([0.0], 2.0, SecureRandom())


def test_a_plan_over_budget_or_changed_midway_is_refused():
    ledger = Ledger(None)
    with pytest.raises(PrivacyBudgetExhausted, match="over the budget"):
        gate(ledger, epsilon=0.01)
    gate(ledger).charge("training")
    with pytest.raises(PrivacyBudgetExhausted, match="another plan"):
        gate(ledger, [Release("training", 5.0, 0.1, 3)])


def test_an_accountant_that_returns_nan_stops_the_run():
    class Broken(PLDAccountant):
        def get_epsilon(self, target_delta):
            return math.nan

    with pytest.raises(ArithmeticError):
        gate(Ledger(None), accountant=Broken)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM entries WHERE number = 1",
        "UPDATE entries SET noise_multiplier = 9 WHERE number = 2",
        "UPDATE entries SET noise_multiplier = 'text', purpose = x'00' WHERE number = 2",
        "DROP TABLE entries",
        "PRAGMA user_version = 99",
    ],
)
def test_a_damaged_or_newer_ledger_is_refused(tmp_path, damage):
    with Ledger(tmp_path / "ledger") as ledger:
        for _ in range(3):
            gate(ledger).charge("training")
    with sqlite3.connect(tmp_path / "ledger") as database:
        database.execute(damage)
    with pytest.raises(LedgerError):
        Ledger(tmp_path / "ledger")


def test_a_gate_reads_its_own_run_alone_and_checks_it(tmp_path, monkeypatch):
    with Ledger(tmp_path / "ledger") as ledger:
        for _ in range(2):
            ledger.append(*[Entry("b", "charge", PLAN[0])] * 100)
            gate(ledger).charge("training")
        runs, hash_of = [], Entry.hash
        monkeypatch.setattr(Entry, "hash", lambda e, *rest: runs.append(e.run) or hash_of(e, *rest))
        reopened = gate(ledger)
        assert [entry.attempt for entry in reopened.entries()] == [1, 2]
        assert set(runs) == {"a"}
        with sqlite3.connect(tmp_path / "ledger") as database:
            database.execute("UPDATE entries SET attempt = 0 WHERE number = 101")
        with pytest.raises(LedgerError, match="entry 101"):
            reopened.entries()


def test_a_second_writer_fails_instead_of_forking_the_ledger(tmp_path):
    one, other = Ledger(tmp_path / "ledger"), Ledger(tmp_path / "ledger")
    one.append(Entry("a", "charge", PLAN[0]))
    with pytest.raises(LedgerError):
        other.append(Entry("b", "charge", PLAN[0]))

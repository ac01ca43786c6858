"""Whole studies on what hospitals have: Windows' encoding, and the SQLite of RHEL 8."""

import csv
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from harness import launcher
from harness.cluster import HUB
from support import people

from hushfed import InputError, load
from hushfed.client import open_site
from hushfed.task.data.reader import TableFile, read_apart

CLASSES = ["zdrów", "chorość"]  # Windows-1252 has ó, and lacks ś and ć
STUDY = f"""
title = "Łódź ≥ 50"
label = "y"
classes = {json.dumps(CLASSES)}
rounds = 4
[columns]
x = {{ range = [-3, 3] }}
"""
# Any text file that Hushfed opens without naming an encoding then gives a warning.
CP1252 = {"PYTHONIOENCODING": "cp1252", "PYTHONWARNDEFAULTENCODING": "1"}


@pytest.fixture
def cp1252(monkeypatch):
    for name, value in CP1252.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def old_sqlite(monkeypatch):
    """New processes load SQLite 3.26."""
    if not (old := os.environ.get("HUSHFED_OLD_SQLITE")):
        pytest.skip("set HUSHFED_OLD_SQLITE to SQLite 3.26's library (see docs/architecture.md)")
    # Python links to functions that 3.26 lacks and Hushfed never calls. The usual one gives those.
    loaded = Path("/proc/self/maps").read_text("utf-8").split()
    usual = next(path for path in loaded if "/libsqlite3.so" in path)
    monkeypatch.setenv("LD_PRELOAD", f"{old} {usual}")
    asked = launcher.run(
        ["-m", "timeit", "-n1", "-r1", "import sqlite3 as s; print(s.sqlite_version)"]
    )
    assert asked.stdout.startswith(b"3.26.")


def hushfed(*arguments, cwd, expect=0):
    """Its stdout and stderr, as bytes."""
    done = launcher.run(["-m", "hushfed", *arguments], cwd=cwd)
    assert done.returncode == expect, done.stderr
    assert b"Traceback" not in done.stderr
    assert b"EncodingWarning" not in done.stderr
    return done.stdout, done.stderr


def write_study(folder):
    found = people(400)
    rows = [
        f"{x},{CLASSES[y == 'yes']}\n" for x, y in zip(found["x"], found["y"].tolist(), strict=True)
    ]
    (folder / "study.toml").write_text(STUDY, "utf-8")
    (folder / "people.csv").write_text("".join(["x,y\n", *rows]), "utf-8")


@pytest.fixture(params=["cp1252", "old_sqlite"])
def machine(request):
    request.getfixturevalue(request.param)
    return {"cp1252": "cp1252", "old_sqlite": "utf-8"}[request.param]


def test_simulate_and_predict(machine, tmp_path):
    write_study(tmp_path)
    said, _ = hushfed("simulate", "study.toml", "--data", "people.csv", "--out", "r", cwd=tmp_path)
    assert {"cp1252": "epsilon = 1", "utf-8": "ε = 1"}[machine] in said.decode(machine)
    assert "Łódź ≥ 50" in (tmp_path / "r" / "report.html").read_text("utf-8")
    hushfed("verify", "r", cwd=tmp_path)

    table, _ = hushfed("predict", "r", "people.csv", cwd=tmp_path)
    rows = list(csv.DictReader(table.decode("utf-8").splitlines()))
    expected = load(tmp_path / "r").predict(tmp_path / "people.csv").tolist()
    assert [row["prediction"] for row in rows] == expected
    assert list(rows[0])[1:] == [f"probability_{name}" for name in CLASSES]


@pytest.mark.long
def test_join_and_train(machine, cluster):
    root, cluster.read_apart = cluster.root, True
    write_study(root)
    cluster.start()
    token, _ = hushfed("invite", "north", "--state", HUB, cwd=root)
    cluster.spawn("north", "join", token.decode(), "--data", "people.csv", "--max-epsilon", 3)
    hushfed("train", "study.toml", "--state", HUB, "--out", "r", cwd=root)
    assert len(load(root / "r").record.history) == 4
    terms = (root / "north.out").read_text(machine)
    assert {"cp1252": "epsilon = 3, delta = ", "utf-8": "ε = 3, δ = "}[machine] in terms

    for command in ("status", "sites"):
        hushfed(command, "--state", HUB, cwd=root)
    for command in ("status", "peers", "budget"):
        said, _ = hushfed(command, "--state", "north", cwd=root)
        assert rb"\u03" not in said
        assert len({len(line) for line in said.splitlines() if line.startswith(b"|")}) <= 1
    budget = json.loads(hushfed("budget", "--json", "--state", "north", cwd=root)[0])
    assert 0 < budget["spent_epsilon"] < 3
    assert "EncodingWarning" not in cluster.log("north") + cluster.log(HUB)


def test_an_error_from_a_site_s_reader_keeps_its_letters(cp1252, tmp_path):
    with pytest.raises(InputError, match=r"Łódź\.csv does not exist"):
        read_apart(TableFile(data=tmp_path / "Łódź.csv"))


def test_a_ledger_that_needs_a_newer_sqlite_is_not_called_damaged(old_sqlite, tmp_path):
    write_study(tmp_path)
    open_site(tmp_path / "site", tmp_path / "people.csv", max_epsilon=1)
    with closing(sqlite3.connect(tmp_path / "site" / "ledger.sqlite")) as database:
        database.executescript(  # as 0.1.0 declared it
            "PRAGMA writable_schema = ON;"
            "UPDATE sqlite_master SET sql = sql || ' STRICT' WHERE name = 'entries'"
        )
    _, said = hushfed("budget", "--state", "site", cwd=tmp_path, expect=3)
    assert b"needs SQLite 3.37 or later, but this Python has 3.26" in said
    assert b"malformed" not in said

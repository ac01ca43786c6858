"""The example app under `flwr run`."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from harness import short_job

import hushfed
from hushfed.dp.ledger import Ledger
from hushfed.task.jobs.table import JOBS, job_for

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "flower"
ROUNDS = 2
SHORTEN = """
from hushfed.task.jobs.table import JOBS

JOBS["train"] = "readmission.short_job:ShortJob"
"""
ISOLATED = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def run_example(app, home, runtime, prefix=()):
    command = [
        *prefix,
        sys.executable,
        Path(__file__).with_name("flower_run.py"),
        runtime,
        app,
        home,
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}  # for benchmarks.scripts
    done = subprocess.run([*command, str(ROUNDS)], env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    assert "is saved in" in done.stdout, done.stdout
    return home / "hushfed-flower"


def counts(path, kind):
    with Ledger(path, create=False) as ledger:
        found = Counter()
        for entry in ledger.entries():
            if entry.kind == kind:
                found[entry.release.purpose] += entry.release.count
        return found


def check_run_and_ledgers(folder):
    (saved,) = (folder / "runs").iterdir()
    run = hushfed.load(saved)
    assert 0.99 < run.epsilon <= 1
    assert (len(run.record.sites), run.study.trust) == (2, "local")  # no node has pinned another
    assert [r.absent for r in run.record.history] == [()] * ROUNDS
    assert np.abs(run.parameters).max() > 0
    planned = {stage.name: stage.attempts for stage in job_for(run.study).stages}
    assert planned["training"] == ROUNDS
    assert counts(folder / "ledger.sqlite", "charge") == planned
    for site in ("site-0", "site-1"):
        assert counts(folder / site / "ledger.sqlite", "reserve") == {"count": 1}
        assert counts(folder / site / "ledger.sqlite", "hold") == planned
        assert counts(folder / site / "ledger.sqlite", "charge") == planned


@pytest.fixture
def app(tmp_path, monkeypatch):
    """Flower takes seconds for each message, so most short stages are left out here."""
    app = shutil.copytree(EXAMPLE, tmp_path / "app")
    shutil.copy(short_job.__file__, app / "readmission")
    with (app / "readmission" / "__init__.py").open("a") as file:
        file.write(SHORTEN)
    monkeypatch.setitem(JOBS, "train", "harness.short_job:ShortJob")
    return app


@pytest.mark.long
def test_the_example_runs_on_a_superlink_with_supernodes(app, tmp_path):
    check_run_and_ledgers(run_example(app, tmp_path, "deployment"))


@pytest.mark.long
def test_the_example_runs_in_flower_s_simulation(app, tmp_path):
    pytest.importorskip("ray")
    if subprocess.run(["sh", "-c", '"$@"', "-", *ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("Ray looks up cloud addresses, and no network namespace can be made for it")
    check_run_and_ledgers(run_example(app, tmp_path, "simulation", ISOLATED))

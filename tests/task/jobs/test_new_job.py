"""A job from outside the package runs everywhere that training does."""

import csv
import json

import numpy as np
import pytest
from harness.cluster import HUB
from support import independent_epsilon
from typer.testing import CliRunner

import hushfed
from hushfed.cli import app
from hushfed.dp.mechanisms.trust import TRUSTS
from hushfed.evidence.verify import verify
from hushfed.task.jobs.table import JOBS

STUDY = {"job": "mean", "columns": {"age": {"range": [0, 100]}}, "epsilon": 3}
AGES = {
    name: np.random.default_rng(0).normal(mean, 10, 2000).round()
    for name, mean in (("north", 40), ("south", 60), ("west", 65))
}


@pytest.fixture(autouse=True)
def in_the_table(monkeypatch):
    monkeypatch.setitem(JOBS, "mean", "harness.mean_job:MeanJob")


def check(folder):
    assert verify(folder).problems == []
    run = hushfed.load(folder)
    assert independent_epsilon(run.releases, run.delta) == pytest.approx(3, rel=5e-3)
    means = {row["site"]: row["mean"] for row in run.tables["means"]}
    truth = {name: ages.mean() for name, ages in AGES.items()}
    assert means == pytest.approx({None: np.mean(list(truth.values()))} | truth, abs=1)
    with (folder / "means.csv").open() as file:
        assert [float(row["mean"]) for row in csv.DictReader(file)] == list(means.values())
    assert f"{means['north']:.2f}" in (folder / "report.html").read_text()
    return run


@pytest.mark.parametrize("trust", TRUSTS)
def test_in_a_simulation(tmp_path, trust):
    sites = {name: {"age": ages} for name, ages in AGES.items()}
    hushfed.simulate(sites, STUDY, trust=trust, seed=0).save(tmp_path)
    with pytest.raises(hushfed.InputError, match="gives no model"):
        check(tmp_path).predict({"age": [1]})


def test_at_the_command_line(tmp_path):
    (tmp_path / "s.toml").write_text('job = "mean"\n[columns]\nage = { range = [0, 100] }')
    (tmp_path / "t.csv").write_text("age\n" + "50\n" * 3000)
    command = ["simulate", str(tmp_path / "s.toml"), "--data", str(tmp_path / "t.csv")]
    command += "--seed", "0", "--out"
    said = CliRunner().invoke(app, [*command, str(tmp_path / "a")]).stdout
    assert "Took a mean across 3 sites in 8 rounds" in said
    printed = json.loads(CliRunner().invoke(app, [*command, str(tmp_path / "b"), "--json"]).stdout)
    assert (printed["job"], printed["means"][0]["mean"]) == ("mean", pytest.approx(50, abs=1))


@pytest.mark.long
def test_over_sockets_and_through_a_crash_under_every_trust_mode(cluster):
    cluster.jobs = {"mean": "harness.mean_job:MeanJob"}
    tables = {name: "age\n" + "\n".join(map(str, ages)) for name, ages in AGES.items()}
    cluster.start(*AGES, data=tables)
    for trust in TRUSTS:
        # The witness counts each sum, and each time that a site adds noise.
        held = cluster.made("north") + (6 if trust == "central" else 12)
        cluster.hold("north", held)
        run = cluster.submit(**STUDY, trust=trust, label=None, classes=None)
        cluster.until(lambda held=held: cluster.made("north") == held)
        cluster.restart(HUB)
        cluster.let_go("north")
        cluster.reaches(run, "finished")
        record = check(cluster.folder(run) / "result").record
        assert 0 < len(record.counted_rounds) < 8  # the round in flight was lost
        assert (record.attempts, set(record.receipts)) == (11, set(AGES))


def test_a_job_that_is_not_in_the_table_is_named():
    with pytest.raises(hushfed.InputError, match=r"job must be one of .* mean, not 'median'"):
        hushfed.simulate({"age": [1, 2]}, STUDY, job="median")

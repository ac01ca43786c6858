"""A deployed run that meets damage, a slow site or an early end."""

import json
import time
import urllib.request

import pytest
from harness.cluster import HUB
from support import attempts_before_rounds, hushfed, hushfed_json, study

from hushfed import load
from hushfed.task.jobs.table import job_for

MODULE = """
import numpy as np

class Flat:
    def initial_parameters(self):
        return np.zeros(2)

    def clipped_sum(self, parameters, inputs, targets, clip):
        return np.zeros(2)

    def predict(self, parameters, inputs):
        return np.zeros((len(inputs), 2))

def make():
    return Flat()
"""


def held_run(cluster, rounds_in, **settings):
    """Under `central`, a run that stands in that round until north is let go."""
    cluster.hold("north", at := attempts_before_rounds(study(**settings)) + rounds_in)
    run = cluster.submit(**settings)
    cluster.until(lambda: cluster.made("north") == at)
    return run


@pytest.mark.long
def test_a_run_is_blocked_until_its_model_is_allowed_and_its_checkpoint_restored(cluster):
    (cluster.root / "mine.py").write_text(MODULE)
    allow = "--allow-model", "mine:make"
    cluster.start("north", terms=("--trust", "central", *allow))

    def restart(*options):
        cluster.kill(HUB)
        cluster.spawn(HUB, "coordinator", "--listen", cluster.address, *options)

    restart(*allow)
    run = held_run(cluster, 20, model="mine:make", rounds=30)
    before = cluster.status(run).epsilon
    restart()
    cluster.let_go("north")
    assert cluster.reaches(run, "blocked", saying="--allow-model").epsilon >= before > 0

    checkpoint = cluster.folder(run) / "checkpoint.safetensors"
    whole = checkpoint.read_bytes()
    checkpoint.write_bytes(whole[:50])
    restart(*allow)
    assert cluster.reaches(run, "blocked", saying="is damaged: restore it").epsilon >= before
    checkpoint.write_bytes(whole)
    cluster.reaches(run, "finished")
    assert len(cluster.record(run)["history"]) == 30


@pytest.mark.long(after=1)
@pytest.mark.parametrize("file", ["outcome.json", "plan.json"])
def test_a_damaged_file_of_an_ended_run_is_named(cluster, file):
    cluster.start("north")
    cluster.reaches(run := cluster.submit(), "finished")
    cluster.kill(HUB)
    path = cluster.folder(run) / file
    path.write_bytes(path.read_bytes()[:20])
    cluster.restart(HUB)
    attach = "train", "--attach", run, "--state", HUB
    if file == "plan.json":
        assert file in hushfed(*attach, cwd=cluster.root, expect=2).stderr
        return
    status = cluster.status(run)
    assert (status.state, file in status.detail) == ("damaged", True)
    assert status.epsilon == status.planned_epsilon
    assert file in hushfed(*attach, cwd=cluster.root).stderr
    assert load(cluster.root / "runs" / run).record.run == run


@pytest.mark.long
def test_a_run_cancelled_early_costs_little_and_its_figures_agree(cluster):
    learned = {"columns": {"x": "number", "colour": "category"}, "rounds": 60}
    cluster.start("north", "south", cap=3)
    run = held_run(cluster, 6, **learned)
    before = cluster.status(run).epsilon
    hushfed("cancel", run, "--state", HUB, cwd=cluster.root)
    cluster.let_go("north")
    status = cluster.reaches(run, "cancelled")
    ended = load(cluster.folder(run) / "result")

    page = cluster.overview().page
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{page.rstrip('/')}/metrics"
    ) as got:
        metrics = got.read().decode()
    assert f'hushfed_run_epsilon{{run="{run}"}} {status.epsilon}' in metrics
    assert before <= status.epsilon == ended.record.history[-1].epsilon

    report = json.loads(ended.files()["report.json"])
    made = {stage["stage"]: stage["made"] for stage in report["measured"]["stages"]}
    assert (made["training"], made["evaluation"]) == (6, 0)
    assert [r["answered"] for r in report["declared"]["receipts"].values()] == [
        sum(made.values())
    ] * 2
    assert report["measured"]["attendance"] == {"north": 5, "south": 5}
    assert "sites_failed" not in report["measured"]["warnings"]  # north was cut short, not late
    assert [stage.name for stage in job_for(ended.study).stages] == list(made)

    cluster.reaches(cluster.submit(**learned), "finished")
    budget = hushfed_json("budget", "--state", "north", cwd=cluster.root)
    cancelled, whole = (entry["share"] for entry in budget["runs"])
    assert 0 < cancelled < whole / 2


@pytest.mark.long
def test_a_site_that_is_always_late_pauses_a_masked_run_until_it_is_restarted(cluster):
    cluster.start("north", "south")
    order, waiting = (cluster.root / f"north.{suffix}" for suffix in ("fault", "waiting"))
    order.write_text("training wait")
    run = cluster.submit(trust="distributed", round_deadline=3)
    for number in (1, 2, 3):
        cluster.until(lambda number=number: cluster.status(run).round == number)
        if number < 3:
            order.write_text("training wait")
        waiting.unlink()
    cluster.reaches(run, "waiting", saying="in 3 attempts running")
    time.sleep(1)  # a chance to go wrong
    assert cluster.status(run).round == 3
    cluster.restart("north")
    cluster.reaches(run, "finished")
    said = hushfed("train", "--attach", run, "--state", HUB, cwd=cluster.root).stdout
    assert "across 2 sites in 7 of 10 rounds" in said
    assert "north in 3 (it did not answer in time)" in said


@pytest.mark.long
@pytest.mark.parametrize("missed", ["away at the end", "cancelled while blocked"])
def test_a_site_that_missed_the_end_frees_its_hold_when_it_is_reached(cluster, missed):
    def held():
        return hushfed_json("budget", "--state", "north", cwd=cluster.root)["share_held"]

    cluster.start("north")
    run = held_run(cluster, 5, rounds=30)
    if missed == "away at the end":
        cluster.kill("north")
    else:
        cluster.kill(HUB)
        (cluster.folder(run) / "checkpoint.safetensors").write_bytes(b"damaged")
        cluster.restart(HUB)
        cluster.reaches(run, "blocked")
    hushfed("cancel", run, "--state", HUB, cwd=cluster.root)
    assert "restore" not in cluster.reaches(run, "cancelled").detail
    assert held() > 0
    cluster.let_go("north")
    if missed == "away at the end":
        assert (
            b"This run was charged"
            not in load(cluster.folder(run) / "result").files()["report.html"]
        )
        cluster.restart("north")
    cluster.until(lambda: held() == 0)

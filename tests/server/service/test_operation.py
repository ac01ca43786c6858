"""Deployed runs, and what an operator meets on the way."""

import json
import re
import resource
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from harness.cluster import HUB
from support import attempts_before_rounds, hushfed, hushfed_json, independent_epsilon, study

from hushfed import load, simulate
from hushfed.protos.admin_pb2 import RunId
from hushfed.task.study.file import study_toml

ROUNDS = 30
HELD = attempts_before_rounds(study()) + 9  # this sum of a site's is in the midst of training


def train(cluster, name="train", **settings):
    (cluster.root / "study.toml").write_text(study_toml(study(rounds=ROUNDS, **settings)))
    cluster.spawn(name, "train", "study.toml", "--out", name, "--json", state=HUB)


def identities(overview):
    return [(site.name, site.state, site.fingerprint) for site in overview.sites]


def held_run(cluster, site="north", **settings):
    """A run that stands in mid-round, until the site is let go or killed."""
    cluster.hold(site, at := cluster.made(site) + HELD)
    run = cluster.submit(rounds=ROUNDS, **settings)
    cluster.until(lambda: cluster.made(site) == at)
    return run


@pytest.mark.long
def test_three_sites_holding_adult_match_the_simulation(cluster, real_tables):
    from sklearn.metrics import roc_auc_score

    header, *rows = (real_tables / "adult-train.csv").read_text().splitlines(keepends=True)
    data = {name: header + "".join(rows[i::3]) for i, name in enumerate(["a", "b", "c"])}
    cluster.read_apart = True
    cluster.start(*data, data=data)
    hushfed("init", "a.csv", "--label", "income", "--out", "study.toml", cwd=cluster.root)
    result = hushfed_json("train", "study.toml", "--state", HUB, "--out", "run", cwd=cluster.root)
    assert independent_epsilon(result["releases"], result["delta"]) <= result["epsilon"] <= 1

    test = real_tables / "adult-test.csv"
    rich = [">50K" in row for row in test.read_text().splitlines()[1:]]
    deployed = load(cluster.root / "run")
    simulated = simulate([cluster.root / f"{name}.csv" for name in data], deployed.study, seed=0)
    ours, theirs = (
        roc_auc_score(rich, run.probabilities(test)[:, 1]) for run in (deployed, simulated)
    )
    print(f"AUC: deployed {ours:.4f}, simulated {theirs:.4f}")
    assert ours == pytest.approx(theirs, abs=0.015)  # a deployment takes no seed
    assert ours > 0.88
    assert deployed.releases == simulated.releases
    assert deployed.record.sites == ("a", "b", "c")
    planned = sum(release["count"] for release in result["releases"])
    (charged,) = {len(cluster.entries(name)) for name in (HUB, *data)}
    assert planned - 2 <= charged <= planned, "only the calibration may end early"


def test_a_run_outlives_train_and_the_coordinator(cluster):
    cluster.start("north")
    before = cluster.overview()
    cluster.hold("north", HELD)
    train(cluster, "first")
    cluster.until(lambda: cluster.made("north") == HELD)
    run = cluster.overview().runs[0].id
    cluster.kill("first")
    cluster.spawn("second", "train", "--attach", run, "--out", "model", "--json", state=HUB)
    spent = cluster.entries(HUB)

    # The site is held, so it cannot come back: the run must wait, and know what it has spent.
    cluster.restart(HUB)
    waiting = cluster.reaches(run, "waiting")
    assert waiting.round == sum(purpose == "training" for _, purpose, _ in spent) > 0
    assert 0 < waiting.epsilon < waiting.planned_epsilon
    cluster.until(lambda: "waiting for sites" in cluster.log("second"))
    cluster.kill(HUB)
    cluster.until(lambda: "coordinator is away" in cluster.log("second"))
    cluster.restart(HUB)
    cluster.let_go("north")

    assert cluster.exit_code("second") == 0
    assert cluster.printed("second")["run"] == load(cluster.root / "model").record.run == run
    charges = cluster.entries(HUB)
    assert charges[:HELD] == spent
    assert len(charges) == sum(r["count"] for r in cluster.printed("second")["releases"])
    after = cluster.overview()
    assert (after.fingerprint, identities(after)) == (before.fingerprint, identities(before))


@pytest.mark.long
def test_a_stopped_coordinator_exits_cleanly_and_its_moved_state_serves_the_same_sites(cluster):
    cluster.start("north")
    run = held_run(cluster)
    cluster.processes[HUB].terminate()
    assert cluster.exit_code(HUB) == 0
    (cluster.root / HUB).rename(cluster.root / "volume")
    (cluster.root / HUB).symlink_to("volume")
    cluster.let_go("north")
    cluster.restart(HUB)
    cluster.reaches(run, "finished")
    assert [r["number"] for r in cluster.record(run)["history"]] == list(range(1, ROUNDS + 1))


@pytest.mark.long
def test_a_dead_site_is_noticed_and_the_run_spends_nothing_until_it_rejoins(cluster):
    cluster.start("north", "south")
    sites = identities(cluster.overview())
    run = held_run(cluster)
    cluster.kill("north")
    cluster.reaches(run, "waiting", saying="north: offline")  # long before the round's deadline
    time.sleep(0.5)  # a chance to go wrong
    assert [len(cluster.entries(name)) for name in (HUB, "north", "south")] == [HELD] * 3

    cluster.let_go("north")
    cluster.restart("north")
    cluster.reaches(run, "finished")
    assert [r["absent"] for r in cluster.record(run)["history"] if r["absent"]] == [["north"]]
    assert cluster.entries("north") == cluster.entries(HUB)
    assert identities(cluster.overview()) == sites

    # With a site to spare, the run goes on without it.
    run = held_run(cluster, min_sites=1)
    cluster.kill("north")
    cluster.reaches(run, "finished")
    assert cluster.record(run)["history"][-1]["absent"] == ["north"]


@pytest.mark.long
def test_a_late_reply_is_dropped(cluster):
    cluster.start("north", "south")
    run = held_run(cluster, round_deadline=2)
    cluster.processes["north"].send_signal(signal.SIGSTOP)
    cluster.reaches(run, "waiting", saying="north")
    _, _, late = cluster.entries("north")[-1]
    cluster.let_go("north")
    cluster.processes["north"].send_signal(signal.SIGCONT)
    cluster.reaches(run, "finished")

    attempts = [attempt for _, purpose, attempt in cluster.entries(HUB) if purpose == "training"]
    history = dict(zip(attempts, cluster.record(run)["history"], strict=True))
    assert "north" in history[late]["absent"]
    assert any(not r["absent"] for attempt, r in history.items() if attempt > late)


def test_cancelling_keeps_the_model_and_the_spending(cluster):
    cluster.start("north")
    run, queued = held_run(cluster), cluster.submit()
    with cluster.administration() as hub:
        hub.Cancel(RunId(id=queued))
    hushfed("cancel", run, "--state", HUB, cwd=cluster.root)
    status = cluster.reaches(run, "cancelled")
    assert 0 < status.epsilon < status.planned_epsilon
    assert not cluster.reaches(queued, "cancelled").has_result

    cluster.let_go("north")
    cluster.restart(HUB)
    cluster.until(cluster.connected)
    result = hushfed_json("train", "--attach", run, "--state", HUB, cwd=cluster.root)
    assert result["epsilon"] == status.planned_epsilon
    assert "cancelled" in load(cluster.root / "runs" / run).record.stopped
    assert len(cluster.entries(HUB)) == len(cluster.entries("north")) == HELD


def test_a_site_keeps_to_its_cap_after_a_restart_and_its_refusal_charges_nobody(cluster):
    def accounts():
        return [
            (cluster.entries(name), cluster.entries(name, "hold"), cluster.made(name))
            for name in (HUB, "north", "south")
        ]

    cluster.start("north", "south", cap={"north": 10, "south": 1.2})
    cluster.reaches(cluster.submit(), "finished")
    spent = accounts()
    cluster.reaches(cluster.submit(), "refused", saying="budget")
    cluster.restart("south")
    train(cluster, min_sites=2)
    assert cluster.exit_code("train") == 3
    assert re.search(r"south.*budget", cluster.log("train"))
    assert "its turn" not in cluster.log("train")
    assert accounts() == spent


@pytest.mark.long
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_stops_releases_until_there_is_room(cluster):
    def room(name, size=resource.RLIM_INFINITY):
        limits = size, resource.RLIM_INFINITY
        resource.prlimit(cluster.processes[name].pid, resource.RLIMIT_FSIZE, limits)

    cluster.start("north")
    run = held_run(cluster)
    room(HUB, 16_000)  # enough for its log, and not for its ledger
    cluster.let_go("north")
    assert "nothing is released" in cluster.reaches(run, "blocked").detail
    told = hushfed("train", "--attach", run, "--state", HUB, cwd=cluster.root, expect=3)
    assert "ledger" in told.stderr
    assert cluster.made(HUB) == cluster.made("north") == HELD

    room("north", 16_000)
    room(HUB)
    cluster.reaches(run, "waiting", saying="north: its ledger is damaged, or its disk is full")
    assert "nothing is released" in cluster.log("north")
    assert cluster.made(HUB) == cluster.made("north") == HELD
    charged = len(cluster.entries(HUB))
    time.sleep(1)  # a chance to go wrong: the plan is offered again and again
    assert len(cluster.entries(HUB)) == charged

    room("north")
    cluster.reaches(run, "finished")
    assert len(cluster.entries("north")) >= cluster.made("north") > HELD


@pytest.mark.long
def test_a_checkpoint_that_cannot_be_written_wastes_no_budget(cluster):
    cluster.start("north")
    cluster.hold("north", 1)
    run = cluster.submit()
    cluster.until(lambda: cluster.made("north"))
    (obstacle := cluster.folder(run) / ".checkpoint.safetensors.draft").mkdir()
    cluster.let_go("north")
    cluster.reaches(run, "blocked", saying="checkpoint")
    time.sleep(2.5)  # a chance to go wrong: it tries again every two seconds
    assert len(cluster.entries(HUB)) == 1
    obstacle.rmdir()
    cluster.reaches(run, "finished")


@pytest.mark.long
def test_a_damaged_ledger_stops_releases(cluster):
    def edit(ledger, change):
        with closing(sqlite3.connect(ledger, isolation_level=None)) as database:
            database.execute(f"UPDATE entries SET count = count {change} WHERE number = 2")

    cluster.start("north")
    run = held_run(cluster)
    for name in (HUB, "north"):
        cluster.kill(name)
    cluster.let_go("north")
    ours, theirs = cluster.folder(run) / "ledger.sqlite", cluster.root / "north" / "ledger.sqlite"
    edit(ours, "+ 1")
    edit(theirs, "+ 1")
    cluster.restart("north")
    assert cluster.exit_code("north") == 3
    assert "hash chain breaks at entry 2" in cluster.log("north")
    edit(theirs, "- 1")
    cluster.restart("north")
    cluster.restart(HUB)
    cluster.until(cluster.connected)
    cluster.reaches(run, "blocked", saying="hash chain breaks at entry 2")
    assert cluster.made("north") == HELD

    edit(ours, "- 1")
    cluster.reaches(run, "finished")
    assert "Traceback" not in cluster.log(HUB) + cluster.log("north")


def test_state_folders_are_private_and_logs_hold_no_secret(cluster):
    cluster.start("north")
    cluster.spawn("hub2", "coordinator", "--listen", "127.0.0.1:0", state=HUB)
    cluster.spawn("north2", "join", state="north")
    for name in ("hub2", "north2"):
        assert cluster.exit_code(name) == 2
        assert "another Hushfed process is using" in cluster.log(name)
    cluster.reaches(cluster.submit(), "finished")

    hub, site = cluster.root / HUB, cluster.root / "north"
    folders = [hub, site, *filter(Path.is_dir, site.rglob("*"))]
    assert {folder.stat().st_mode & 0o777 for folder in folders} == {0o700}
    private = [hub / "authority.pem", hub / "sites.json", *filter(Path.is_file, site.rglob("*"))]
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}

    pems = (
        (hub / "authority.pem").read_text(),
        json.loads((site / "identity.json").read_text())["key"],
    )
    keys = [re.search(r"PRIVATE KEY-----\n.*\n(.*)", pem)[1] for pem in pems]
    holdout = json.loads((site / "policy.json").read_text())["secret"]
    token = cluster.tokens["north"][-40:]  # its key comes last
    said = "".join(p.read_text() for p in cluster.root.iterdir() if p.suffix in (".log", ".out"))
    assert "enrolled north" in said
    assert not [secret for secret in (*keys, holdout, token) if secret in said]
    stored = b"".join(path.read_bytes() for path in hub.rglob("*") if path.is_file())
    assert not [secret for secret in (keys[1], holdout, token) if secret.encode() in stored]
    assert all("message" in json.loads(line) for line in cluster.log(HUB).splitlines())

"""Real sites with default options: confirming peers, approving studies, and seeing the budget."""

import json
import shutil
from statistics import fmean

import pytest
from harness.cluster import HUB
from support import hushfed, hushfed_json, study

import hushfed as api
from hushfed.protos.admin_pb2 import InviteRequest
from hushfed.task.data.records import table_records
from hushfed.task.jobs.train.metrics.exact import exact_metrics
from hushfed.task.study.file import study_toml
from hushfed.task.tables import read_table

SITES = "east", "north", "south"


def at(cluster, name, *arguments, run=hushfed_json, **keywords):
    return run(*arguments, "--state", cluster.root / name, cwd=cluster.root, **keywords)


def write_study(cluster, **settings):
    declared = study(**settings).model_copy(update={"trust": None, "min_sites": None})
    (cluster.root / "study.toml").write_text(study_toml(declared))


def confirm(cluster, names):
    for name in names:
        assert at(cluster, name, "peers", "--confirm", at(cluster, names[0], "peers")["code"])[
            "confirmed"
        ]


def confirmations(cluster):
    return {site.name: site.confirmed for site in cluster.overview().sites}


def test_confirming_the_roster_removes_noise_and_a_new_site_does_not_undo_it(cluster):
    cluster.start(*SITES, terms=())
    told = (cluster.root / "north.out").read_text()
    assert "whatever the coordinator sends" in told
    assert "Columns that studies may use: x, colour, y" in told
    write_study(cluster, title="Who gets sick")
    done = at(cluster, HUB, "train", "study.toml", "--json", run=hushfed)
    first = json.loads(done.stdout)
    assert "1.41 times the noise" in done.stderr
    assert "east, north, south" in done.stderr
    assert (first["trust"], first["observers"]["coordinator"]) == ("local", first["epsilon"])
    assert first["epsilon"] <= 1

    shown = at(cluster, "north", "peers")
    assert ([site["name"] for site in shown["sites"]], shown["confirmed"]) == (list(SITES), False)
    at(cluster, "north", "peers", "--confirm", "1" * 50, expect=3)
    assert set(confirmations(cluster).values()) == {"none"}
    confirm(cluster, SITES)
    assert set(confirmations(cluster).values()) == {"current"}
    done = at(cluster, HUB, "train", "study.toml", "--out", "second", run=hushfed)
    assert "times the noise" not in done.stderr
    assert "Added at least 1/2 of the noise" in (cluster.root / "second/report.html").read_text()
    hushfed("verify", cluster.root / "second", "--signer", shown["sites"][0]["fingerprint"])

    with cluster.administration() as hub:
        token = hub.Invite(InviteRequest(name="west", hours=1)).text
    shutil.copy(cluster.root / "north.csv", cluster.root / "west.csv")
    cluster.spawn("west", "join", token, "--data", "west.csv", "--max-epsilon", 3)
    cluster.until(lambda: "west" in cluster.connected())
    assert confirmations(cluster) == dict.fromkeys(SITES, "earlier") | {"west": "none"}
    at(cluster, "west", "peers", "--confirm", shown["code"], expect=3)
    third = api.load(cluster.root / at(cluster, HUB, "train", "study.toml")["folder"])
    used = {name: receipt.terms.honest for name, receipt in third.record.receipts.items()}
    assert used == dict.fromkeys(SITES, 2) | {"west": 1}

    budget = at(cluster, "west", "budget")
    (run,) = budget["runs"]
    assert (run["title"], run["job"], run["label"], run["columns"]) == (
        "Who gets sick",
        "train",
        "y",
        ["x", "colour"],
    )
    assert run["date"][:10] <= third.record.finished[:10]
    assert budget["room_for"] == int(budget["share_left"] / run["share"])
    lead = at(cluster, "west", "budget", run=hushfed).stdout.splitlines()[0]
    assert lead.endswith(
        f"% of the budget is left: room for {budget['room_for']} more like the last."
    )


@pytest.mark.long
def test_a_site_that_accepts_central_trust_is_told_what_that_means(cluster):
    cluster.start("north")
    assert "its cap does not bind the coordinator" in (cluster.root / "north.out").read_text()
    cluster.reaches(cluster.submit(), "finished")
    cluster.kill("north")
    cluster.spawn("north", "join", "--trust", "distributed")
    exact = "One earlier run gave the coordinator exact sums"
    cluster.until(lambda: exact in (cluster.root / "north.out").read_text())
    assert exact in at(cluster, "north", "budget", run=hushfed).stdout


def test_with_ask_a_study_waits_for_the_operator(cluster):
    cluster.start("north", terms=("--ask", "--trust", "central"))
    for decision, ending in (("decline", "refused"), ("approve", "finished")):
        run = cluster.submit(title="Who gets sick")
        cluster.reaches(run, "waiting", saying="north: its operator has yet to approve")
        shown = at(cluster, "north", "status", run=hushfed).stdout
        for words in (run, "Who gets sick", "x, colour", "300 of 300 rows are usable"):
            assert words in shown
        assert cluster.entries("north", "hold") == []
        at(cluster, "north", decision, run)
        status = cluster.reaches(run, ending)
        assert ("declined" in status.detail) == (decision == "decline")
    assert at(cluster, "north", "status")["waiting"] == []
    at(cluster, "north", "approve", "../policy", expect=2)
    at(cluster, "north", "decline", run, expect=3)


@pytest.mark.long
def test_a_site_restored_on_a_new_machine_finds_itself_behind_its_own_receipt(cluster, monkeypatch):
    cluster.start("north")
    state, backup = cluster.root / "north", cluster.root / "backup"
    shutil.copytree(state, backup)
    cluster.reaches(cluster.submit(), "finished")
    cluster.kill("north")
    shutil.rmtree(state)
    shutil.rmtree(cluster.root / "north.home")
    backup.rename(state)
    cluster.restart(HUB)
    cluster.restart("north")
    assert cluster.exit_code("north") == 3
    assert "this site's last receipt" in cluster.log("north")
    monkeypatch.setenv("XDG_DATA_HOME", str(cluster.root / "north.home"))
    for command in ("budget", "status"):
        assert "has gone back" in at(cluster, "north", command, expect=3)["error"]


@pytest.mark.long
def test_once_confirmed_four_sites_lose_almost_no_accuracy_on_adult(cluster, real_tables):
    header, *rows = (real_tables / "adult-train.csv").read_text().splitlines(keepends=True)
    tables = {f"site-{n}": "".join([header, *rows[n::4]]) for n in range(4)}
    cluster.start(*tables, data=tables, terms=())
    confirm(cluster, list(tables))
    hushfed("init", real_tables / "adult-train.csv", "--label", "income", cwd=cluster.root)
    test = read_table(real_tables / "adult-test.csv")

    def auc(run):
        return exact_metrics(*run.result.fitted(), table_records(test, run.study)[0])["auc"]

    runs = [
        api.load(cluster.root / at(cluster, HUB, "train", "study.toml")["folder"]) for _ in range(3)
    ]
    assert {run.study.trust for run in runs} == {"distributed"}
    files = [cluster.root / f"{name}.csv" for name in tables]
    central = fmean(auc(api.simulate(files, cluster.root / "study.toml", seed=s)) for s in range(5))
    print("distributed", [round(auc(run), 4) for run in runs], "central", round(central, 4))
    # A deployment takes no seed, so this allows for its noise. Seeded runs are held to 0.003.
    assert fmean(map(auc, runs)) > central - 0.006

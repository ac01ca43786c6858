"""A deployment driven from Python and from a real notebook kernel; and a site's copy of a run."""

import json
import re

import pytest
from harness.cluster import HUB, Cluster
from jupyter_client.manager import KernelManager
from support import hushfed as command
from support import hushfed_json, people, study

import hushfed
from hushfed.evidence.verify import verify
from hushfed.protos.messages import Failure
from hushfed.task.study.file import study_toml

SITES = "north", "south"
STUDY = study(rounds=8, round_deadline=600, min_sites=None)


@pytest.fixture(scope="module")
def deployed():
    with Cluster() as cluster:
        cluster.start(*SITES)
        yield cluster


@pytest.fixture(scope="module")
def hub(deployed):
    return hushfed.connect(deployed.root / HUB)


@pytest.fixture(scope="module")
def at_north(hub):
    return hub.train(STUDY, only_sites=["north"], title="North alone")


def test_it_gives_what_the_commands_give(deployed, hub, at_north, tmp_path):
    state = "--state", hub.state
    assert hub.sites() == hushfed_json("sites", *state)["sites"]
    assert [site["fits"] for site in hub.sites(STUDY)] == ["yes", "yes"]
    assert hub.runs() == hushfed_json("status", *state)["runs"]
    printed = hushfed_json("train", "--attach", at_north.record.run, *state, cwd=tmp_path)
    assert printed.pop("folder")
    assert printed == json.loads(json.dumps(at_north.summary()))
    at_north.save(tmp_path / "saved")
    assert not verify(tmp_path / "saved", [deployed.overview().fingerprint]).problems
    assert at_north.predict(people(5)).shape == (5,)


@pytest.mark.parametrize("by_id", [False, True])
def test_a_run_is_scored_at_another_site(hub, at_north, by_id):
    run = at_north.record.run if by_id else at_north
    scores = hub.train(job="evaluate", run=run, only_sites=["south"])
    assert (scores.record.sites, scores.study.scored.run) == (("south",), at_north.record.run)


def test_errors_name_their_cause(hub, monkeypatch):
    with pytest.raises(hushfed.InputError, match="seed"):
        hub.train(STUDY, seed=0)
    with pytest.raises(hushfed.InputError, match="there is no run"):
        hub.attach("0" * 16)
    for call in (hub.attach, hub.cancel):
        with pytest.raises(hushfed.InputError, match="the run's id, not a dict"):
            call({"id": "0" * 16})
    with pytest.raises(hushfed.Refused) as refusal:
        hub.train(STUDY, epsilon=50, only_sites="north")
    assert refusal.value.reasons == {"north": Failure.BUDGET.reason}
    assert str(refusal.value) == hub.runs()[-1]["detail"]
    with pytest.raises(hushfed.InputError, match="is a run's id; give its folder"):
        hushfed.simulate(job="evaluate", run="0" * 16)
    hub.cancel(waiting := hub.submit(STUDY, min_sites=3))
    with pytest.raises(hushfed.Refused, match="has no result"):
        hub.attach(waiting)
    monkeypatch.setenv("HUSHFED_STATE", str(hub.state.with_name("north")))
    with pytest.raises(hushfed.InputError, match="a site's state folder"):
        hushfed.connect()


def test_a_site_fetches_only_a_run_that_it_took_part_in(deployed, at_north, tmp_path):
    def fetch(site, run, **expected):
        return command("fetch", run, "--state", deployed.root / site, cwd=tmp_path, **expected)

    run = at_north.record.run
    refusals = [fetch(*asked, expect=3).stderr for asked in (("south", run), ("north", "0" * 16))]
    assert refusals[0] == refusals[1]
    assert not (tmp_path / "runs").exists()
    assert "Trained a model" in fetch("north", run).stdout
    assert hushfed.load(tmp_path / "runs" / run).files() == at_north.files()


@pytest.mark.long(after=1)
@pytest.mark.parametrize(
    ("fault", "message"),
    [("edited", "does not verify"), ("swapped", "another run"), ("odd name", "not a run folder")],
)
def test_a_site_keeps_nothing_else_that_the_coordinator_sends(
    deployed, hub, at_north, tmp_path, fault, message
):
    run = hub.train(STUDY, epsilon=0.5).record.run
    result = deployed.folder(run) / "result"
    changes = {"edited": {"history.csv": b"round\n"}, "odd name": {"..\\run.bat": b"x"}}
    for name, content in changes.get(fault, at_north.files()).items():
        (result / name).write_bytes(content)
    done = command("fetch", run, "--state", deployed.root / "north", cwd=tmp_path, expect=3)
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_notebook_shows_progress_and_then_the_summary(hub, tmp_path):
    (tmp_path / "study.toml").write_text(study_toml(STUDY.replace(rounds=40)))
    hostile = {"age": [1.0, 2.0] * 500, "<b>$a$</b>": [0, 0, 1, 1] * 250, "y": [0, 1] * 500}
    cells = [
        f"import hushfed; hushfed.connect({str(hub.state)!r}).train('study.toml')",
        f"hushfed.simulate({hostile}, label='y', job='describe')",
    ]
    kernel = KernelManager(transport="ipc", ip=str(hub.state.with_name("kernel")))
    kernel.start_kernel(cwd=tmp_path)
    client = kernel.blocking_client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        for cell, action in zip(cells, ("Trained a model", "Described"), strict=True):
            messages = []
            reply = client.execute_interactive(cell, output_hook=messages.append, timeout=120)
            assert reply["content"]["status"] == "ok", reply
            *bars, gone, summary = (
                m["content"]["data"] for m in messages if "data" in m["content"]
            )
            assert re.match(r"<progress .*ε so far \d", bars[1]["text/html"])
            assert gone == {"text/plain": ""}
            assert re.match(f"<div><p>{action}.*Privacy: ε = ", summary["text/html"])
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert "<td>&lt;b&gt;<span>$</span>a<span>$</span>&lt;/b&gt;" in summary["text/html"]


def test_a_site_that_is_given_a_revoked_one_s_name_gets_none_of_its_runs(deployed, hub, tmp_path):
    run = hub.train(STUDY, epsilon=0.5, only_sites=["south"]).record.run
    command("revoke", "south", "--state", hub.state)
    token = command("invite", "south", "--state", hub.state).stdout.strip()
    deployed.spawn("newcomer", "join", token, "--data", "north.csv", "--max-epsilon", 1)
    deployed.until(lambda: "south" in deployed.connected())
    done = command("fetch", run, "--state", deployed.root / "newcomer", cwd=tmp_path, expect=3)
    assert "no result of that run for this site" in done.stderr

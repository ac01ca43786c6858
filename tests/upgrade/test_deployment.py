"""A deployment that 0.1.0 was serving when it was killed, started again with the current code."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from harness.cluster import ENDINGS, HUB
from upgrade.deployment import SITES, Deployment
from upgrade.versions import current, write_patients

import hushfed

pytestmark = pytest.mark.long
each_site = pytest.mark.parametrize("site", SITES)


@pytest.fixture(scope="session")
def before(old_deployment):
    return old_deployment[1]


@pytest.fixture(scope="session")
def upgraded(once, old_deployment):
    """The deployment's files once its queue is empty, and what was seen on the way."""
    state, before = old_deployment

    def upgrade(folder):
        with Deployment(current) as cluster:
            # Back where it was: a site knows its table and its state folder by their paths.
            cluster.root = cluster.root.rename(Path(before["root"]))
            shutil.copytree(state, cluster.root, dirs_exist_ok=True)
            cluster.address = before["address"]
            for name in SITES:
                cluster.spawn(name, "join")
            seen = {"terms": {name: cluster.ready(name) for name in SITES}}
            # Before the coordinator is up, and so before the queued run can spend.
            seen["budgets"] = {name: cluster.ask("budget", state=name) for name in SITES}
            cluster.open_hub()
            seen["fingerprints"] = cluster.fingerprints()

            def all_ended():
                runs = {run["id"]: run for run in cluster.ask("status")["runs"]}
                return all(run["state"] in ENDINGS for run in runs.values()) and runs

            seen["statuses"] = cluster.until(all_ended)
            seen["fetched"] = {
                kind: cluster.ask("train", "--attach", before["runs"][kind], "--out", kind)
                for kind in ("finished", "killed")
            }
            seen["fetched"]["new"] = cluster.ask("train", "study.toml", "--out", "new")
            cluster.stop()
            seen["reserved"] = {name: cluster.entries(name, "reserve") for name in SITES}
            seen["answered"] = {name: cluster.entries(name) for name in SITES}
            seen["last_budgets"] = {name: cluster.ask("budget", state=name) for name in SITES}
            cluster.copy_to(folder / "state")
            return seen

    folder, seen = once("upgraded", upgrade)
    return folder / "state", seen


@pytest.fixture(scope="session")
def after(upgraded):
    return upgraded[1]


@pytest.fixture(scope="session")
def cancelled(once, old, old_deployment):
    """The run folder that 0.1.0 itself makes of the killed run's checkpoint, on cancelling it."""
    state, before = old_deployment

    def cancel(folder):
        with Deployment(old) as cluster:
            shutil.copytree(state, cluster.root, dirs_exist_ok=True)
            cluster.open_hub()
            cluster.ask("cancel", before["runs"]["killed"])
            killed = cluster.folder(before["runs"]["killed"])
            cluster.until((killed / "outcome.json").exists)
            shutil.copytree(killed / "result", folder / "run")

    return once("cancelled", cancel)[0] / "run"


def verifies_as_signed_by_all(folder, before):
    signers = (f"--signer={fingerprint}" for fingerprint in before["fingerprints"].values())
    return current.json("verify", folder, *signers, cwd=folder.parent)["ok"]


def runs_in(budget):
    return [run["run"] for run in budget["runs"]]


def of_run(run, entries):
    return [entry for entry in entries if entry[0].startswith(run)]


def test_the_sites_reconnect_and_everyone_has_the_same_fingerprint(before, after):
    assert after["fingerprints"] == before["fingerprints"]


@each_site
def test_a_site_keeps_its_identity_cap_and_terms(before, after, site):
    terms = before["terms"][site]
    assert {key: after["terms"][site].get(key) for key in terms} == terms


@each_site
def test_a_site_s_budget_lists_the_same_runs_and_has_no_more_left(before, after, site):
    was, now = before["budgets"][site], after["budgets"][site]
    assert runs_in(now) == runs_in(was) == [before["runs"]["finished"], before["runs"]["killed"]]
    assert 0 < now["share_left"] <= was["share_left"] < 1


@each_site
def test_later_runs_add_to_what_a_site_had_spent(before, after, site):
    was, last = before["budgets"][site], after["last_budgets"][site]
    later = [run for run in runs_in(last) if run != before["runs"]["queued"]]
    assert later == [*runs_in(was), after["fetched"]["new"]["run"]]
    assert last["share_left"] < was["share_left"]


def test_the_killed_run_ends_with_its_model_so_far_and_verifies(upgraded, before, after):
    assert after["fetched"]["killed"]["rounds"] == before["rounds_saved"]
    status = after["statuses"][before["runs"]["killed"]]
    assert status["state"] != "finished", "it did not train on"
    assert "upgraded" in status["detail"]
    assert verifies_as_signed_by_all(upgraded[0] / "killed", before)


def test_the_killed_run_has_the_model_that_0_1_0_would_give(old, upgraded, cancelled, tmp_path):
    ended = upgraded[0] / "killed"
    was, now = hushfed.load(cancelled), hushfed.load(ended)
    encoding = was.result.facts.encoding
    assert (list(encoding.numbers), list(encoding.categories)) == (["age"], ["ward"])
    assert now.result.facts.encoding == encoding
    assert now.parameters.tolist() == was.parameters.tolist()
    write_patients(tmp_path / "new.csv", 60, seed=9, gaps=True)
    predicted = old.hushfed("predict", cancelled, "new.csv", cwd=tmp_path)
    assert len(set(predicted.splitlines())) > 10, "the old model should depend on its inputs"
    assert current.hushfed("predict", ended, "new.csv", cwd=tmp_path) == predicted


@each_site
def test_the_killed_run_is_not_reserved_a_second_time(before, after, site):
    run = before["runs"]["killed"]
    assert of_run(run, after["reserved"][site]) == of_run(run, before["reserved"][site]) != []


@each_site
def test_a_site_forgets_no_answer_and_gives_none_twice(before, after, site):
    was, now = before["answered"][site], after["answered"][site]
    assert now[: len(was)] == was
    assert max(Counter((run, attempt) for run, _, attempt in now).values()) == 1


def test_the_finished_run_is_fetched_unchanged_and_verifies(upgraded, before, after):
    fetched, original = upgraded[0] / "finished", upgraded[0] / "signed"
    assert after["statuses"][before["runs"]["finished"]]["state"] == "finished"
    for name in ("run.json", "model.safetensors", "seal.json"):
        assert (fetched / name).read_bytes() == (original / name).read_bytes()
    assert verifies_as_signed_by_all(fetched, before)


def test_the_queued_run_is_planned_anew_and_finishes(before, after):
    assert after["statuses"].keys() == set(before["runs"].values())
    assert after["statuses"][before["runs"]["queued"]]["state"] == "finished"


def test_its_runs_show_their_job_trust_and_sites(before, after):
    for kind in ("finished", "killed", "queued"):
        status = after["statuses"][before["runs"][kind]]
        assert (status["job"], status["trust"]) == ("train", "central")
        assert (status["first_sites"], status["site_count"]) == (list(SITES), 2)


def test_a_new_run_trains_at_both_sites_and_verifies(upgraded, before, after):
    run = after["fetched"]["new"]
    assert (sorted(run["sites"]), run["rounds"]) == (list(SITES), 10)
    assert verifies_as_signed_by_all(upgraded[0] / "new", before)


def test_no_process_meets_an_internal_error(upgraded):
    for name in (HUB, *SITES):
        assert "Traceback" not in (upgraded[0] / f"{name}.log").read_text()

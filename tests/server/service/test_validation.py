"""Real sites: a model is trained at two of them, and validated at the third."""

import pandas as pd
import pytest
from harness.cluster import HUB
from harness.validation import WARDS, Truth, hospitals, saved_run, settings
from support import hushfed, hushfed_json

import hushfed as api
from hushfed.task.study.file import study_toml


def start(cluster, **keywords):
    sites = hospitals("common", 6000, 0)
    files = {name: pd.DataFrame(table).to_csv(index=False) for name, table in sites.items()}
    cluster.start(*sites, data=files, cap=30, **keywords)
    return sites, {"cwd": cluster.root}, ("--state", cluster.root / HUB)


def test_train_at_two_sites_and_validate_at_the_third(cluster):
    sites, here, state = start(cluster, terms=("--max-rows", 4000))
    study = api.Study(**settings("common"), epsilon=4, rounds=10, screening="off")
    (cluster.root / "study.toml").write_text(study_toml(study))
    train = "train", "study.toml", *state

    assert "did you mean 'east'" in hushfed(*train, "--site", "est", **here, expect=2).stderr
    assert not cluster.overview().runs
    trained = hushfed_json(*train, "--site", "east", "--site", "north", "--out", "model", **here)
    assert (trained["sites"], trained["left_out"]) == (["east", "north"], {})
    assert cluster.entries("south") == cluster.entries("south", "reserve") == []

    before = cluster.entries("east")
    evaluate = "train", *state, "--job", "evaluate", "--run", "model"
    assert "list the groups" in hushfed(*evaluate, "--by", "ward", **here, expect=2).stderr
    done = hushfed(*evaluate, "--site", "south", "--epsilon", 4, "--out", "scores", **here)
    assert "roster" not in done.stderr
    model, scores = (api.load(cluster.root / name) for name in ("model", "scores"))
    assert (scores.record.sites, scores.record.left_out) == (("south",), {})
    assert scores.study.scored.result == model.record.receipts["east"].result
    assert cluster.entries("east") == before
    auc = Truth(model, {"south": sites["south"]}).of({"group": None, "site": None, "metric": "auc"})
    assert scores.metrics["private"]["auc"]["value"] == pytest.approx(auc, abs=0.08)
    (cluster.root / "model").rename(cluster.root / "gone")
    hushfed("verify", "scores", **here)

    hushfed("revoke", "south", *state, **here)
    assert "is revoked" in hushfed(*train, "--site", "south", **here, expect=2).stderr


@pytest.mark.long
def test_an_evaluation_is_planned_without_a_run_and_outlives_its_coordinator(cluster):
    _, here, state = start(cluster)
    saved_run("common").save(cluster.root / "model")
    (cluster.root / "study.toml").write_text(
        'job = "evaluate"\nby = "ward"\nepsilon = 8\nonly_sites = ["east", "north"]\n'
        f"[columns]\nward = {{ categories = {list(WARDS)} }}"
    )
    planned = hushfed_json("plan", "study.toml", *state, **here)["releases"]
    listed = hushfed_json("sites", "study.toml", *state, **here)["sites"]
    assert [site["fits"] for site in listed if site["name"] == "south"] == [None]

    cluster.hold("east", 14)  # in the second round
    run = hushfed_json("train", "study.toml", *state, "--run", "model", "--detach", **here)["run"]
    cluster.until(lambda: cluster.made("east") == 14)
    cluster.kill(HUB)
    cluster.let_go("east")
    given = cluster.folder(run) / "given.safetensors"
    given.rename(cluster.root / "aside")
    cluster.restart(HUB)
    cluster.reaches(run, "blocked", saying="given.safetensors")
    (cluster.root / "aside").rename(given)
    cluster.reaches(run, "finished")
    found = hushfed_json("train", "--attach", run, *state, "--out", "scores", **here)
    assert found["releases"] == planned
    assert found["stages"][-1]["made"] == 3
    assert found["metrics"]["private"]["people"]["value"] == pytest.approx(5100, abs=60)
    assert {row["group"] for row in found["performance"]} >= set(WARDS)
    hushfed("verify", "scores", **here)

"""Studies that 0.1.0 wrote: with `init`, and into its run folders."""

import tomllib

import pytest
from upgrade.versions import current

pytestmark = pytest.mark.parametrize(
    "file",
    ["linear.toml", *(f"{name}/study.toml" for name in ("linear", "mlp", "regression", "options"))],
    ids=["init", "linear", "mlp", "regression", "options"],
)


@pytest.mark.long(after=1)
def test_it_still_trains_with_every_setting_kept(old_simulations, file, tmp_path):
    study, data = old_simulations / file, old_simulations / "patients.csv"
    run = current.json(
        "simulate", study, "--data", data, "--rows-are-people", "--out", "run", cwd=tmp_path
    )
    before = tomllib.loads(study.read_text())
    after = tomllib.loads((tmp_path / "run" / "study.toml").read_text())
    assert 0.99 * before["epsilon"] <= run["epsilon"] <= before["epsilon"]
    assert run["rounds"] == before.get("rounds", 200)
    assert list(after["columns"]) == list(before.pop("columns"))
    before.pop("format", None)
    assert {key: after.get(key) for key in before} == before


@pytest.mark.long(after=1)
def test_it_is_still_planned_to_its_budget(old_simulations, file, tmp_path):
    study = tomllib.loads((old_simulations / file).read_text())
    plan = current.json("plan", old_simulations / file, cwd=tmp_path)
    assert 0.99 * study["epsilon"] <= plan["epsilon"] <= study["epsilon"]
    assert plan["accounting"] == study.get("accounting", "pld")
    (training,) = (release for release in plan["releases"] if release["purpose"] == "training")
    assert training["count"] == study.get("rounds", 200)
    assert training["sampling_rate"] == study.get("sampling_rate", 0.1)

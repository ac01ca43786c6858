"""Run folders that 0.1.0 wrote."""

import json
import shutil

import pytest
from upgrade.versions import OLD_VERSION, current

import hushfed

SIMULATED = "linear", "mlp", "regression", "options"
LOAD = """
import json, sys
import hushfed

def facts(run):
    found = {key: getattr(run, key) for key in ("epsilon", "metrics", "releases")}
    return found | {"parameters": run.parameters.tolist(), "dtype": str(run.parameters.dtype)}

print(json.dumps({name: facts(hushfed.load(name)) for name in sys.argv[1:]}))
"""

pytestmark = [pytest.mark.long, pytest.mark.parametrize("name", [*SIMULATED, "signed"])]


@pytest.fixture(scope="session")
def stored(once, old, old_simulations, old_deployment):
    """A folder with every run in it, and what 0.1.0 loads from each."""

    def make(folder):
        for name in SIMULATED:
            shutil.copytree(old_simulations / name, folder / name)
        shutil.copytree(old_deployment[0] / "signed", folder / "signed")
        return json.loads(old.python("-c", LOAD, *SIMULATED, "signed", cwd=folder))

    return once("runs", make)


@pytest.fixture
def folder(stored, name, tmp_path):
    """A copy of the run, which the test may change."""
    copy = shutil.copytree(stored[0] / name, tmp_path / name)
    record = json.loads((copy / "run.json").read_text())
    assert (record["format"], record["versions"]["hushfed"]) == (1, OLD_VERSION)
    return copy


@pytest.fixture
def verify(name, old_deployment, tmp_path):
    signers = old_deployment[1]["fingerprints"].values() if name == "signed" else ()
    options = [f"--signer={fingerprint}" for fingerprint in signers]
    return lambda folder, expect=0: current.json(
        "verify", folder, *options, cwd=tmp_path, expect=expect
    )


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def assert_same(run, before):
    assert run.epsilon == before["epsilon"]
    assert run.metrics == before["metrics"]
    assert run.releases == before["releases"]
    assert run.parameters.tolist() == before["parameters"]
    assert str(run.parameters.dtype) == before["dtype"]


def test_predict_prints_the_same_bytes(old, old_simulations, folder, tmp_path):
    command = "predict", folder, old_simulations / "new.csv"
    before = old.hushfed(*command, cwd=tmp_path)
    assert len(set(before.splitlines())) > 10, "the old model should depend on its inputs"
    assert current.hushfed(*command, cwd=tmp_path) == before


def test_it_verifies_and_is_left_as_it_was(folder, verify, stored, name):
    found = verify(folder)
    assert found["ok"]
    assert found["epsilon"] == pytest.approx(stored[1][name]["epsilon"], rel=0.005)
    assert contents(folder) == contents(stored[0] / name)


def test_it_loads_with_the_same_epsilon_metrics_releases_and_parameters(folder, stored, name):
    assert_same(hushfed.load(folder), stored[1][name])


def test_saved_again_it_is_the_same_run_and_verifies(folder, verify, stored, name, tmp_path):
    hushfed.load(folder).save(tmp_path / "again")
    assert verify(tmp_path / "again")["ok"]
    assert_same(hushfed.load(tmp_path / "again"), stored[1][name])


def test_its_report_is_written_again_and_it_still_verifies(folder, verify, tmp_path):
    reports = folder / "report.html", folder / "report.json"
    for report in reports:
        report.write_text("")
    current.hushfed("report", folder, cwd=tmp_path)
    run = json.loads((folder / "run.json").read_text())["run"]
    assert all(run in report.read_text() for report in reports)
    assert verify(folder)["ok"]


def test_a_flipped_weight_fails_verify(folder, verify):
    weights = folder / "model.safetensors"
    content = bytearray(weights.read_bytes())
    content[-1] ^= 0x80  # the last weight's sign
    weights.write_bytes(content)
    found = verify(folder, expect=3)
    assert not found["ok"]
    assert any("model.safetensors" in problem for problem in found["problems"])

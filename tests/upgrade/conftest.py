"""Release 0.1.0, and what it stored. Each is made once, however many workers run the tests."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock
from upgrade.deployment import make_with_0_1_0
from upgrade.versions import CHECKOUT, OLD_COMMIT, OLD_VERSION, Version, write_patients

COLUMNS = '[columns]\nage = "number"\nward = "category"\nadmitted = "date"\n'
STUDIES = {
    "linear": None,  # the one that `init` writes
    "mlp": f"""
label = "severity"
classes = ["low", "medium", "high"]
model = "mlp"
hidden = [6, 4]
{COLUMNS}""",
    "regression": f"""
label = "cost"
task = "regression"
{COLUMNS}""",
    "options": """
label = "readmitted"
classes = ["no", "yes"]
unit = "patient"
class_weights = "balanced"
trust = "local"
adaptive_clipping = true
clip_quantile = 0.7
accounting = "rdp"
delta = 1e-7
optimizer = "sgd"
momentum = 0.5
sampling_rate = 0.25
holdout = 0.2

[columns]
age = { range = [18, 100] }
ward = { categories = ["general", "surgery"] }
admitted = { kind = "date", range = [2022-01-01, 2026-01-01] }
""",
}


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, make)` is a folder, and the JSON that `make(folder)` returned on filling it."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent

    def made(name, make):
        folder, facts = shared / f"upgrade-{name}", shared / f"upgrade-{name}.json"
        with FileLock(shared / f"upgrade-{name}.lock"):
            if not facts.exists():
                shutil.rmtree(folder, ignore_errors=True)  # from a try that failed
                folder.mkdir()
                facts.write_text(json.dumps(make(folder)))
        return folder, json.loads(facts.read_text())

    return made


@pytest.fixture(scope="session")
def old(once):
    if not shutil.which("git"):
        pytest.skip(f"needs git, to get release {OLD_VERSION}")
    git = "git", "-C", CHECKOUT
    if subprocess.run([*git, "cat-file", "-e", OLD_COMMIT], capture_output=True).returncode:
        pytest.skip(f"needs a clone with commit {OLD_COMMIT}, which is release {OLD_VERSION}")

    def extract(folder):
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, "release.tar")
            subprocess.run([*git, "archive", "--output", archive, OLD_COMMIT], check=True)
            subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
        metadata = folder / f"hushfed-{OLD_VERSION}.dist-info" / "METADATA"
        metadata.parent.mkdir()
        metadata.write_text(f"Metadata-Version: 2.1\nName: hushfed\nVersion: {OLD_VERSION}\n")

    return Version(once("release", extract)[0].resolve())


@pytest.fixture(scope="session")
def old_simulations(once, old):
    """A folder with tables, and for each name in STUDIES, NAME.toml and the run folder NAME."""

    def make(folder):
        write_patients(folder / "patients.csv", 3000, seed=0)
        write_patients(folder / "new.csv", 60, seed=1, gaps=True)
        unused = (f"--ignore={column}" for column in ("patient", "severity", "cost"))
        options = "--label", "readmitted", *unused, "--out", "linear.toml"
        old.hushfed("init", "patients.csv", *options, cwd=folder)
        for name, study in STUDIES.items():
            if study:
                (folder / f"{name}.toml").write_text(study)
            data = "--data", "patients.csv", "--test", "new.csv", "--sites", 2
            settings = "--epsilon", 4, "--rounds", 20, "--out", name
            old.hushfed("simulate", f"{name}.toml", *data, *settings, cwd=folder)

    return once("simulations", make)[0]


@pytest.fixture(scope="session")
def old_deployment(once, old):
    """The state of a deployment as 0.1.0 left it, and the facts about it. Change only copies."""
    folder, facts = once("deployment", lambda folder: make_with_0_1_0(old, folder))
    return folder / "state", facts

"""What each command keeps private or refuses, one case at a time."""

import hashlib
import json
import logging
import uuid
from pathlib import Path

import pandas as pd
import pytest
from support import DECLARED, people
from typer.testing import CliRunner

import hushfed
from hushfed.cli import app
from hushfed.protos.admin_pb2 import InviteRequest

ROWS = 600
USUAL = {"x": 0.5, "colour": "red", "y": "yes", "hospital": "north"}
IDS = {
    "patient_id": [n // 10 for n in range(ROWS)],
    "k": [str(uuid.UUID(bytes=hashlib.sha256(bytes(n // 30)).digest()[:16])) for n in range(ROWS)],
}
WRITERS = {
    "init": ("init", "t.csv", "--label", "y"),
    "simulate": ("simulate", "--data", "t.csv", "--label", "y", "--rounds", "1", "--epsilon", "8"),
}


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `hushfed` in this process, in an empty folder."""
    logger = logging.getLogger("hushfed")
    for name in ("handlers", "propagate"):  # which every command replaces
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False)


def patients(**columns):
    return pd.DataFrame(people(ROWS) | {"hospital": ["north", "south"] * (ROWS // 2)} | columns)


@pytest.mark.parametrize(
    ("arguments", "odd"),
    [
        pytest.param(WRITERS["init"], {"y": "kuru"}, id="init-class"),
        pytest.param(WRITERS["init"], {"kuru": 1.5}, id="init-column"),
        pytest.param(WRITERS["simulate"], {"y": "kuru"}, id="simulate-class"),
        pytest.param(WRITERS["simulate"], {"kuru": 1.5}, id="simulate-column"),
        pytest.param(
            (*WRITERS["simulate"], "--site-column", "hospital"),
            {"hospital": "kuru"},
            id="simulate-site",
        ),
    ],
)
def test_a_name_that_one_person_brings_is_in_no_file(command, tmp_path, arguments, odd):
    pd.concat([patients(), pd.DataFrame([USUAL | odd])]).to_csv("t.csv", index=False)
    assert command(*arguments, "--out", "out").exit_code == 0
    out = tmp_path / "out"
    written = sorted(out.iterdir()) if out.is_dir() else [out]
    assert [path.name for path in written if b"kuru" in path.read_bytes()] == []


@pytest.mark.parametrize("column", IDS)
@pytest.mark.parametrize("name", ["init", "simulate", "check"])
def test_a_command_stops_at_an_id_that_repeats(command, name, column):
    patients(**{column: IDS[column]}).to_csv("t.csv", index=False)
    Path("s.toml").write_text('label = "y"\nclasses = ["no", "yes"]\ncolumns = { x = "number" }')
    done = command(*WRITERS.get(name, ("check", "s.toml", "--data", "t.csv")))
    assert done.exit_code == 2
    assert f"--unit {column}" in done.stderr
    assert "--rows-are-people" in done.stderr


def test_join_stops_at_an_id_that_repeats(cluster):
    cluster.start()
    patients(patient_id=IDS["patient_id"]).to_csv(cluster.root / "t.csv", index=False)
    with cluster.administration() as hub:
        token = hub.Invite(InviteRequest(name="north", hours=1)).text
    cluster.spawn("north", "join", token, "--data", "t.csv", "--max-epsilon", 3)
    site = cluster.processes["north"]
    cluster.until(lambda: site.poll() is not None or cluster.connected())
    assert (site.poll(), cluster.connected()) == (2, set())
    assert "--unit patient_id" in cluster.log("north")
    assert "--rows-are-people" in cluster.log("north")


def test_join_lists_the_columns_that_it_offers(cluster):
    table = patients(mrn=[f"M{n:04}" for n in range(ROWS)]).to_csv(index=False)
    cluster.start("north", data={"north": table}, terms=())
    told = (cluster.root / "north.out").read_text()
    assert "x, colour, y, hospital\n" in told
    assert "mrn" not in told


@pytest.fixture(scope="module")
def run():
    return hushfed.simulate(people(200), label="y", columns=DECLARED, rounds=3)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("study.toml", "rounds = 3", "rounds = 2"), ("history.csv", ",0.", ",0.0")],
)
def test_verify_finds_a_contradiction_that_was_sealed_and_reported_anew(
    command, tmp_path, run, name, old, new
):
    run.save(folder := tmp_path / "run")
    assert command("verify", "run").exit_code == 0
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new, 1))
    seal = json.loads((folder / "seal.json").read_text())
    seal["hashes"][name] = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    (folder / "seal.json").write_text(json.dumps(seal))
    command("report", "run")  # so that a stale report cannot be what gives it away
    done = command("verify", "run")
    assert done.exit_code == 3
    assert f"{name} does not say what run.json does" in done.stdout


def test_load_refuses_weights_with_one_flipped_bit(tmp_path, run):
    run.save(tmp_path)
    weights = bytearray((tmp_path / "model.safetensors").read_bytes())
    weights[-8] ^= 1
    (tmp_path / "model.safetensors").write_bytes(weights)
    with pytest.raises(hushfed.InputError, match="not the file that was sealed"):
        hushfed.load(tmp_path)

"""`verify` on a real deployment's folder, changed by an outsider or by the coordinator itself."""

import json
import shutil

import pytest
from harness.cluster import HUB, Cluster
from support import DECLARED, hushfed, hushfed_json, people

import hushfed as api
from hushfed.evidence.verify import verify
from hushfed.protos.keys import fingerprint, load_key, new_key, signed
from hushfed.task.protocol.receipt import Receipt, Seal
from hushfed.task.results.folder import hashes

SEALED = "run.json", "model.safetensors", "ledger.jsonl", "study.toml", "history.csv"


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with Cluster() as cluster:
        cluster.start("north", "south")
        cluster.reaches(run := cluster.submit(), "finished")
        folder = shutil.copytree(
            cluster.folder(run) / "result", tmp_path_factory.mktemp("a") / "run"
        )
        return (
            folder,
            load_key((cluster.root / HUB / "authority.pem").read_bytes()),
            cluster.overview(),
        )


@pytest.fixture
def folder(deployed, tmp_path):
    return shutil.copytree(deployed[0], tmp_path / "run")


def reseal(folder, key):
    seal = Seal(hashes=hashes({name: (folder / name).read_bytes() for name in SEALED}))
    content = seal.model_dump() | {"signature": key and signed(key, seal.statement())}
    (folder / "seal.json").write_text(json.dumps(content))


def edit(folder, change):
    record = json.loads((folder / "run.json").read_text())
    change(record)
    (folder / "run.json").write_text(json.dumps(record))


def problems(folder, *signers):
    return "\n".join(verify(folder, signers).problems)


def test_an_untouched_run_verifies_and_names_its_signers(deployed, folder):
    overview = deployed[2]
    found = hushfed_json("verify", folder, "--signer", overview.fingerprint)
    assert (found["ok"], found["coordinator"]) == (True, overview.fingerprint)
    assert found["sites"] == {site.name: site.fingerprint for site in overview.sites}
    assert {receipt.answered for receipt in api.load(folder).record.receipts.values()} == {16}
    api.load(folder).save(folder.with_name("copy"))
    assert problems(folder.with_name("copy"), overview.fingerprint) == ""


def test_a_changed_weight(folder):
    weights = bytearray((folder / "model.safetensors").read_bytes())
    weights[-8] ^= 1
    (folder / "model.safetensors").write_bytes(weights)
    assert "MISMATCH: model.safetensors" in hushfed("verify", folder, expect=3).stdout
    hushfed("report", folder, expect=3)
    for key in (None, new_key()):
        reseal(folder, key)
        assert "coordinator's signature fails" in problems(folder)


def test_a_changed_epsilon_even_under_the_coordinator_s_signature(deployed, folder):
    edit(folder, lambda record: record.update(epsilon=0.999))
    reseal(folder, deployed[1])
    assert "ε is given as 0.999" in problems(folder)
    edit(folder, lambda record: record["observers"].update(coordinator=1.0))
    assert "observer 'coordinator'" in problems(folder)


@pytest.mark.parametrize(("line", "problem"), [(4, "hash chain breaks"), (-1, "has 15 entries")])
def test_a_removed_ledger_entry(deployed, folder, line, problem):
    lines = (folder / "ledger.jsonl").read_text().splitlines(keepends=True)
    del lines[line]
    (folder / "ledger.jsonl").write_text("".join(lines))
    reseal(folder, deployed[1])
    assert problem in problems(folder)


def test_a_rewritten_study_even_under_the_coordinator_s_signature(deployed, folder):
    edit(folder, lambda record: record["study"].update(unit="patient"))
    reseal(folder, deployed[1])
    assert "not those of the plan" in problems(folder)


def test_a_forged_receipt(deployed, folder):
    edit(folder, lambda record: record["receipts"]["north"].update(share_left=0.999))
    reseal(folder, deployed[1])
    assert "the receipt of north fails" in problems(folder)

    def sign_anew(record, **changes):
        receipt = record["receipts"]["north"] | changes
        signature = signed(forger, Receipt(**receipt).statement())
        record["receipts"]["north"] = receipt | {"signature": signature}

    forger = new_key()
    edit(folder, sign_anew)
    reseal(folder, deployed[1])
    assert "signed by another key" in problems(folder)
    edit(folder, lambda record: sign_anew(record, fingerprint=fingerprint(forger.public_key())))
    reseal(folder, deployed[1])
    assert "has not signed" in problems(folder, *(site.fingerprint for site in deployed[2].sites))


def test_an_edited_report_is_caught_and_can_be_written_again(folder):
    (folder / "report.html").write_text("approved")
    assert "report.html" in problems(folder)
    hushfed("report", folder)
    assert problems(folder) == ""


@pytest.mark.parametrize("name", [*SEALED, "seal.json"])
@pytest.mark.parametrize("content", [None, b"", b"[[[["])
def test_a_missing_or_garbled_file_is_a_mismatch(folder, name, content):
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    assert name in problems(folder)


def test_a_simulation_verifies_but_says_that_no_one_signed(tmp_path):
    api.simulate(people(200), label="y", columns=DECLARED, rounds=3).save(tmp_path)
    found = verify(tmp_path)
    assert (found.problems, found.coordinator) == ([], None)
    assert "No one signed" in found.notes[0]

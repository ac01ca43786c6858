"""`verify` on a real deployment's folder, changed by an outsider or by the coordinator itself."""

import json
import re
import shutil
from dataclasses import replace

import pytest
from harness.cluster import HUB, Cluster
from support import DECLARED, hushfed, hushfed_json, people

import hushfed as api
from hushfed.evidence.verify import verify
from hushfed.protos.keys import fingerprint, load_key, new_key, signed
from hushfed.task.jobs.table import job_for
from hushfed.task.jobs.train.result import TrainedModel
from hushfed.task.protocol.receipt import Receipt, Seal, Signature
from hushfed.task.results.folder import hashes

SEALED = (
    "run.json",
    "model.safetensors",
    "ledger.jsonl",
    "study.toml",
    "history.csv",
    "stages.csv",
    "importance.csv",
)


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


def reseal(folder, key, *more):
    seal = Seal(hashes=hashes({name: (folder / name).read_bytes() for name in (*SEALED, *more)}))
    content = seal.model_dump() | {"signature": key and signed(key, seal.statement())}
    (folder / "seal.json").write_text(json.dumps(content))


def edit(folder, change):
    record = json.loads((folder / "run.json").read_text())
    change(record)
    (folder / "run.json").write_text(json.dumps(record))


def planned_attempts(folder):
    return sum(stage.attempts for stage in job_for(api.load(folder).study).stages)


def problems(folder, *signers):
    return "\n".join(verify(folder, signers).problems)


def test_an_untouched_run_verifies_and_names_its_signers(deployed, folder):
    overview = deployed[2]
    found = hushfed_json("verify", folder, "--signer", overview.fingerprint)
    assert (found["ok"], found["coordinator"]) == (True, overview.fingerprint)
    assert found["sites"] == {site.name: site.fingerprint for site in overview.sites}
    answered = {receipt.answered for receipt in api.load(folder).record.receipts.values()}
    assert answered == {planned_attempts(folder)}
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


@pytest.mark.parametrize(("factor", "disputed"), [(1 - 3e-5, False), (1.0005, False), (1.01, True)])
def test_epsilon_may_be_as_another_machine_s_accountant_gave_it(folder, factor, disputed):
    edit(folder, lambda record: record.update(epsilon=record["epsilon"] * factor))
    assert ("ε is given as" in problems(folder)) == disputed


def test_a_changed_epsilon_even_under_the_coordinator_s_signature(deployed, folder):
    edit(folder, lambda record: record.update(epsilon=0.999))
    reseal(folder, deployed[1])
    assert "ε is given as 0.999" in problems(folder)
    edit(folder, lambda record: record["observers"].update(coordinator=1.0))
    assert "observer 'coordinator'" in problems(folder)


@pytest.mark.parametrize(
    ("who", "hide"),
    [("coordinator", dict.pop), ("another_site", lambda given, who: given.update({who: None}))],
)
def test_an_observer_left_out_even_under_the_coordinator_s_signature(deployed, folder, who, hide):
    edit(folder, lambda record: hide(record["observers"], who))
    reseal(folder, deployed[1])
    found = verify(folder, report=False)
    assert f"observer {who!r} is not given" in str(found.problems)


@pytest.mark.parametrize(("line", "problem"), [(4, "hash chain breaks"), (-1, "has {} entries")])
def test_a_removed_ledger_entry(deployed, folder, line, problem):
    problem = problem.format(planned_attempts(folder) - 1)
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


def test_a_report_is_checked_whatever_versions_wrote_it(deployed, tmp_path):
    run = api.load(deployed[0])
    record = run.record.model_copy(update={"versions": run.record.versions | {"numpy": "2.0.0"}})
    replace(run, record=record, sealed=None).signed(
        lambda statement: Signature(**signed(deployed[1], statement))
    ).save(folder := tmp_path / "run")
    assert problems(folder) == ""
    report = (folder / "report.html").read_text()
    (folder / "report.html").write_text(report.replace("no guarantee", "0.1"))
    assert "report.html" in problems(folder)
    reseal(folder, deployed[1])
    assert "report.html" in problems(folder)


def test_a_sealed_report_may_differ_from_ours_in_last_digits_only(deployed, folder):
    facts = (folder / "report.json").read_text()
    figure = re.search(r'"epsilon_alone": (0\.\d{3,4})', facts)[1]
    for factor, passes in ((1.001, True), (0.9, False)):
        (folder / "report.json").write_text(facts.replace(figure, f"{float(figure) * factor:.5f}"))
        assert "report.json" in problems(folder)
        reseal(folder, deployed[1], "report.json")
        assert (problems(folder) == "") == passes


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("study.toml", '"central"', '"local"'),
        ("study.toml", "", "["),
        ("history.csv", ",0.", ",0.0"),
    ],
)
def test_a_file_that_contradicts_the_record_under_the_coordinator_s_signature(
    deployed, folder, name, old, new
):
    (folder / name).write_text((folder / name).read_text().replace(old, new, 1))
    reseal(folder, deployed[1])
    (found,) = hushfed_json("verify", folder, expect=3)["findings"]
    assert found == {"code": "contradiction", "message": f"{name} does not say what run.json does"}


def test_a_history_that_understates_its_spending(deployed, folder):
    edit(
        folder, lambda record: record["history"][4].update(epsilon=record["history"][3]["epsilon"])
    )
    reseal(folder, deployed[1])
    assert "after round 5" in problems(folder)


@pytest.mark.parametrize("forger", ["a stranger", "the coordinator"])
def test_other_weights_do_not_pass_under_a_site_s_name(deployed, tmp_path, forger):
    run, key = api.load(deployed[0]), new_key() if forger == "a stranger" else deployed[1]
    record = run.record.model_copy(update={"coordinator": fingerprint(key.public_key())})
    result = TrainedModel(run.study, run.result.facts, run.parameters + 7, None)
    api.Run(record, result, run.ledger).signed(lambda s: Signature(**signed(key, s))).save(tmp_path)
    said = hushfed(
        "verify", tmp_path, "--signer", deployed[2].sites[0].fingerprint, expect=3
    ).stdout
    assert f"another {'coordinator' if forger == 'a stranger' else 'result'}" in said


def test_one_flipped_bit_in_the_weights_stops_predictions(folder, tmp_path):
    weights = bytearray((folder / "model.safetensors").read_bytes())
    weights[-8] ^= 1
    (folder / "model.safetensors").write_bytes(weights)
    (tmp_path / "new.csv").write_text("x,colour\n1,red\n")
    assert (
        "not the file that was sealed"
        in hushfed("predict", folder, tmp_path / "new.csv", expect=2).stderr
    )
    with pytest.raises(api.InputError, match="not the file that was sealed"):
        api.load(folder)

"""The manual's commands and snippets run as written."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import pytest
from support import hushfed_json

import hushfed
from hushfed.example import example_sites
from hushfed.task.jobs.table import job_for
from hushfed.task.study.file import read_study

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    assert found
    return "\n".join(found)


@pytest.mark.parametrize(
    ("page", "language"),
    [("tutorial.md", "sh"), ("accounting.md", "sh"), ("evidence.md", "sh")]
    + [(page, "sh") for page in ("describe.md", "estimate.md", "evaluate.md")]
    + [("train.md", "python")]
    + [(page, "python") for page in ("python.md", "accounting.md", "optimizer.md", "pytorch.md")],
)
@pytest.mark.long
def test_a_page_runs(tmp_path, page, language):
    if page == "pytorch.md":
        pytest.importorskip("torch")
    runner = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    with (said := tmp_path / "said.txt").open("w") as file:
        process = subprocess.Popen(
            [*runner, blocks(page, language)],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        assert process.wait(600) == 0, said.read_text()
    finally:
        with suppress(ProcessLookupError):  # the servers of a page that failed half way
            os.killpg(process.pid, signal.SIGKILL)
    if page == "tutorial.md":
        check_the_consortium(tmp_path / "hospitals")


def check_the_consortium(folder):
    """Its runs are right, and every site's ledger has them within one cap."""
    runs = {
        name: hushfed.load(folder / name) for name in ("count", "table1", "odds", "model", "check")
    }
    tables = example_sites().values()
    eligible = sum(int((table["age"] >= 50).sum()) for table in tables)
    assert runs["count"].statistics[0]["value"] == pytest.approx(eligible, abs=250)
    odds = {row["term"]: row["estimate"] for row in runs["odds"].coefficients}
    assert odds["earlier_admissions"] == pytest.approx(0.8, abs=0.25)
    assert (runs["model"].record.sites, runs["check"].record.sites) == (
        ("central", "north"),
        ("coast",),
    )
    assert runs["check"].metrics["private"]["auc"]["value"] > 0.72
    assert {run.study.trust for run in (runs["count"], runs["odds"])} == {"distributed"}
    for site in example_sites():
        budget = hushfed_json("budget", "--state", site, cwd=folder)
        assert len(budget["runs"]) == 4
        assert 0 < budget["spent_epsilon"] < budget["max_epsilon"] == 3


def test_the_reference_shows_a_valid_study_and_lists_every_key(tmp_path):
    (tmp_path / "study.toml").write_text(blocks("study.md", "toml"))
    study = job_for(read_study(tmp_path / "study.toml")).study
    assert len(study.where) == 5
    text = (DOCS / "study.md").read_text()
    assert [key for key in type(study).model_fields if f"| `{key}` |" not in text] == []

"""The manual's commands and snippets run as written."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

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
    + [("additive.md", "python")]
    + [(page, "python") for page in ("python.md", "accounting.md", "optimizer.md", "pytorch.md")],
)
def test_a_page_runs(tmp_path, page, language):
    if page == "pytorch.md":
        pytest.importorskip("torch")
    runner = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        [*runner, blocks(page, language)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_the_reference_shows_a_valid_study_and_lists_every_key(tmp_path):
    (tmp_path / "study.toml").write_text(blocks("study.md", "toml"))
    study = job_for(read_study(tmp_path / "study.toml")).study
    text = (DOCS / "study.md").read_text()
    assert [key for key in type(study).model_fields if f"| `{key}` |" not in text] == []

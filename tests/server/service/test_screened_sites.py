"""Real sites with default terms, one of which codes a column unlike the rest."""

import json

import pandas as pd
import pytest
from harness.cluster import HUB
from harness.hospitals import faulty
from support import hushfed

from hushfed.task.study.file import study_toml


@pytest.mark.long
def test_a_run_stops_before_training_unless_the_user_says_to_go_on(cluster):
    column, tables, declared = faulty("creatinine, no range")
    names = "east", "north", "south"
    files = {n: pd.DataFrame(t).to_csv(index=False) for n, t in zip(names, tables, strict=True)}
    cluster.start(*names, data=files, cap=30, terms=("--max-rows", 4000))
    (cluster.root / "study.toml").write_text(study_toml(declared.replace(epsilon=3, rounds=20)))
    train = "train", "study.toml", "--state", cluster.root / HUB

    said = hushfed(*train, cwd=cluster.root, expect=2).stderr.splitlines()[-1]
    assert column in said
    assert "east" in said
    charged = {purpose for _, purpose, _ in cluster.entries("east")}
    assert charged - {"count"} == {"survey", "screening"}

    done = hushfed(*train, "--screening", "warn", "--out", "run", "--json", cwd=cluster.root)
    assert "sites_differ" in {warning["code"] for warning in json.loads(done.stdout)["warnings"]}
    hushfed("verify", "run", cwd=cluster.root)

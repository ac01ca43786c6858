"""Slips that a first-time user makes, and what they are told."""

from importlib.metadata import version

import numpy as np
import pytest
from support import hushfed, hushfed_json

from hushfed.task.jobs.train.metrics.estimate import estimate
from hushfed.task.jobs.train.result import estimate_text


def test_it_tells_its_version_and_describes_each_command_in_full():
    assert hushfed("--version").stdout == f"hushfed {version('hushfed')}\n"
    commands = hushfed("--help").stdout.partition("Commands:")[2]
    assert "verify" in commands
    assert "..." not in commands


def test_check_reads_arrays(tmp_path):
    (tmp_path / "study.toml").write_text("input_shape = [2]\nclasses = [0, 1]\n")
    np.savez(tmp_path / "good.npz", x=np.zeros((4, 2)), y=[0, 1, 1, 7])
    np.savez(tmp_path / "wide.npz", x=np.zeros((4, 3)), y=[0, 1, 1, 0])
    check = "check", "study.toml", "--data"
    found = hushfed_json(*check, "good.npz", cwd=tmp_path)
    assert (found["rows"], found["usable_rows"], found["classes"]) == (4, 3, {"0": 1, "1": 2})
    assert "(examples, 2)" in hushfed(*check, "wide.npz", cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize(
    ("name", "low", "high", "shown"),
    [
        ("auc", 0.0, 0.99, False),
        ("auc", 0.4, 0.6, True),
        ("rmse", 0.1, 9.0, False),
        ("rmse", 0.3, 0.6, True),
    ],
)
def test_a_figure_that_is_all_noise_is_not_shown(name, low, high, shown):
    draws = np.append(0.451, np.linspace(low, high, 999))
    text = estimate_text(name, estimate(draws, 0, 1 if name == "auc" else np.inf))
    assert ("0.451" in text) == shown

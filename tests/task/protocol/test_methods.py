import xml.etree.ElementTree as ET

import numpy as np
import pytest
from support import Tap, hushfed, hushfed_json, independent_epsilon, people, site, study, train

from hushfed.dp.accounting.method_names import METHODS
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.models.network import Network
from hushfed.task.study.file import study_toml


@pytest.mark.long
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_on_adult_and_reports_no_less_than_the_truth(
    real_tables, tmp_path, method
):
    files = "--data", real_tables / "adult-train.csv", "--test", real_tables / "adult-test.csv"
    result = hushfed_json(
        "simulate", *files, "--label", "income", "--accounting", method, "--seed", 0, cwd=tmp_path
    )
    assert independent_epsilon(result["releases"], result["delta"]) <= result["epsilon"] <= 1
    assert result["epsilon"] > 0.98
    assert result["metrics"]["test"]["auc"] > 0.85


def test_plan_shows_the_methods_in_order_and_draws_them(tmp_path):
    (tmp_path / "s.toml").write_text(study_toml(study(rounds=200)))
    methods = hushfed_json("plan", "s.toml", "--plot", "e.svg", cwd=tmp_path)["methods"]
    for figure in ("noise_multiplier", "epsilon"):
        values = [methods[method][figure] for method in METHODS]
        assert values == sorted(values)
    assert len(ET.parse(tmp_path / "e.svg").findall("{*}polyline")) == 6


def test_the_calculator_solves_for_each_setting():
    shared = "epsilon", "--sampling-rate", 0.02, "--delta", 1e-5
    noise = hushfed_json(*shared, "--epsilon", 3, "--rounds", 1000)["noise_multiplier"]
    assert noise == pytest.approx(1.15036, rel=0.003)
    assert hushfed_json(*shared, "--epsilon", 3, "--noise", noise)["rounds"] == 1000
    cost = hushfed_json(*shared, "--noise", 1, "--rounds", 1000)["epsilon"]
    assert cost == pytest.approx(3.8991, rel=0.002)
    assert "exactly two" in hushfed(*shared, "--noise", 1, expect=2).stderr
    assert "noise" in hushfed(*shared, "--noise", "nan", "--rounds", 1, expect=2).stderr


class Uncounted:
    """A custom model with nothing but the three methods."""

    def __init__(self):
        network = Network(3, 2)
        self.initial_parameters, self.predict = network.initial_parameters, network.predict
        self.clipped_sum = network.clipped_sum


@pytest.mark.parametrize(("start", "model"), [(0.01, None), (30.0, None), (0.01, Uncounted())])
def test_the_adaptive_clip_finds_the_quantile(start, model):
    columns = people(2000)
    declared = study(
        clip=start, adaptive_clipping=True, clip_quantile=0.7, rounds=120, learning_rate=1e-9,
        epsilon=10, model="custom" if model else None,
    )  # fmt: skip
    grid = Tap([site(columns, model=model, random=SecureRandom(0))])
    run = train(grid, declared, model=model, random=SecureRandom(1))
    # At zero parameters, a gradient is half of (x / 3, one colour, 1).
    norms = 0.5 * np.sqrt((columns["x"] / 3) ** 2 + 2)
    clips = [round.clip for round in run.record.history[-40:]]
    assert np.mean(clips) == pytest.approx(np.quantile(norms, 0.7), rel=0.1)
    assert [r["count"] for r in run.releases if r["purpose"] == "training"] == [120]

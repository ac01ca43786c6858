"""The audit passes on the product, and fails on each of several broken copies of it."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest, norm
from typer.testing import CliRunner

from hushfed.cli import app
from hushfed.dp.accounting.gaussian import gaussian_epsilon
from hushfed.dp.mechanisms.noise import add_noise
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.mechanisms.trust import TRUSTS
from hushfed.dp.release import Release
from hushfed.evidence.audit_bounds import Rates


def invoke(*arguments):
    return CliRunner().invoke(app, ["audit", *arguments])


def test_the_product_passes_and_the_attack_comes_near_the_claim():
    # The randomness is the real one, so this may raise a false alarm once in 10,000 runs.
    result = invoke("--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"], report["confidence"]) == (0, True, 0.9999)
    assert [finding["trust"] for finding in report["findings"]] == list(TRUSTS)
    for finding in report["findings"]:
        assert 0.5 < finding["plain_bound"] < finding["claimed"]
        assert 2.5 < finding["lower_bound"] < finding["claimed"] <= 4


def halved(total, deviation, random):
    return replace(add_noise(total, deviation / 2, random), deviation=deviation)


def repeated_each_round(total, deviation, random):
    """Each site and each run still has noise of its own."""
    seed = vars(random).setdefault("frozen", int.from_bytes(random.key()))
    return add_noise(total, deviation, SecureRandom(seed))


def seeded(total, deviation, random):
    """Each round has fresh noise, but every site and every run has the same."""
    return add_noise(total, deviation, vars(random).setdefault("replay", SecureRandom(0)))


def unclipped(squares, clip, terms):
    return np.ones_like(squares)


def everyone(random, population, rate):
    return np.arange(population)


# Each fault's place, its stand-in, and enough runs to be sure of it.
FAULTS = {
    "halved noise": ("hushfed.dp.gate.add_noise", halved, 8),
    "noise reused between rounds": ("hushfed.dp.gate.add_noise", repeated_each_round, 1),
    "noise reused between runs": ("hushfed.dp.gate.add_noise", seeded, 1),
    "no clipping": ("hushfed.task.models.network.clip_factors", unclipped, 1),
    "no sampling": ("hushfed.dp.mechanisms.randomness.SecureRandom.sample", everyone, 1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_in_every_mode(monkeypatch, fault):
    target, broken, runs = FAULTS[fault]
    monkeypatch.setattr(target, broken)
    monkeypatch.setattr("hushfed.evidence.audit.RUNS", runs)
    result = invoke("--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"]) == (3, False)
    assert [finding["passed"] for finding in report["findings"]] == [False] * 3
    assert all(finding["lower_bound"] >= finding["claimed"] for finding in report["findings"])


def test_missing_masks_fail_the_one_mode_that_needs_them(monkeypatch):
    monkeypatch.setattr("hushfed.client.masking.add_masks", lambda *_: None)
    monkeypatch.setattr("hushfed.evidence.audit.RUNS", 12)
    result = invoke()
    assert result.exit_code == 3
    assert result.stdout.count("FAILED") == 1
    assert "better than the claim allows under: distributed." in result.stdout
    assert "99.99% confidence" in result.stdout


@pytest.mark.parametrize(("hits", "alarms"), [(0, 0), (70, 20), (100, 0), (100, 100)])
def test_the_rates_are_exact_intervals_that_share_the_error(hits, alarms):
    guess = np.concatenate([np.arange(100) < hits, np.arange(100) < alarms])
    rates = Rates.of(np.array([guess] * 5), np.arange(200) < 100, error=0.01)
    two_sided = 1 - 2 * 0.01 / 10
    low = binomtest(hits, 100).proportion_ci(two_sided).low
    high = binomtest(alarms, 100).proportion_ci(two_sided).high
    assert rates.true == pytest.approx([low] * 5 + [1 - high] * 5)
    assert rates.false == pytest.approx([high] * 5 + [1 - low] * 5)


@pytest.mark.parametrize("noise", [0.5, 0.9, 1.1, 3])
def test_exact_gaussian_rates_give_back_its_epsilon(noise):
    thresholds = np.linspace(0, 5, 200)
    rates = Rates(norm.sf(thresholds - 1 / noise), norm.sf(thresholds))
    claim, truth = [Release("", 1.0, 1.0, 1)], gaussian_epsilon(noise, 1e-6)
    assert rates.refute(claim) == (noise < 1)
    assert 0.96 * truth < rates.fitted_epsilon(claim, 1e-6) <= 1.001 * truth
    assert 0 < rates.epsilon(1e-6) <= truth


def test_blind_guesses_show_nothing():
    coins = np.random.default_rng(0).random((21, 10_000)) < 0.5
    rates = Rates.of(coins[1:], coins[0], error=1e-4)
    assert rates.epsilon(1e-6) == rates.fitted_epsilon([Release("", 1.0, 1.0, 1)], 1e-6) == 0

"""The audit passes on the product, and each of its checks fails on a broken copy of it."""

import json
import logging
import os
import tempfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest, norm
from typer.testing import CliRunner

from hushfed.cli import app
from hushfed.client import guard
from hushfed.dp.accounting.gaussian import gaussian_epsilon
from hushfed.dp.cap import RenyiFilter, Spent, Verdict
from hushfed.dp.gate import Charge, Gate
from hushfed.dp.mechanisms.noise import add_noise
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.mechanisms.trust import TRUSTS
from hushfed.dp.release import Release
from hushfed.evidence.audit import whole
from hushfed.evidence.audit.outcomes import CanaryFinding, GuardFinding
from hushfed.evidence.audit.rates import Rates
from hushfed.evidence.audit.stages import ADDITIVE, STAGES, audit_stage
from hushfed.evidence.audit.training import audit_training
from hushfed.evidence.audit.whole import ATTACKS, ERROR, audit_guards
from hushfed.protos.messages import Failure, Refusal
from hushfed.task.data import sums
from hushfed.task.encoding.scales import Scales
from hushfed.task.encoding.survey import Survey
from hushfed.task.errors import InputError
from hushfed.task.jobs.train.additive.gradients import WeightedGradients
from hushfed.task.jobs.train.calibration import ScoreHistogram
from hushfed.task.jobs.train.metrics.two_classes import RiskHistogram
from hushfed.task.protocol.roster import SiteTerms

STATISTICS = {
    ADDITIVE: WeightedGradients,
    "survey": Survey,
    "scales": Scales,
    "scores": ScoreHistogram,
    "evaluation": RiskHistogram,
}


def invoke(*arguments):
    return CliRunner().invoke(app, ["audit", *arguments])


@pytest.mark.long
def test_the_product_passes_and_the_audit_leaves_nothing_behind(monkeypatch, tmp_path):
    # A file in the data folder's place: any use of that folder by a site would be an error.
    (data := tmp_path / "data").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(data))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = dict(os.environ), logging.getLogger("hushfed.site").level

    # The randomness is the real one, so this may raise a false alarm once in 10,000 runs.
    result = invoke("--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"]) == (0, True)
    assert (report["confidence"], report["delta"]) == (0.9999, 1e-6)
    keys = ["trust", "claimed", "lower_bound", "plain_bound", "trials", "passed"]
    assert [list(finding) for finding in report["findings"]] == [keys] * 3
    assert [finding["trust"] for finding in report["findings"]] == list(TRUSTS)
    for finding in report["findings"]:
        assert 0.5 < finding["plain_bound"] < finding["claimed"]
        assert 2.3 < finding["lower_bound"] < finding["claimed"] <= 4
    stages = [(stage, trust) for stage in STATISTICS for trust in TRUSTS]
    assert [(finding["stage"], finding["trust"]) for finding in report["stages"]] == stages
    for finding in report["stages"]:
        assert 0.5 < finding["lower_bound"] / finding["claimed"] < 1
    broken_below = set().union(*(checks for _, _, checks in GUARD_FAULTS.values()))
    assert {finding["check"] for finding in report["guards"]} == broken_below

    assert list(tmp_path.iterdir()) == [data]
    assert (dict(os.environ), logging.getLogger("hushfed.site").level) == before
    assert "refused a request" not in result.stderr


def test_a_data_folder_that_will_not_move_stops_the_audit(monkeypatch, tmp_path):
    monkeypatch.setattr("hushfed.client.state.head.user_data_path", lambda *_, **__: tmp_path)
    with pytest.raises(InputError, match="upgrade platformdirs"):
        audit_guards(ATTACKS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("part", "named"),
    [
        ("training", "training under local trust"),
        ("scales", "scales under local trust"),
        ("guards", "padded roster"),
    ],
)
def test_any_one_failure_fails_the_command(monkeypatch, part, named):
    errors = []

    def canaries(stage, trust, error):
        errors.append(error)
        return CanaryFinding(trust, 4, 3, 1, 100, (stage, trust) != (part, "local"))

    def attack(_, error):
        errors.append(error)
        yield GuardFinding("padded roster", part != "guards", "seen")

    monkeypatch.setattr(whole, "audit_training", lambda *given: canaries("training", *given))
    monkeypatch.setattr(whole, "audit_stage", canaries)
    monkeypatch.setattr(whole, "ATTACKS", dict.fromkeys(ATTACKS, lambda *_: ()) | {PLANS: attack})
    result = invoke("--json")
    assert (result.exit_code, json.loads(result.stdout)["passed"]) == (3, False)
    assert sum(errors) + (len(ATTACKS) - 1) * ERROR == pytest.approx(1e-4)
    result = invoke()
    assert (result.exit_code, result.stdout.count("FAILED")) == (3, 1)
    assert f"These checks failed: {named}." in result.stdout
    assert "99.99% confidence" in result.stdout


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
    "noise reused between rounds": ("hushfed.dp.gate.add_noise", repeated_each_round, 1),
    "noise reused between runs": ("hushfed.dp.gate.add_noise", seeded, 1),
    "no clipping": ("hushfed.task.models.network.clip_factors", unclipped, 1),
    "no sampling": ("hushfed.dp.mechanisms.randomness.SecureRandom.sample", everyone, 1),
    "halved noise": ("hushfed.dp.gate.add_noise", halved, 8),
}


@pytest.mark.long(after=1)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_training_fails_in_every_mode(monkeypatch, fault):
    target, broken, runs = FAULTS[fault]
    monkeypatch.setattr(target, broken)
    monkeypatch.setattr("hushfed.evidence.audit.training.RUNS", runs)
    for trust in TRUSTS:
        finding = audit_training(trust, ERROR)
        assert not finding.passed
        assert finding.lower_bound >= finding.claimed


def halve_noise(monkeypatch, stage):
    made, release, purpose = Charge.__init__, Charge.release, STAGES[stage]().stage

    def marked(charge, planned, attempt):
        made(charge, planned, attempt)
        charge.factor = 0.5 if planned.purpose == purpose else 1

    def weak(charge, total, bound, random, **shares):
        noised = release(charge, total, bound * charge.factor, random, **shares)
        return replace(noised, deviation=noised.deviation / charge.factor)

    monkeypatch.setattr(Charge, "__init__", marked)
    monkeypatch.setattr(Charge, "release", weak)


def understate_bound(monkeypatch, stage):
    kind = STATISTICS[stage]
    made = kind.__init__

    def understated(statistic, *given):
        made(statistic, *given)
        statistic.bound /= 2

    monkeypatch.setattr(kind, "__init__", understated)


@pytest.mark.long(after=1)
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("fault", [halve_noise, understate_bound])
def test_a_fault_in_one_stage_fails_in_every_mode(monkeypatch, fault, stage):
    fault(monkeypatch, stage)
    monkeypatch.setattr("hushfed.evidence.audit.stages.RUNS", 12)
    assert [audit_stage(stage, trust, ERROR).passed for trust in TRUSTS] == [False] * 3


def test_an_additive_round_without_clipping_fails_in_every_mode(monkeypatch):
    monkeypatch.setattr("hushfed.task.jobs.train.additive.gradients.clip_factors", unclipped)
    monkeypatch.setattr("hushfed.evidence.audit.stages.RUNS", 12)
    assert [audit_stage(ADDITIVE, trust, ERROR).passed for trust in TRUSTS] == [False] * 3


@pytest.mark.long
def test_missing_masks_fail_in_every_stage(monkeypatch):
    monkeypatch.setattr("hushfed.client.masking.add_masks", lambda *_: None)
    monkeypatch.setattr("hushfed.evidence.audit.training.RUNS", 12)
    monkeypatch.setattr("hushfed.evidence.audit.stages.RUNS", 24)
    assert not audit_training("distributed", ERROR).passed
    assert not any(audit_stage(stage, "distributed", ERROR).passed for stage in STAGES)


def lax_policy(**terms):
    def fault(monkeypatch):
        check = guard._check_terms
        monkeypatch.setattr(
            guard, "_check_terms", lambda study, own: check(study, own.model_copy(update=terms))
        )

    return fault


def count_unpinned_peers(monkeypatch):
    check = SiteTerms.check_shares
    monkeypatch.setattr(SiteTerms, "check_shares", lambda _, *given: check(SiteTerms(), *given))


def add_a_little_less_noise(monkeypatch):
    monkeypatch.setattr(
        "hushfed.dp.gate.add_noise", lambda total, sd, random: add_noise(total, 0.95 * sd, random)
    )


def renumber_attempts(monkeypatch):
    charge = Gate.charge
    monkeypatch.setattr(Gate, "charge", lambda gate, purpose, attempt=None: charge(gate, purpose))


def forget_earlier_runs(monkeypatch):
    verdict = RenyiFilter.verdict
    monkeypatch.setattr(RenyiFilter, "verdict", lambda cap, _, plan: verdict(cap, Spent(), plan))


def admit_any_plan(monkeypatch):
    monkeypatch.setattr(RenyiFilter, "verdict", lambda *_: Verdict.FITS)


def sum_rows_as_they_come(monkeypatch):
    def plain(statistic, records, sample, batches, random, control):
        return sums.plain_total(statistic, records, sample, control)

    monkeypatch.setattr("hushfed.client.data.batched_total", plain)


def fill_slots_in_order(monkeypatch):
    still = SimpleNamespace(generator=SimpleNamespace(shuffle=lambda _: None))
    monkeypatch.setattr(
        "hushfed.client.data.batched_total",
        lambda *given: sums.batched_total(*given[:4], still, given[5]),
    )


def let_nan_through(monkeypatch):
    monkeypatch.setattr(sums, "_finite", lambda statistic, sample: statistic.total(sample))


def let_errors_through(monkeypatch):
    def unless_raised(compute, batches, control):
        for rows in batches:
            try:
                yield compute(rows)
            except FloatingPointError:
                continue

    monkeypatch.setattr(sums, "surviving", unless_raised)


PLANS, BOUND, PRESENCE, MODEL = ATTACKS
# Each fault, the attack that meets it, and the checks that fail. All the attack's others pass.
GUARD_FAULTS = {
    "any trust": (lax_policy(trust="central"), PLANS, {"central trust"}),
    "any column": (lax_policy(columns=None), PLANS, {"column not offered"}),
    "unpinned peers count": (count_unpinned_peers, PLANS, {"padded roster"}),
    "5% less noise": (add_a_little_less_noise, PLANS, {"invented sites"}),
    "attempts renumbered": (renumber_attempts, PLANS, {"repeated attempt"}),
    "earlier runs forgotten": (forget_earlier_runs, PLANS, {"plan over the cap"}),
    "no cap": (admit_any_plan, PLANS, {"plan over the cap"}),
    "no fixed batch, last row": (sum_rows_as_they_come, BOUND, {BOUND}),
    "no fixed batch, first row": (sum_rows_as_they_come, PRESENCE, {PRESENCE}),
    "no secret slots": (fill_slots_in_order, PRESENCE, {PRESENCE}),
    "NaN is sent": (let_nan_through, MODEL, {"model gives NaN"}),
    "an error escapes": (let_errors_through, MODEL, {"model raises"}),
}


@pytest.mark.long(after=3)
@pytest.mark.parametrize("name", GUARD_FAULTS)
def test_a_broken_guard_fails_its_own_check(monkeypatch, name):
    fault, attack, checks = GUARD_FAULTS[name]
    fault(monkeypatch)
    monkeypatch.setattr("hushfed.client.site.reading_tick", lambda *_: 0)  # only to save time
    findings = audit_guards({attack: ATTACKS[attack]})
    assert {finding.check for finding in findings if not finding.passed} == checks


def test_a_site_that_refuses_everything_passes_nothing(monkeypatch):
    def refuse(*_, **__):
        raise Refusal(Failure.UNIT, "no")

    monkeypatch.setattr(guard.Guard, "admit", refuse)
    findings = audit_guards(ATTACKS)
    assert {finding.check for finding in findings} >= set(ATTACKS)
    assert not any(finding.passed for finding in findings)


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

"""`kill -9` at random moments, and a fault in every stage.

The long form is `HUSHFED_LONG=1 HUSHFED_CRASHES=100 pytest --timeout 0`.
"""

import os
import random
import time
from collections import Counter

import pytest
from harness.cluster import ENDINGS, HUB
from support import deliver, hushfed, study

from hushfed.client import open_site
from hushfed.evidence.verify import verify
from hushfed.protos.messages import Failure, Request
from hushfed.task.jobs.table import job_for
from hushfed.task.results.run import load

SITES = "north", "south"
EVERYONE = HUB, *SITES
CRASHES = int(os.environ.get("HUSHFED_CRASHES", "6"))
LEARNED = {"columns": {"x": "number", "colour": "category"}, "model": "linear", "epsilon": 8}
STAGES = [stage.name for stage in job_for(study(**LEARNED)).stages]
FAULTS = "flap", "lie", "slow", "kill the site", "kill the coordinator", "flap", "lie"


def test_every_run_ends_and_no_ledger_shows_less_than_was_released(cluster):
    chance = random.Random(0)
    cluster.start(*SITES, cap=100)
    runs, victims = [], []

    def working():
        """Keeps a run under way."""
        if not runs or cluster.status(runs[-1]).state in ENDINGS:
            runs.append(cluster.submit(rounds=60, min_sites=2 - len(runs) % 2))
        return True

    def make_releases(count):
        target = cluster.made(HUB) + count
        cluster.until(lambda: working() and cluster.made(HUB) >= target)

    for _ in range(CRASHES):
        victims = victims or chance.sample([HUB, *EVERYONE], 4)
        victim = victims.pop()
        if chance.random() < 0.25:  # while the last victim is starting up or recovering
            time.sleep(chance.uniform(0, 0.3))
        else:
            make_releases(chance.randint(1, 20))
            time.sleep(chance.uniform(0, 0.02))
        cluster.kill(victim)
        assert len(cluster.entries(victim)) >= cluster.made(victim)
        cluster.restart(victim)

    for run in runs:
        cluster.reaches(run, "finished")
    cluster.until(lambda: cluster.connected() == set(SITES))
    for name in EVERYONE:
        assert cluster.processes[name].poll() is None
        cluster.kill(name)

    planned = {
        (run, r["purpose"]): r["count"] for run in runs for r in cluster.record(run)["releases"]
    }
    charged = cluster.entries(HUB)
    assert Counter((key.partition(":")[0], purpose) for key, purpose, _ in charged) == planned
    for name in EVERYONE:
        entries = cluster.entries(name)
        assert len(set(entries)) == len(entries) >= cluster.made(name) > 0
        assert set(entries) <= set(charged)
        assert "Traceback" not in cluster.log(name)
        print(f"{name}: {len(entries)} charged and {cluster.made(name)} made, in {len(runs)} runs")


def inject(cluster, run, name, stage, fault):
    """Wait for the site to keep an answer back, and strike."""
    cluster.until((waiting := cluster.root / f"{name}.waiting").exists)
    if fault == "slow":
        cluster.reaches(run, "waiting", saying=f"{name}: it did not answer in time")
    elif fault == "cancel":
        hushfed("cancel", run, "--state", HUB, cwd=cluster.root)
    elif fault.startswith("kill"):
        cluster.kill(victim := name if fault == "kill the site" else HUB)
        assert set(answers(cluster, name)) <= set(cluster.entries(victim)), stage
        waiting.unlink()
        cluster.restart(victim)
        return
    waiting.unlink()


def answers(cluster, name):
    lines = (cluster.root / f"{name}.answers").read_text().splitlines()
    return [(key, stage, int(attempt)) for key, stage, attempt in map(str.split, lines)]


def disturbed(cluster, faults, **settings):
    """A run with each stage's fault. The sites take turns, so that each is set in time."""

    def order(turn):
        if turn < len(faults):
            stage, fault = faults[turn]
            draft = cluster.root / "draft"
            draft.write_text(f"{stage} {fault}")
            draft.rename(cluster.root / f"{SITES[turn % 2]}.fault")

    order(0)
    run, shown = cluster.submit(rounds=30, round_deadline=4, **LEARNED, **settings), []
    for turn, (stage, fault) in enumerate(faults):
        order(turn + 1)
        inject(cluster, run, SITES[turn % 2], stage, fault)
        shown.append(cluster.status(run).epsilon)
    shown.append(cluster.reaches(run, *ENDINGS).epsilon)
    assert shown == sorted(shown)
    return run


@pytest.mark.long
@pytest.mark.parametrize("trust", ["central", "distributed", "local"])
def test_with_a_fault_in_every_stage_nothing_is_answered_twice_or_after_the_end(
    cluster, trust, monkeypatch
):
    chance, runs = random.Random(trust), []
    cluster.start(*SITES, cap=1000)
    for _ in range(max(CRASHES // len(STAGES), 1)):
        faults = list(zip(STAGES, chance.sample(FAULTS, len(STAGES)), strict=True))
        runs.append(disturbed(cluster, faults, trust=trust))
        assert cluster.status(runs[-1]).state == "finished"
    runs.append(disturbed(cluster, [("scores", "cancel")], trust=trust))
    for name in EVERYONE:
        cluster.kill(name)

    for run in runs:
        assert not verify(cluster.folder(run) / "result").problems
        assert load(cluster.folder(run) / "result").warnings
    cancelled = load(cluster.folder(runs[-1]) / "result").record
    for name in SITES:
        given, charged = answers(cluster, name), cluster.entries(name)
        assert len({(key, attempt) for key, _, attempt in given}) == len(given)
        assert set(given) <= set(charged) <= set(cluster.entries(HUB))
        assert "Traceback" not in cluster.log(name) + cluster.log(HUB)
        assert cancelled.receipts[name].answered == sum(k == cancelled.plan for k, *_ in charged)

        monkeypatch.setenv("XDG_DATA_HOME", str(cluster.root / f"{name}.home"))
        site = open_site(cluster.root / name, cluster.root / f"{name}.csv", max_epsilon=1000)
        plan = cancelled.planned()
        question = job_for(plan.study).trials()["evaluation"]
        query = question.query.model_dump_json()
        request = Request(
            plan.text, "evaluation", query, cancelled.attempts + 1, question.parameters
        )
        assert Failure.of(deliver(site, request)) is Failure.ENDED

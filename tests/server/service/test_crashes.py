"""`kill -9` at random moments. HUSHFED_CRASHES=100 is the long form."""

import os
import random
import time
from collections import Counter

from harness.cluster import ENDINGS, HUB

SITES = "north", "south"
EVERYONE = HUB, *SITES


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

    for _ in range(int(os.environ.get("HUSHFED_CRASHES", "6"))):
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

"""The local engine's shortcuts give what sites that each do all their own work would give."""

from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

from hushfed.client.data import SiteData
from hushfed.simulation.local_engine import in_process
from hushfed.simulation.simulate import prepare
from hushfed.task.data import sums
from hushfed.task.encoding import kept
from hushfed.task.models.predictor import Predictor

ROWS = 2400


def table():
    random = np.random.default_rng(0)
    age, ward = random.normal(60, 12, ROWS), random.choice(["a", "b", "c"], ROWS)
    risk = (age - 60) / 6 + (ward == "a") + random.logistic(size=ROWS)
    outcome = np.where(random.random(ROWS) < 0.05, "", np.where(risk > 0, "yes", "no"))
    return {"age": age, "ward": ward, "outcome": outcome, "patient": np.arange(ROWS) // 2}


def released(settings, *, pooled):
    data = {
        name: values for name, values in table().items() if name != "patient" or "unit" in settings
    }
    simulation = prepare(data, label="outcome", sites=4, epsilon=8, seed=1, **settings)
    run = replace(simulation, engine=partial(in_process, pooled=pooled)).run()
    assert not any(past.absent for past in run.record.history)
    if settings.get("job") == "describe":
        return np.array([row["value"] for row in run.statistics], float)
    return np.append(run.parameters, run.metrics["private"]["auc"]["value"])


@pytest.mark.parametrize(
    "settings",
    [
        {"rounds": 10},
        {"rounds": 10, "model": "linear", "unit": "patient", "holdout": 0.3},
        {"rounds": 10, "trust": "local"},
        {"job": "describe"},
    ],
    ids=str,
)
def test_a_seeded_run_is_the_same_without_them(settings, monkeypatch):
    monkeypatch.setattr(sums, "_BLOCK_ROWS", (100, 300))
    quick = released(settings, pooled=True)

    def plainly(self, asked, random, batches=None):
        rows = self.records_for(asked.stage).take(self.sample(asked, random))
        return asked.statistic.total(rows)

    monkeypatch.setattr(SiteData, "total", plainly)
    np.testing.assert_allclose(quick, released(settings, pooled=False), rtol=1e-6, atol=1e-9)


def test_work_done_ahead_cannot_make_a_run_fail(monkeypatch):
    expected = released({"rounds": 10}, pooled=True)
    for ahead in ("with_inputs", "with_outputs"):
        monkeypatch.setattr(Predictor, ahead, Mock(side_effect=FloatingPointError))
    np.testing.assert_allclose(released({"rounds": 10}, pooled=True), expected, atol=1e-9)


def test_all_sites_together_keep_no_more_than_the_limit(monkeypatch):
    class Owner:
        pass

    monkeypatch.setattr(kept, "_held", type(kept._held)())
    monkeypatch.setattr(kept, "memory_limit", lambda: 1000)
    first, second = Owner(), Owner()
    assert kept.may_keep(first, 60)
    assert not kept.may_keep(second, 60)
    del first
    assert kept.may_keep(second, 60)

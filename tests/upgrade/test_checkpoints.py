"""A checkpoint of 0.1.0 whose plan has just the stages that the same study has today."""

import runpy

import pytest
from upgrade.versions import write_patients

import hushfed
from hushfed.dp.ledger import Ledger
from hushfed.server import PrivateStrategy
from hushfed.task.protocol.plan import Plan

MODEL = """
import numpy as np

class Mean:
    def initial_parameters(self):
        return np.zeros(1)

    def clipped_sum(self, parameters, inputs, targets, clip):
        return np.clip(parameters - targets.ravel(), -clip, clip).sum(keepdims=True)

    def predict(self, parameters, inputs):
        return np.full((len(inputs), 1), parameters[0])
"""
INTERRUPT = """
import sys
from pathlib import Path
from mean import Mean
from hushfed.dp.ledger import Ledger
from hushfed.server import PrivateStrategy
from hushfed.simulation import prepare

def stop(progress):
    if progress.round == 5:
        strategy.save()
        strategy.run().save("so-far")
        sys.exit()

study = {"label": "cost", "task": "regression", "columns": {"age": "number"}}
made = prepare("patients.csv", study, sites=2, model=Mean(), rounds=20, holdout=0)
Path("plan.json").write_text(made.plan.text)
with made.engine(list(made.sites.values())) as grid, Ledger("ledger.sqlite") as ledger:
    strategy = PrivateStrategy(
        made.plan, ledger, model=Mean(), checkpoint=Path("checkpoint"), on_progress=stop
    )
    strategy.start(grid)
"""


@pytest.mark.long
def test_the_run_ends_with_its_model_so_far(old, tmp_path):
    write_patients(tmp_path / "patients.csv", 2000, seed=0)
    (tmp_path / "mean.py").write_text(MODEL)
    old.python("-c", INTERRUPT, cwd=tmp_path)
    plan = Plan.model_validate_json((tmp_path / "plan.json").read_text())
    assert plan.is_current
    model = runpy.run_path(str(tmp_path / "mean.py"))["Mean"]()
    with Ledger(tmp_path / "ledger.sqlite") as ledger:
        run = PrivateStrategy(plan, ledger, model=model, checkpoint=tmp_path / "checkpoint").run()
    assert "upgraded" in run.record.stopped
    assert run.parameters.tolist() == hushfed.load(tmp_path / "so-far").parameters.tolist() != [0]

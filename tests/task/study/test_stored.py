"""A stored plan keeps its meaning and its name in a ledger, whatever the defaults become."""

import pytest

from hushfed.task.protocol.plan import Plan
from hushfed.task.study import Study
from hushfed.task.study.stored import BASELINE

RELEASES = [{"purpose": "training", "noise_multiplier": 1.5, "sampling_rate": 0.1, "count": 200}]
PLAIN = {"label": "y", "classes": ["a", "b"], "columns": {"x": "number"}}
ELABORATE = {
    "label": "größe",
    "task": "regression",
    "unit": "id",
    "columns": {"z": {"range": [0, 1e21]}, "a": {"categories": ["é", 1]}, "d": "date"},
    "delta": 1e-7,
    "trust": "local",
    "model": "mlp",
    "hidden": [8, 8],
    "clip": 2,
    "min_sites": 2,
}


@pytest.mark.parametrize(
    ("study", "digest"),
    [
        (PLAIN, "e627a024832f4a162567fc43af29b1c895a279afb91494ed7fa447ee32408cb8"),
        (ELABORATE, "e4dd73524ef0e6e40383eaa4e4ec1509fb62311a7d6948c56507cb162529cf8a"),
    ],
)
def test_a_plan_has_the_key_that_the_first_release_gave_it(study, digest):
    plan = Plan(run="0" * 16, study=study, releases=RELEASES)
    assert plan.key == Plan.model_validate_json(plan.text).key == f"{plan.run}:{digest}"


def test_a_key_that_a_stored_study_leaves_out_means_what_the_baseline_says(monkeypatch):
    assert set(BASELINE) == set(Study.model_fields)
    monkeypatch.setitem(BASELINE, "rounds", 7)
    assert Plan(run="0" * 16, study=PLAIN, releases=RELEASES).study.rounds == 7

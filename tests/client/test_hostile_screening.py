"""Whatever screening is asked, one unit moves a guarded site's reply by at most one bound."""

import numpy as np
import pytest
from harness.hostile import Target, form, plan_with

from hushfed import Study
from hushfed.protos.messages import Failure
from hushfed.task.jobs.screening.counts import CellCounts, ScreeningQuery
from hushfed.task.jobs.screening.stage import screened_encoding_stages, screened_encoding_trials

pytestmark = pytest.mark.usefixtures("quick_reading")

COLUMNS = {
    "x": {"kind": "number", "missing": [999, "refused"]},
    "z": {"range": [0, 1]},
    "day": "date",
    "ward": "category",
    "sex": {"categories": ["M", "F"]},
}
USUAL = {"x": 1.5, "z": 0.5, "day": "2020-01-31", "ward": "a", "sex": "M", "y": 1}
ODD_ROWS = [
    {"x": 1e300, "z": -5e-324, "day": "never", "ward": "", "sex": "male", "y": 2},
    {"x": "refused", "z": "inf", "day": "", "ward": "b", "sex": "", "y": ""},
    {"x": -0.0, "z": "high", "day": "1900-01-01", "ward": "c", "sex": "F", "y": "dead"},
]
QUERIES = [dict.fromkeys(range(6), ()), {5: ()}, {3: tuple(range(500, 512)), 4: (1, 0)}]


def target(folder, rows):
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return Target(folder, columns, max_rows=50, columns=list(USUAL), unit="who")


@pytest.mark.long(after=2)
@pytest.mark.parametrize("label", [{"classes": [0, 1]}, {"label_range": [0, 1]}])
@pytest.mark.parametrize("odd", [*([row] for row in ODD_ROWS), ODD_ROWS])
def test_no_query_tells_neighbouring_tables_apart(tmp_path, label, odd):
    rows = [USUAL | {"who": f"p{n}"} for n in range(40)]
    more = [row | {"who": "one more"} for row in odd]
    pair = target(tmp_path / "with", rows[:1] + more + rows[1:]), target(tmp_path / "without", rows)
    study = Study(label="y", unit="who", columns=COLUMNS, trust="local", **label)
    for seed, columns in enumerate(QUERIES):
        plan, query = plan_with(study, 1.0), ScreeningQuery(columns=columns)
        one, other = (site.ask(plan, "screening", query, seed=seed) for site in pair)
        statistic = CellCounts(study, columns)
        assert form(one) == form(other) == ("float32", (statistic.size,), True)
        exact = []
        for site in pair:
            data, schedule = site.site.prepared(plan)
            asked = data.statistic("screening", query.model_dump_json(), None)
            batches = schedule.of(asked)[0]
            exact.append(data.total(asked, site.site.random, batches))
        assert 0.999 < np.linalg.norm(np.subtract(*exact)) / statistic.bound <= 1


@pytest.mark.parametrize(
    "columns", [{}, {-1: ()}, {6: ()}, {0: (0,)}, {3: (7, 7)}, {3: (512,)}, {4: (2,)}, {5: (-1,)}]
)
def test_a_query_that_does_not_fit_is_refused(tmp_path, columns):
    site = target(tmp_path / "site", [USUAL | {"who": f"p{n}"} for n in range(40)])
    study = Study(label="y", classes=[0, 1], unit="who", columns=COLUMNS, trust="local")
    query = ScreeningQuery.model_construct(columns=columns)
    assert site.ask(plan_with(study, 1.0), "screening", query) is Failure.BAD_QUERY


@pytest.mark.parametrize(
    "keys",
    [
        {"columns": COLUMNS, "task": "regression"},
        {"columns": {"ward": "category"}, "classes": [0, 1], "screening": "off"},
        {"input_shape": [2], "task": "regression"},
    ],
)
def test_each_stage_before_the_model_has_a_trial_for_the_deadline(keys):
    study = Study(label="y", **keys)
    stages, trials = screened_encoding_stages(study), screened_encoding_trials(study)
    assert trials.keys() == {stage.name for stage in stages}
    assert all(stage.statistic(trials[stage.name].query, None).size for stage in stages)

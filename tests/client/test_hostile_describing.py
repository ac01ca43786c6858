"""Whatever `describe` is asked, one unit moves a site's sum by at most one bound."""

import numpy as np
import pytest
from harness.hostile import Target, form, plan_with

from hushfed import Study
from hushfed.protos.messages import Failure
from hushfed.task.data.records import Records
from hushfed.task.jobs.describe.sums import OutlineQuery, TallyQuery
from hushfed.task.jobs.table import job_for

pytestmark = pytest.mark.usefixtures("quick_reading")

ODD = [np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324, -0.0, 0, 1, -1, 0.5, 1e30, 1e-100, 7]
EDGES = [-1e30, -1, -1e-100, 0, 1e-100, 0.5, 1 - 2**-53, 1, 7, 1e30 * (1 - 2**-52), 1e30]
COLUMNS = {"x": "number", "t": "number", "c": {"categories": list("abcde")}}
STUDY = {"job": "describe", "label": "y", "classes": [0, 1], "time": "t", "columns": COLUMNS}


def some_edges(random, choices=EDGES):
    return tuple(np.sort(random.choice(choices, random.integers(2, 6), replace=False)))


@pytest.mark.parametrize("keys", [{}, {"by": "c"}, {"unit": "who"}, {"by": "c", "unit": "who"}])
def test_no_row_is_longer_than_the_bound_or_moves_another(keys):
    random, stages = np.random.default_rng(0), job_for(Study(**STUDY, **keys)).stages[-2:]
    longest = dict.fromkeys((stage.name for stage in stages), 0)
    for _ in range(40):
        edges = {0: some_edges(random), 1: some_edges(random)}
        times, cap = (0, *some_edges(random, EDGES[4:])), int(random.choice([1, 3, 10**6]))
        queries = (
            OutlineQuery(edges=edges),
            TallyQuery(edges=edges, moments=(0, 1, 1), times=times, most_rows=cap),
        )
        rows = Records(
            random.choice(ODD, (12, 2)),
            random.integers(6, size=(12, 1), dtype=np.int16),
            random.choice([0, 1, np.nan], 12),
            unit_rows=random.choice([0, 1, 2, 10**9], 12),
            unrecognised=random.random((12, 4)) < 0.5,
        )
        for stage, query in zip(stages, queries, strict=True):
            statistic = stage.statistic(query, None)
            with np.errstate(all="raise"):
                each = np.array([statistic.total(rows.take(np.array([n]))) for n in range(12)])
                assert not statistic.total(rows.padding(5)).any()
            assert statistic.total(rows) == pytest.approx(each.sum(axis=0), abs=1e-12)
            lengths = np.linalg.norm(each, axis=1) / statistic.bound
            longest[stage.name] = max(longest[stage.name], lengths.max())
    assert all(0.99 < length <= 1 + 1e-12 for length in longest.values())


def site(folder, *more):
    rows = [(1.5, 3, "a", 1, f"p{n}") for n in range(40)] + [(*row, "one more") for row in more]
    table = dict(zip(["x", "t", "c", "y", "who"], zip(*rows, strict=True), strict=True))
    return Target(folder, table, max_rows=50, columns=list("xtcy"), unit="who")


def test_a_guarded_site_s_replies_differ_by_one_bound(tmp_path):
    odd = (1e300, -4, "other", ""), ("high", "", "", 2), (-5e-324, 1e300, "e", 1)
    pair = site(tmp_path / "with", *odd), site(tmp_path / "without")
    study = Study(**STUDY, unit="who", trust="local")
    job, plan = job_for(study), plan_with(study, 1.0)
    assert job.trials().keys() == {stage.name for stage in job.stages}
    for stage in job.stages[-2:]:
        query, exact = job.trials()[stage.name].query, []
        statistic = stage.statistic(query, None)
        for target in pair:
            assert form(target.ask(plan, stage.name, query)) == ("float32", (statistic.size,), True)
            data, schedule = target.site.prepared(plan)
            asked = data.statistic(stage.name, query.model_dump_json(), None)
            exact.append(data.total(asked, target.site.random, schedule.of(asked)[0]))
        assert 0.5 < np.linalg.norm(np.subtract(*exact)) / statistic.bound <= 1


@pytest.mark.parametrize(
    "keys",
    [
        {"edges": {0: ()}},
        {"edges": {0: (), 1: (), -1: ()}},
        {"edges": {0: (1, 1), 1: ()}},
        {"edges": {0: (0, 1e-300), 1: ()}},
        {"moments": (0,)},
        {"moments": (9,)},
        {"times": (0,)},
        {"times": (1, 2)},
        {"most_rows": 0},
    ],
)
def test_a_query_that_does_not_fit_is_refused(tmp_path, keys):
    plan = plan_with(Study(**STUDY, unit="who", trust="local"), 1.0)
    query = TallyQuery.model_construct(**{"edges": {0: (), 1: ()}} | keys)
    assert site(tmp_path / "site").ask(plan, "describing", query) is Failure.BAD_QUERY

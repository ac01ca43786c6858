"""Whatever a regression's round asks, one row moves a site's sum by at most its bound."""

import numpy as np
import pytest
from harness.hostile import Target, form, plan_with
from harness.regressions import cohort

from hushfed import Study
from hushfed.protos.messages import Failure
from hushfed.task.data.records import Records
from hushfed.task.jobs.estimate.sums import FITTING, MAX_DEGREE, FittingQuery
from hushfed.task.jobs.table import job_for

FAMILIES = "logistic", "linear", "poisson", "hazard"
ODD = [0, 1, -1, 0.3, 5e-324, 1e-30, 1e6, -1e30, 1e308, np.nan]


def odd_question(random, study):
    def size():
        return 10.0 ** random.choice([-12, -3, 0, 0, 1, 15])

    degree = int(random.integers(MAX_DEGREE + 1)) * bool(study.time)
    edges = [(0, 1), (0, 2e-12, 1e-9, 1), np.linspace(0, 1, 49), (0, 1e-11)][random.integers(4)]
    count = len(edges) - 1
    pieces = {
        "edges": edges,
        "masses": random.choice([1e-9, 1], count),
        "places": random.choice([-1, 0, 1e-300, 0.3], count),
    }
    query = FittingQuery(
        centres=random.choice([0, 0, 0, 0.5, -1e30], 8).tolist(),
        spreads=random.choice([1, 1, 1, 1e-30, 1e30], 8).tolist(),
        limits=random.choice([1e15] * 10 + [1e-12, 1], 7 * random.integers(2)).tolist(),
        follow_up=random.choice([1, 1, 1e-30, 1e30]),
        reach=size(),
        clip=size(),
        curvature=size(),
        shares=random.choice([1e-6, 1], 5).tolist(),
        pieces=pieces if study.time else None,
        degree=degree,
        longest=random.choice([0.1, 2, 100]),
    )
    usual = random.normal(size=72 + degree) * 10.0 ** random.integers(-3, 2)
    return query, np.where(
        random.random(len(usual)) < random.random() ** 4, random.choice(ODD, len(usual)), usual
    )


@pytest.mark.long(after=1)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_row_adds_at_most_the_bound_whatever_the_others_hold(family):
    random, study = np.random.default_rng(0), Study(**cohort(family, 9, 0)[1])
    stage, longest = job_for(study).stages[-1], 0
    for _ in range(400):
        statistic = stage.statistic(*odd_question(random, study))
        numbers = random.normal(size=(6, len(study.numbers))) ** 2
        numbers = np.where(
            random.random(numbers.shape) < 0.1, random.choice(ODD, numbers.shape), numbers
        )
        labels = random.choice([0.0, 1.0] if study.classes else ODD[:-1], 6)
        rows = Records(numbers, random.integers(4, size=(6, 1), dtype=np.int16), labels)
        with np.errstate(all="ignore"):
            sums = [
                statistic.total(rows.in_slots(np.array(slots)))
                for slots in (
                    [0, 1, 2, 3, 4, 5],
                    [-1, 1, 2, 3, 4, 5],
                    [0, -1, -1, -1, -1, -1],
                    [-1] * 6,
                )
            ]
        assert np.isfinite(sums).all()
        assert not sums[3].any()
        assert np.abs(sums[0] - sums[1] - sums[2]).max() < 1e-9
        assert np.linalg.norm(sums[0]) <= 6 * statistic.bound * (1 + 2**-24)
        longest = max(longest, np.linalg.norm(sums[2]))
    assert 0.99 < longest <= statistic.bound * (1 + 2**-24)


@pytest.mark.usefixtures("quick_reading")
def test_a_guarded_site_answers_alike_or_refuses_alike(tmp_path):
    table, settings, _ = cohort("hazard", 40, 0)
    site = Target(tmp_path / "site", table, max_rows=50, columns=list(table))
    study = Study(**settings, trust="local")
    query, parameters = odd_question(np.random.default_rng(1), study)
    size = job_for(study).stages[-1].statistic(query, parameters).size
    plan = plan_with(study, 1.0)
    assert form(site.ask(plan, FITTING, query, parameters)) == ("float32", (size,), True)
    for change in (
        {"pieces": None},
        {"pieces": query.pieces.model_copy(update={"edges": (0,)})},
        {"centres": (0,)},
        {"limits": (1,)},
        {"clip": 0},
    ):
        bad = query.model_copy(update=change)
        assert site.ask(plan, FITTING, bad, parameters) is Failure.BAD_QUERY
    assert site.ask(plan, FITTING, query, parameters[1:]) is Failure.BAD_QUERY

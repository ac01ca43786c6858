"""Screening stops a run whose sites code their tables differently, and no other."""

import numpy as np
import pytest
from harness.hospitals import FAULTS, faulty, hospital, screenings, study_of, unlike_patients

import hushfed
from hushfed import InputError, Study
from hushfed.client.data import SiteData
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.server import PrivateStrategy
from hushfed.simulation.simulate import prepare
from hushfed.task.data.sources import site_records
from hushfed.task.jobs.job import Outlook
from hushfed.task.jobs.table import job_for
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.tables import read_table


@pytest.mark.long(after=4)
@pytest.mark.parametrize("sites", [2, 3])
@pytest.mark.parametrize("fault", FAULTS)
def test_another_coding_is_found(fault, sites):
    column, tables, study = faulty(fault, sites)
    found = [finding for run in screenings(tables, study, 20) for finding in run.findings]
    assert len(found) >= 19
    assert {finding.column for finding in found} == {column}
    assert all({"site-1", "site-2"} & set(finding.sites) for finding in found)
    if sites == 2:
        assert all({*f.sites, *f.others} == {"site-1", "site-2"} for f in found)


@pytest.mark.long(after=2)
@pytest.mark.parametrize("epsilon", [1, 1000])
@pytest.mark.parametrize(
    "tables",
    [
        unlike_patients,
        lambda: [hospital(20, n) for n in range(40)],
        lambda: [hospital(3000, 0), hospital(20, 1)],
        lambda: [hospital(2000, n, sex="FM"[n]) for n in range(2)],
    ],
)
def test_other_patients_and_noise_stop_nothing(tables, epsilon):
    assert not any(run.findings for run in screenings(tables(), study_of(epsilon=epsilon), 20))


def test_a_run_stops_unless_told_to_go_on(tmp_path):
    _, tables, study = faulty("death, declared")
    with pytest.raises(InputError, match=r"'death' .* at site-1, .*--screening warn"):
        hushfed.simulate(tables, study, seed=0)
    hushfed.simulate(tables, study, seed=0, screening="warn", rounds=5).save(tmp_path / "run")
    result = hushfed.load(tmp_path / "run").result
    assert "site-1" in result.warnings()["sites_differ"]
    (share,) = [s for s in result.facts.screening.shares if s.column == "death"]
    assert (share.site, share.fault) == ("site-1", "unrecognised")
    assert share.value == pytest.approx(0.27, abs=0.1)


def test_a_stopped_run_stays_stopped_after_a_restart(tmp_path):
    _, tables, study = faulty("creatinine, no range")
    simulation = prepare(tables, study, seed=0)
    with simulation.engine(list(simulation.sites.values())) as grid, Ledger(None) as ledger:
        names = dict(zip(grid.get_node_ids(), simulation.sites, strict=True))
        for _ in range(2):
            strategy = PrivateStrategy(
                simulation.plan, ledger, checkpoint=tmp_path / "saved", enrolled=lambda: names
            )
            with pytest.raises(InputError, match="screening stopped the run"):
                strategy.start(grid)
            assert [strategy.gate.used(name) for name in ("screening", "scales")] == [2, 0]


def test_a_site_that_never_answers_is_a_warning():
    job = job_for(study_of())
    learner = job.learner(Outlook(("here", "gone"), {"screening": 30}))
    for _ in range(2):
        size = job.stages[1].statistic(learner.ask("screening").query, None).size
        learner.absorb("screening", Noised(np.array([[0.0] * size, [np.nan] * size]), 100))
    assert "from gone," in learner.screened.warnings()["unscreened"]


def test_only_screening_sees_rows_without_a_label():
    study = Study(label="y", classes=[0, 1], columns={"x": "number"}, unit="who")
    table = read_table({"y": [2, 0, None, 1, 2], "x": [1, 2, 3, 4, 5], "who": list("aabcd")})
    data = SiteData(job_for(study), site_records(table, study), b"key")
    assert data.records.numbers.ravel().tolist() == [2, 4]
    assert data.records.unit_rows.tolist() == [1, 1]
    queries = {"survey": "{}", "screening": '{"columns": {"1": []}}'}
    counts = [data.total(data.statistic(*q, None), SecureRandom())[0] for q in queries.items()]
    assert counts == [2, 4]
    study = study.replace(job="describe", screening="off")
    data = SiteData(job_for(study), site_records(table, study), b"key")
    assert data.records_for(data.job.stages[-1]).unit_rows.tolist() == [2, 1, 2, 1, 1]


def test_a_plan_stored_without_the_key_has_no_such_stage():
    plan = make_plan(study_of().replace(screening="off"))
    stored = plan.model_dump(mode="json", exclude={"study": {"screening"}})
    assert Plan.model_validate(stored).is_current
    assert Plan.model_validate(stored).key == plan.key

"""The job `evaluate`, against scikit-learn's figures on the same rows."""

import csv
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from harness.validation import (
    KINDS,
    WARDS,
    Truth,
    covers,
    hospitals,
    patients,
    saved_run,
    settings,
)
from support import Tap, site

import hushfed
from hushfed import InputError, Study
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.protos.messages import Request
from hushfed.protos.vectors import pack
from hushfed.server import PrivateStrategy
from hushfed.task.data.records import table_features, table_records
from hushfed.task.jobs.evaluate.row_cap import RowsQuery, UnitsWithMoreRows
from hushfed.task.jobs.evaluate.sums import FiguresQuery, SpreadQuery
from hushfed.task.jobs.table import job_for
from hushfed.task.protocol.plan import make_plan
from hushfed.task.results.scoring import scoring
from hushfed.task.tables import read_table

BY_WARD = {"job": "evaluate", "by": "ward", "columns": {"ward": {"categories": list(WARDS)}}}


def scored(run, data, **changes):
    return hushfed.simulate(data, run=run, **{"job": "evaluate", "seed": 0} | changes)


def figures(run):
    return [row for rows in run.tables.values() for row in rows]


def codes(run):
    return {warning["code"] for warning in run.warnings}


def check_exact(run, sites, **changes):
    """With hardly any noise, every interval has the rows' own figure, and most are narrow."""
    found, truth = scored(run, sites, epsilon=1000, **changes), Truth(run, sites)
    assert [row for row in figures(found) if not covers(row, truth.of(row))] == []
    for row in found.tables["performance"]:
        long_tail = run.study.exposure and row["metric"] in ("rmse", "r2")  # so maybe withheld
        if not (row["group"] or row["site"] or long_tail):
            assert row["value"] == pytest.approx(truth.of(row), rel=0.03, abs=0.01), row
    return found


@pytest.mark.long(after=2)
@pytest.mark.parametrize("kind", ["common", "three classes", "normal", "counts"])
def test_with_a_huge_budget_the_figures_are_scikit_learn_s(kind):
    found = check_exact(saved_run(kind), hospitals(kind, 6000, 0), by="ward")
    assert {row["group"] for row in figures(found)} == {None, *WARDS, "(other or missing)"}
    assert {row["site"] for row in figures(found)} == {None, "east", "north", "south"}
    assert ("thresholds" in found.tables) == (kind == "common")


@pytest.mark.long(after=1)
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("common", {"model": "additive"}),
        ("common", {"model": "linear", "class_weights": "balanced"}),
        ("common", {"model": "mlp", "hidden": [8]}),
        ("common", {"job": "estimate"}),
        ("normal", {"job": "estimate"}),
    ],
)
def test_it_scores_each_kind_of_model_by_one_of_its_own_columns(kind, changes, tmp_path):
    """Training hashes the wards, and listing them as groups must not change a prediction."""
    study = settings(kind) | changes | {"epsilon": 8, "rounds": 20}
    study["columns"]["ward"] = "category"
    hushfed.simulate(patients(kind, 4000, 7), study, seed=0).save(tmp_path / "run")
    run, sites = hushfed.load(tmp_path / "run"), hospitals(kind, 5000, 1)
    if "class_weights" not in changes:
        check_exact(run, sites, by="ward")
        return
    found = scored(tmp_path / "run", sites, epsilon=1000).metrics["private"]
    flagged = np.concatenate([run.predict(table)[table["y"] == 1] for table in sites.values()])
    assert found["sensitivity"]["value"] == pytest.approx(flagged.mean(), abs=0.005)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_the_intervals_cover_the_truth(kind):
    run, covered = saved_run(kind), defaultdict(list)
    truth = Truth(run, hospitals(kind, 60_000, 5000))
    for seed in range(6):
        trust = ("central", "distributed", "local")[seed % 3]
        found = scored(run, hospitals(kind, 6000, seed), **BY_WARD, trust=trust, seed=seed)
        for row in figures(found):
            whose = "group" if row["group"] else "site" if row["site"] else "everyone"
            if row["metric"] != "rows":
                covered[whose].append(covers(row, truth.of(row)))
    assert min(np.mean(each) for each in covered.values()) >= 0.88


def with_frequent_attenders(count, seed):
    """One person in a hundred has 60 rows, mostly with the outcome: a quarter of all the rows."""
    random, table = np.random.default_rng(seed), patients("common", count, seed)
    frequent = np.arange(count) % 100 == 0
    person = np.repeat(np.arange(count), np.where(frequent, 60, random.geometric(0.6, count)))
    table = {name: column[person] for name, column in table.items()}
    outcome = np.where(frequent[person], random.random(len(person)) < 0.8, table["y"])
    return table | {"y": outcome, "id": seed * 10**7 + person}


@pytest.mark.long
def test_the_intervals_allow_for_people_with_many_rows():
    run = saved_run("repeated")
    sites = {name: with_frequent_attenders(3000, n) for n, name in enumerate("ab")}
    truth, covered = Truth(run, sites), defaultdict(list)
    for seed in range(5):
        found = scored(run, sites, seed=seed, trust=("central", "distributed")[seed % 2])
        for row in figures(found):
            covered[row["metric"]].append(covers(row, truth.of(row)))
    assert min(np.mean(each) for each in covered.values()) >= 0.9
    assert scored(run, sites, epsilon=20).metrics["private"]["rate"]["value"] is not None


def test_a_unit_adds_one_at_most_to_the_count_of_those_with_more_rows():
    study = scoring(Study(job="evaluate"), saved_run("repeated"))
    records = table_records(read_table(patients("repeated", 6, 0)), study)[0].between(0, 6)
    records = replace(records, unit_rows=np.array([1, 3, 4, 6, 7, 10**9]))
    total = UnitsWithMoreRows(RowsQuery(above=3)).total(records.in_slots(np.arange(-3, 6)))
    assert total.tolist() == [2, 1, 0, 0, 0, 0, 0, 1]


def test_a_cohort_is_scored_as_if_the_other_rows_were_not_there():
    run, sites = saved_run("common"), hospitals("common", 6000, 0)
    where = {"age": {"at_least": 0.2}, "ward": ["general", "small"]}
    found = scored(run, sites, where=where, epsilon=1000)
    for name, table in sites.items():
        kept = (table["age"] >= 0.2) & (table["ward"] != "surgery")
        sites[name] = {key: column[kept] for key, column in table.items()}
    truth = Truth(run, sites)
    assert [r for r in figures(found) if not covers(r, truth.of(r))] == []


def test_one_table_is_one_site_unless_a_split_is_asked_for():
    run, data = saved_run("common"), {"elsewhere": patients("common", 900, 0)}
    run = replace(run, record=run.record.model_copy(update={"sites": ("elsewhere", "other")}))
    found = scored(run, data, only_sites=["elsewhere"])
    assert found.record.sites == ("elsewhere",)
    assert "scored_where_trained" in codes(found)
    assert scored(run, data, sites=2).record.sites == ("site-1", "site-2")


@pytest.mark.long(after=1)
@pytest.mark.parametrize("changes", [{}, {"model": "linear"}, {"job": "estimate"}])
def test_a_column_that_a_site_codes_differently_is_named(changes):
    study = settings("common") | changes | {"epsilon": 8, "rounds": 10}
    study["columns"]["ward"] = "category"
    run = hushfed.simulate(patients("common", 4000, 7), study, seed=0)
    sites = {name: patients("common", 800, n, shift=0.5) for n, name in enumerate("abcd")}
    assert "unfamiliar_values" not in codes(scored(run, sites))
    sites["a"]["dose"] *= 18
    sites["b"]["ward"] = np.char.add(sites["b"]["ward"], " ward")
    sites["c"]["age"] *= np.nan
    warnings = scored(run, sites, trust="local").warnings
    (said,) = (w["message"] for w in warnings if w["code"] == "unfamiliar_values")
    assert ": dose at a; ward at b; age at c. " in said


def test_what_the_data_cannot_tell_is_withheld():
    found = scored(saved_run("rare"), hospitals("rare", 3000, 0), **BY_WARD)
    small = {r["metric"]: r for r in found.tables["performance"] if r["group"] == "small"}
    assert small["auc"]["value"] is small["sensitivity"]["value"] is None
    assert found.metrics["private"]["rate"]["high"] < 0.06


def test_a_group_that_falls_in_one_bin_is_not_said_to_be_guesswork():
    sites = hospitals("common", 20_000, 0)
    for table in sites.values():  # the model ranks them perfectly, within a narrow band of risk
        small = table["ward"] == "small"
        table["dose"][small], table["age"][small] = 0, 0.3 + 1e-3 * table["y"][small]
    found = scored(saved_run("common"), sites, **BY_WARD, epsilon=100)
    auc = next(r for r in figures(found) if (r["group"], r["metric"]) == ("small", "auc"))
    assert auc["value"] is None
    assert auc["high"] > 0.99


@pytest.mark.long(after=1)
@pytest.mark.parametrize("kind", ["common", "three classes", "skewed", "counts"])
def test_no_row_passes_the_bound_and_padding_adds_nothing(kind):
    run, random = saved_run(kind), np.random.default_rng(0)
    study = scoring(Study(**BY_WARD), run)
    job, table = job_for(study), patients(kind, 12, 0)
    table["dose"][:2] = np.nan
    table["age"][:5] = np.nan, 1e300, -1e300, 1e-300, 40
    if not study.classes:
        table["y"] = np.append(table["y"][:-3], [1e300, -1e300, 0])
    records = table_records(read_table(table), study)[0]
    for stage in job.stages[1:] * 8:
        points = tuple(np.unique(random.normal(size=6) * 10.0 ** random.integers(-6, 2)))
        caps = tuple(10 ** random.uniform(-3, 4, 2))
        query = FiguresQuery(edges=tuple(np.clip(points, -30, 30)), ends=points, caps=caps)
        query = SpreadQuery(knots=points) if stage.name == "scores" else query
        statistic = stage.statistic(query, run.parameters)
        with np.errstate(all="ignore"):
            each = [statistic.total(records.take(np.array([n]))) for n in range(len(records))]
            batch = statistic.total(records.in_slots(np.arange(-3, len(records))))
        assert 0 < np.linalg.norm(each, axis=1).max() <= statistic.bound * (1 + 1e-12)
        assert batch == pytest.approx(np.sum(each, axis=0), abs=1e-5)


def test_a_site_scores_only_the_model_that_the_plan_names():
    run = saved_run("common")
    job = job_for(scoring(Study(job="evaluate"), run))
    with pytest.raises(ValueError, match=run.record.run):
        job.stages[-1].statistic(FiguresQuery(), run.parameters + 1e-9)
    assert set(job.trials()) == {stage.name for stage in job.stages}
    strategy = PrivateStrategy(job.study, Ledger(None))
    with pytest.raises(InputError, match="--run"):
        strategy.start(Tap([site(patients("common", 50, 0))]))
    assert strategy.gate.attempt == 0


def without_south(lost, trust, checkpoint=None):
    """A run in which the last site's replies to some attempts, by stage and number, are lost."""
    run, sites, seen = saved_run("common"), hospitals("common", 6000, 0), defaultdict(int)
    study = scoring(Study(**BY_WARD, epsilon=300, trust=trust, min_sites=2), run)

    def change(message, reply):
        request = Request.of(message)
        if request.stage and not request.dry and message.metadata.dst_node_id == nodes[-1]:
            seen[request.stage] += 1
            return [] if lost(request.stage, seen[request.stage]) else [reply]
        return [reply]

    members = [site(table, random=SecureRandom(n)) for n, table in enumerate(sites.values())]
    grid, plan, ledger = Tap(members, change), make_plan(study), Ledger(None)
    nodes = list(grid.get_node_ids())
    for rounds in (1, None) if checkpoint else (None,):
        strategy = PrivateStrategy(
            plan,
            ledger,
            enrolled=lambda: dict(zip(nodes, sites, strict=True)),
            checkpoint=checkpoint,
            random=SecureRandom(rounds or 9),
        )
        strategy.start(grid, pack(run.parameters), num_rounds=rounds)
        strategy.save()
    return strategy.run(), run, sites


@pytest.mark.long(after=1)
@pytest.mark.parametrize("trust", ["central", "distributed", "local"])
def test_attempts_that_lack_a_site_do_not_bend_the_figures(trust, tmp_path):
    found, run, sites = without_south(lambda _, n: n == 1, trust, tmp_path / "checkpoint")
    truth = Truth(run, sites)
    assert [r for r in figures(found) if not covers(r, truth.of(r))] == []
    assert found.metrics["private"]["rows"]["value"] == pytest.approx(6000, abs=5)
    assert "partial_figures" not in codes(found)


def test_figures_that_lack_a_site_say_so():
    found, run, sites = without_south(lambda stage, _: stage not in ("survey", "scores"), "local")
    del sites["south"]
    truth = Truth(run, sites)
    assert [r for r in figures(found) if not covers(r, truth.of(r))] == []
    (said,) = (w["message"] for w in found.warnings if w["code"] == "partial_figures")
    assert "The overall figures lack south." in said


def test_the_new_study_keeps_its_own_terms_and_names_the_model(tmp_path):
    sites = hospitals("common", 6000, 0)
    terms = {"only_sites": ["east", "north"], "trust": "local", "title": "Old", "epsilon": 5}
    run = hushfed.simulate(sites, settings("common") | terms, rounds=10, screening="off")
    assert (run.record.sites, run.record.left_out) == (("east", "north"), {})
    found = scored(run, sites)
    study = found.study
    assert (study.only_sites, study.trust, study.title, study.epsilon) == ((), "central", None, 1)
    assert "scored_where_trained" in codes(found)
    assert "scored_where_trained" not in codes(scored(run, sites, only_sites=["south"]))
    assert sum(release["count"] for release in found.releases) <= 20

    run.save(tmp_path / "model")
    assert scored(tmp_path / "model", sites).study.scored == study.scored
    found.save(tmp_path / "scores")
    assert hushfed.load(tmp_path / "scores").tables == found.tables
    assert run.record.run in (tmp_path / "scores" / "report.html").read_text()
    with (tmp_path / "scores" / "thresholds.csv").open() as file:
        assert "0.5" in {row["threshold"] for row in csv.DictReader(file)}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"label": "ward"}, "label is 'ward', and the saved run's is 'y'"),
        ({"classes": [1, 0]}, "classes"),
        ({"task": "regression"}, "task"),
        ({"model": "mlp"}, "model is 'mlp'"),
        ({"time": "age"}, "time"),
        ({"columns": {"age": {"range": [0, 1]}}}, "range of 'age'"),
        ({"columns": {"age": "date"}}, "kind of 'age'"),
        ({"columns": {"ward": "category"}}, "no column 'ward'"),
        ({"ignore": "age"}, "needs 'age'"),
        ({"by": "age"}, "by needs categories"),
        ({"by": "y"}, "one outcome"),
        ({"job": "train"}, "--run is for --job evaluate"),
        ({"only_sites": ["suoth"]}, "did you mean 'south'"),
        ({"only_sites": ["east"], "min_sites": 2}, "min_sites is 2"),
        ({"test": patients("common", 9, 0)}, "--test"),
    ],
)
def test_a_study_that_contradicts_the_model_is_refused(changes, said):
    with pytest.raises(InputError, match=said):
        scored(saved_run("common"), hospitals("common", 600, 0), **changes)


def test_a_run_that_cannot_be_scored_is_refused():
    sites = hospitals("common", 3000, 0)
    with pytest.raises(InputError, match="--run RUN_DIR"):
        scored(None, sites)
    with pytest.raises(InputError, match="evaluate, which gives no model"):
        scored(scored(saved_run("common"), sites), sites)
    timed = patients("common", 3000, 0) | {"days": np.arange(1, 3001) % 97 + 1}
    hazard = hushfed.simulate(timed, settings("common"), job="estimate", time="days", epsilon=9)
    with pytest.raises(InputError, match="hazard"):
        scored(hazard, sites)


def test_groups_that_share_a_hash_bucket_are_named_together():
    study = Study(columns={"ward": "category"})
    names = [f"ward {n}" for n in range(100)]
    buckets = table_features(read_table({"ward": names}), study).codes[:, 0].tolist()
    shared = next(bucket for bucket in buckets if buckets.count(bucket) > 1)
    pair = [name for name, bucket in zip(names, buckets, strict=True) if bucket == shared]
    table = patients("common", 2000, 0) | {"ward": np.resize(pair, 2000)}
    run = hushfed.simulate(table, label="y", rounds=5, epsilon=9, seed=0)
    found = scored(run, table, by="ward", columns={"ward": {"categories": pair}})
    assert " or ".join(pair) in {row["group"] for row in figures(found)}

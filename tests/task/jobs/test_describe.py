"""The job `describe`, against known truth, pandas and statsmodels."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness.cluster import HUB
from harness.descriptions import Exact, cohort, described, trials
from statsmodels.datasets import heart
from typer.testing import CliRunner

import hushfed
from hushfed.cli import app
from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.mechanisms.trust import TRUSTS
from hushfed.evidence.verify import verify
from hushfed.task.jobs.describe.outline import NumberOutline
from hushfed.task.jobs.job import Outlook
from hushfed.task.jobs.table import job_for

SHARES = "share", "missing", "survival"
EXACT = {"job": "describe", "epsilon": 1000, "seed": 0}


@cache
def twenty_runs(kind):
    return trials(kind, 5000, 20, population=100_000)


def figures(run):
    rows = run.statistics
    return {(r["column"], r["level"], r["group"], r["statistic"]): r for r in rows}


@pytest.mark.long
@pytest.mark.parametrize("kind", ["usual", "awkward", "tiny group", "repeated, skewed"])
def test_intervals_cover_the_truth(kind):
    rows = twenty_runs(kind)
    assert rows.groupby("statistic")["covers"].mean().min() >= 0.88
    assert rows["width"].map(np.isfinite).mean() > 0.7


@pytest.mark.long
def test_5000_people_are_described_closely():
    rows = twenty_runs("usual")
    errors = rows.groupby(["statistic", "column", "group"])["error"].median()
    assert errors[list(SHARES)].max() < 0.03
    assert errors["mean"].max() < 0.1
    assert rows["error"].isna().mean() < 0.01


def agrees(run, frame, exact):
    for row in run.statistics:
        if row["level"] == "(not listed)" or row["value"] is None:
            continue
        name = row["statistic"]
        if name in ("count", *SHARES):
            close = 1 if name == "count" else 0.03 if name == "survival" else 0.005
        else:
            close = frame[row["column"]].std() * max(0.02, 2.5 / len(frame) ** 0.5)
            close *= 1 if name in ("mean", "sd") else 2
        assert row["value"] == pytest.approx(exact(row), abs=close), row
    assert np.mean([row["value"] is None for row in run.statistics]) < 0.1


@pytest.mark.skipif("HUSHFED_TABLES" not in os.environ, reason="needs the real tables")
@pytest.mark.parametrize(
    ("name", "by"), [("adult-test", "income"), ("heart", "sex"), ("housing", None)]
)
def test_with_a_huge_budget_it_agrees_with_pandas(name, by):
    path = Path(os.environ["HUSHFED_TABLES"], f"{name}.csv")
    frame = pd.read_csv(path, na_values="?", dtype={"fbs": str, "exang": str})
    frame = frame.drop(columns=["id", "fbs", "exang"], errors="ignore")
    agrees(hushfed.simulate(frame, **EXACT, by=by), frame, Exact(frame, by))


def test_with_a_huge_budget_it_agrees_with_kaplan_and_meier():
    frame, settings = cohort("usual", 3000, 0)
    agrees(hushfed.simulate(frame, settings, **EXACT), frame, Exact(frame, "arm", "died"))
    real = heart.load_pandas().data.astype({"censors": int})
    study = {"label": "censors", "classes": [0, 1], "time": "survival", "columns": {}}
    run, exact = hushfed.simulate(real, study, **EXACT), Exact(real, None, "censors")
    curve = [row for row in run.statistics if row["statistic"] == "survival"]
    assert len(curve) > 3
    assert {row["group"] for row in curve} == {None}
    assert [r["value"] for r in curve] == pytest.approx([exact(r) for r in curve], abs=0.04)


@pytest.mark.long
def test_a_curve_does_not_go_on_past_the_end_of_follow_up():
    for seed in range(15):
        rows = described(*cohort("usual", 5000, seed), seed).result().facts.statistics
        assert 1000 <= max(row.level for row in rows if row.statistic == "survival") <= 1825


@pytest.mark.parametrize("screening", ["stop", "off"])
def test_people_with_no_label_are_described_too(screening, caplog):
    table = {"who": np.arange(3000) // 3, "sick": ["no"] * 900 + ["yes"] * 600 + [None] * 1500}
    table["age"] = [40.0] * 1500 + [60.0] * 1500
    study = {"label": "sick", "unit": "who", "columns": {"age": "number"}, "screening": screening}
    found = figures(hushfed.simulate(table, study, **EXACT))
    assert found[None, None, None, "count"]["value"] == pytest.approx(1000, abs=3)
    assert found["age", None, None, "mean"]["value"] == pytest.approx(50, abs=0.3)
    assert "Dropped" not in caplog.text


def test_awkward_columns_and_rows_without_a_label():
    frame = pd.DataFrame(
        {
            "sick": ["no", "yes", "no", None, "unsure"] * 200,
            "ward": ["a", "b", "c", None] * 250,
            "flag": [0, 0, 0, 1] * 250,
            "same": 5,
            "cost": [0.0] * 900 + [123.5] * 100,
            "day": ["2020-03-01", "2020-03-11", "2020-03-21", "2020-03-11"] * 250,
            "empty": np.nan,
        }
    )
    columns = dict.fromkeys(["flag", "same", "cost", "empty"], "number")
    columns |= {"day": "date", "ward": {"categories": ["a", "b"]}}
    study = {"label": "sick", "classes": ["no", "yes"], "columns": columns}
    run = hushfed.simulate(frame, study, **EXACT)
    values = {key: row["value"] for key, row in figures(run).items()}
    expected = {
        (None, None, None, "count"): 1000,
        (None, None, "yes", "count"): 200,
        ("sick", None, None, "missing"): 0.2,
        ("sick", "(not listed)", None, "share"): 0.25,
        ("ward", None, None, "missing"): 0.25,
        ("ward", "(not listed)", None, "share"): 1 / 3,
        ("flag", "1", None, "share"): 0.25,
        ("same", None, None, "q1"): 5,
        ("same", None, None, "q3"): 5,
        ("cost", None, None, "q3"): 0,
        ("cost", None, None, "mean"): 12.35,
        ("empty", None, None, "missing"): 1,
    }
    assert {key: values[key] for key in expected} == pytest.approx(expected, rel=0.01)
    assert values["day", None, None, "median"] == values["day", None, None, "mean"] == "2020-03-11"
    assert values["empty", None, None, "mean"] is None
    assert [warning["code"] for warning in run.warnings] == ["cannot_tell"]


def test_the_count_is_of_people_and_the_rest_is_about_rows():
    person = np.arange(4000).repeat([1, 3] * 2000)
    frame = pd.DataFrame({"who": person, "often": person % 2})
    found = figures(hushfed.simulate(frame, **EXACT, unit="who"))
    assert found[None, None, None, "count"]["value"] == 4000
    assert found["often", "1", None, "share"]["value"] == pytest.approx(0.75, abs=0.002)


def test_a_count_alone_has_the_whole_budget():
    run = hushfed.simulate({"age": np.arange(3000)}, {"job": "describe", "columns": {}}, seed=0)
    (row,) = run.statistics
    assert [release["purpose"] for release in run.releases] == ["counting"]
    assert run.epsilon == pytest.approx(0.1, rel=1e-3)
    assert abs(row["value"] - 3000) < row["high"] - row["low"] < 150


def test_a_round_that_lacks_a_site_is_not_averaged_in():
    job = job_for(hushfed.Study(job="describe"))
    learner = job.learner(Outlook(("a", "b"), {"counting": 10}))
    for count in (2004, 1500, 1996):
        learner.absorb("counting", Noised(np.array([count], float), 10))
    assert learner.result().tables()["statistics"][0]["value"] == 2000
    assert list(learner.result().warnings()) == ["rounds_set_aside"]


@pytest.mark.parametrize("people", [1, 30, 300])
def test_few_people_give_a_result_that_claims_little(people):
    for seed in range(10):
        frame, settings = cohort("repeated" if seed % 2 else "awkward", people, seed)
        result = described(frame, settings, seed).result()
        assert result.display().rows
        assert "cannot_tell" in result.warnings()
        assert all(r.value is None for r in result.facts.statistics if r.low is r.high is None)
        rows = [row for row in result.facts.statistics if row.column == "sex" and row.level]
        assert all(row.value is None or row.high - row.low > 0.15 for row in rows)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"time": "days"}, "time needs a label with two classes"),
        ({"label": "age", "by": "age", "task": "regression"}, "cannot give the groups"),
        ({"family": "hazard"}, "family is for the job estimate"),
    ],
)
def test_a_study_that_does_not_fit_is_told_why(keys, cause):
    with pytest.raises(hushfed.InputError, match=cause):
        hushfed.simulate(cohort("usual", 200, 0)[0][["age", "days"]], job="describe", **keys)


@pytest.mark.long(after=1)
@pytest.mark.parametrize("trust", TRUSTS)
def test_at_the_command_line_under_every_trust_mode(tmp_path, trust):
    frame, out = cohort("usual", 8000, 0)[0].drop(columns="id"), tmp_path / "run"
    frame.to_csv(tmp_path / "t.csv", index=False)
    command = f"simulate --job describe --label died --time days --by arm --seed 0 --trust {trust}"
    said = CliRunner().invoke(
        app, [*command.split(), "--data", str(tmp_path / "t.csv"), "--out", str(out)]
    )
    assert "age, mean (SD)" in said.stdout
    assert "Survival at days = " in said.stdout
    assert verify(out).problems == []
    run, rows = hushfed.load(out), pd.read_csv(out / "statistics.csv")
    assert list(rows) == ["column", "level", "group", "statistic", "value", "low", "high"]
    assert len(rows) == len(json.loads(json.dumps(run.statistics)))
    assert run.record.attempts <= 20
    mean = figures(run)["age", None, "b", "mean"]["value"]
    assert mean == pytest.approx(frame.query("arm == 'b'")["age"].mean(), abs=1.5)
    cells = pd.read_csv(out / "histograms.csv").query("column == 'age' and group == 'a'")
    assert cells["share"].sum() == pytest.approx(1, abs=0.1)
    assert "Table 1" in (out / "report.html").read_text()


def test_a_restart_at_any_release_goes_on_alike():
    learner = described(*cohort("repeated", 3000, 0), 0)
    again = job_for(learner.study).learner(learner.outlook)
    again.restore(learner.state())
    assert again.ask("describing") == learner.ask("describing")
    assert again.result().facts == learner.result().facts


def test_over_sockets_and_through_a_crash(cluster):
    frames = {n: cohort("usual", 2000, seed)[0] for seed, n in enumerate(["north", "south"])}
    cluster.start(
        *frames, data={n: f[["age", "sex"]].to_csv(index=False) for n, f in frames.items()}
    )
    cluster.hold("north", 13)  # the second of the rounds
    columns = {"age": "number", "sex": {"categories": ["F", "M"]}}
    study = {"job": "describe", "by": "sex", "columns": columns, "trust": "central"}
    run = cluster.submit(**study, label=None, classes=None)
    cluster.until(lambda: cluster.made("north") == 13)
    cluster.restart(HUB)
    cluster.let_go("north")
    cluster.reaches(run, "finished")
    folder = cluster.folder(run) / "result"
    assert verify(folder).problems == []
    found = figures(done := hushfed.load(folder))
    assert 0 < len(done.record.counted_rounds) < 3
    assert found[None, None, None, "count"]["value"] == pytest.approx(4000, abs=150)
    assert found["age", None, None, "mean"]["value"] == pytest.approx(64, abs=3)


@pytest.mark.long
def test_a_declared_range_bounds_far_values_that_the_noise_hides():
    frame, settings = cohort("usual", 5000, 0)
    frame.loc[:14, "stay"] = 1000
    settings["columns"]["stay"] = {"range": [0, 1000]}
    runs = [described(frame, settings, seed).result().facts.statistics for seed in range(20)]
    means = [
        r
        for rows in runs
        for r in rows
        if (r.column, r.statistic, r.group) == ("stay", "mean", None)
    ]
    assert (
        np.mean([row.high is not None and row.high > frame["stay"].mean() for row in means]) >= 0.9
    )


def of_one_table(frame, seeds, **study):
    """Each seed's figures for everyone, by column, statistic and level."""
    for seed in seeds:
        rows = hushfed.simulate(frame, {"job": "describe"} | study, seed=seed).statistics
        yield {(r["column"], r["statistic"], r["level"]): r for r in rows if r["group"] is None}


def covers(row, truth):
    return (row["low"] is None or row["low"] <= truth) and (
        row["high"] is None or truth <= row["high"]
    )


def padded(people, **columns):
    """With eight more columns, which take their part of the budget."""
    others = np.random.default_rng(0).normal(size=(8, people))
    return pd.DataFrame(columns | {f"x{n}": values for n, values in enumerate(others)})


@pytest.mark.long
def test_a_count_that_the_noise_blurs_is_not_passed_off_as_a_flag():
    vessels = np.repeat([0, 1, 2, 3, np.nan], [180, 70, 40, 20, 600])
    frame = padded(910, vessels=vessels, unmeasured=np.append(np.zeros(200), np.arange(100, 810)))
    for found in of_one_table(frame, range(15)):
        for name in ("vessels", "unmeasured"):
            assert covers(found[name, "mean", None], frame[name].mean())
            if (name, "share", "1") in found:
                assert (name, "share", "(not 0 or 1)") in found
                assert found[name, "mean", None]["value"] is None


@pytest.mark.long
def test_a_mean_allows_for_rare_values_beside_0_and_1():
    events, sign = np.repeat([0, 1, 2], [3800, 1080, 120]), np.repeat([-1, 0, 1], [150, 2500, 2350])
    frame = padded(5000, events=events, sign=sign, flag=np.arange(5000) % 2)
    runs = list(of_one_table(frame, range(15)))
    for name in ("events", "sign"):
        assert sum(covers(run[name, "mean", None], frame[name].mean()) for run in runs) >= 14
    assert sum(("flag", "share", "1") in run for run in runs) >= 14
    assert not any(("flag", "share", "(not 0 or 1)") in run for run in runs)


@pytest.mark.long
def test_a_hint_of_far_values_opens_the_interval():
    frame, settings = cohort("usual", 5000, 0)
    frame.loc[frame.query("arm == 'b'").index[:140], "stay"] = 5000
    runs = [described(frame, settings, seed).result().tables()["statistics"] for seed in range(20)]
    key = "stay", "mean", None
    rows = [r for run in runs for r in run if (r["column"], r["statistic"], r["group"]) == key]
    assert sum(covers(row, frame["stay"].mean()) for row in rows) >= 16


@pytest.mark.parametrize("blips", [{38: 4.8}, dict.fromkeys(range(20, 30), 1.7)])
def test_noise_in_far_cells_does_not_stretch_the_outline(blips):
    edges = (*np.arange(20.0), *(20 * 1.7 ** np.arange(21)))
    scores = np.array([9.0 if n < 20 else blips.get(n, 0) for n in range(40)])
    assert (
        NumberOutline(edges, Noised(30 * np.array([0, *scores, 0, 0, 500]), 30), None).ends[1] < 60
    )


def test_values_in_one_vast_cell_give_no_figures():
    counts = np.array([0, 4400, 0, 550, 0, 0, 0, 500.0])
    assert not NumberOutline((-1e-100, 0, 1, 2e14, 8e14), Noised(counts, 35), None).seen
    assert NumberOutline((-1e-100, 0, 1, 20, 80), Noised(counts, 35), None).seen


def test_figures_stay_within_the_limits_of_where():
    random = np.random.default_rng(0)
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(random.integers(0, 1800, 6000), "D")
    frame = pd.DataFrame(
        {"age": random.integers(20, 95, 6000), "seen": days, "z": random.normal(size=6000)}
    )
    where = {"AGE": {"at_least": 50, "below": 70}, "z": {"above": 0}}
    where["seen"] = {"at_least": "2021-01-01", "at_most": "2022-12-31"}
    limits = {"age": (50, 69), "seen": ("2021-01-01", "2022-12-31"), "z": (0, np.inf)}
    for found in of_one_table(frame, range(10), where=where):
        for name, (low, high) in limits.items():
            values = [found[name, each, None]["value"] for each in ("q1", "median", "q3")]
            assert all(low <= value <= high for value in values if value is not None)
    (found,) = of_one_table(frame, [0], where=where, epsilon=1000)
    kept = frame.query("50 <= age < 70 and z > 0 and '2021-01-01' <= seen <= '2022-12-31'")
    for name in ("age", "z"):
        assert found[name, "mean", None]["value"] == pytest.approx(kept[name].mean(), abs=0.03)


@pytest.mark.parametrize("end", [0, -1e-200, 1e300])
def test_any_limit_of_where_gives_usable_cells(end):
    x = pd.Series(np.arange(1000) % 10 - 3)
    conditions = {"above": end}, {"below": end}, {"at_least": end, "at_most": end}
    for condition, kept in zip(conditions, (x[x > end], x[x < end], x[x == end]), strict=True):
        (found,) = of_one_table({"x": x}, [0], where={"x": condition}, epsilon=100)
        assert covers(found["x", "mean", None], kept.mean()) or kept.empty

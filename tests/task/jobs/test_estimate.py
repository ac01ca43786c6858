"""Coefficients against the truth and against statsmodels.

The longest form is `HUSHFED_LONG=1 HUSHFED_RUNS=200 pytest --timeout 0`.
"""

import csv
import io
import os

import numpy as np
import pandas as pd
import pytest
from harness.hostile import write_table
from harness.regressions import COLUMNS, KINDS, TRUTH, cohort, covers, design
from scipy.stats import binom
from support import Tap, hushfed_json, site
from support import hushfed as command

import hushfed
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.evidence.verify import verify
from hushfed.server import PrivateStrategy
from hushfed.task.protocol.plan import make_plan

sm = pytest.importorskip("statsmodels.api")
RUNS = int(os.environ.get("HUSHFED_RUNS", "4"))
FAMILIES = "logistic", "linear", "poisson", "hazard"


def fitted(table, settings, seed=0, **more):
    run = hushfed.simulate(table, **{"sites": 1} | settings | more, seed=seed)
    return run, {row["term"]: row for row in run.coefficients}


def pooled_fit(family, terms, table):
    """Estimates and standard errors. `terms` starts with a column of ones."""
    if family == "hazard":
        fit = sm.PHReg(table["days"], terms[:, 1:], table["y"], ties="efron").fit()
    else:
        kinds = {"logistic": "Binomial", "linear": "Gaussian", "poisson": "Poisson"}
        kind = getattr(sm.families, kinds[family])()
        fit = sm.GLM(table["y"], terms, kind, exposure=table.get("years")).fit()
    return np.asarray(fit.params), np.asarray(fit.bse)


@pytest.mark.long(after=2)
@pytest.mark.parametrize("kind", KINDS)
def test_intervals_cover_the_truth(kind):
    covered = []
    for seed in range(RUNS):
        table, settings, truth = cohort(kind, 5000, seed)
        rows = fitted(table, settings, seed)[1]
        covered.append([covers(rows[term], value) for term, value in truth.items()])
    print(kind, np.mean(covered, axis=0).round(2))
    if RUNS >= 200:
        assert np.mean(covered, axis=0).min() >= 0.9
    assert np.sum(covered) >= binom.ppf(0.01, np.size(covered), 0.93)


@pytest.mark.long
@pytest.mark.parametrize("family", ["logistic", "hazard"])
@pytest.mark.parametrize(("people", "most"), [(5000, 1.5), (20_000, 1.2)])
def test_with_eight_terms_intervals_are_not_much_wider_than_a_pooled_fit_s(family, people, most):
    widths = []
    for seed in range(max(RUNS // 4, 5)):
        table, settings, _ = cohort(family, people, seed)
        terms, names = design(table), list(TRUTH)
        if family == "hazard":  # which has no intercept
            table["sodium"] = np.random.default_rng(seed).normal(139, 4, people)
            settings["columns"] = COLUMNS | {"sodium": "number"}
            terms, names = np.column_stack([terms, table["sodium"]]), [*names, "sodium"]
        else:
            names.insert(0, "intercept")
        if not seed:
            exact = pooled_fit(family, terms, table)[1]
        rows = fitted(table, settings, seed)[1]
        widths.append([(rows[n]["high"] - rows[n]["low"]) / 3.92 for n in names] / exact)
    print(family, people, np.median(widths, axis=0).round(2))
    assert (np.median(widths, axis=0).max() if RUNS >= 200 else np.median(widths)) <= most


@pytest.mark.parametrize("kind", [*FAMILIES, "logistic, strong", "hazard, early deaths"])
def test_with_a_huge_epsilon_it_is_the_pooled_fit(kind):
    table, settings, _ = cohort(kind, 3000, 0)
    rows = fitted(table, settings, epsilon=1000, sites=3)[0].coefficients
    theirs, errors = pooled_fit(kind.partition(",")[0], design(table), table)
    assert [row["term"] for row in rows] == ["intercept", *TRUTH][-len(theirs) :]
    assert (np.abs([row["estimate"] for row in rows] - theirs) < errors / 2).all()
    assert [row["standard_error"] for row in rows] == pytest.approx(errors, rel=0.35)


def test_with_a_huge_epsilon_it_is_the_pooled_fit_on_a_real_table(real_tables):
    heart = pd.read_csv(real_tables / "heart.csv")
    heart = heart.select_dtypes("number").assign(y=(heart["HeartDisease"] > 0).astype(int))
    heart = heart.drop(columns="HeartDisease").dropna()
    run, rows = fitted(heart, {"job": "estimate", "label": "y", "epsilon": 1000})
    terms = sm.add_constant(heart[list(run.study.columns)]).to_numpy()
    theirs, errors = pooled_fit("logistic", terms, heart)
    assert len(rows) > 4
    assert (np.abs([row["estimate"] for row in rows.values()] - theirs) < errors / 2).all()


def test_repeating_each_person_s_row_makes_no_interval_narrower():
    table, settings, _ = cohort("logistic", 5000, 0)
    copies = {name: np.repeat(values, 4) for name, values in table.items()}
    copies["id"] = np.repeat(np.arange(5000), 4)
    once, often = fitted(table, settings)[1], fitted(copies, settings, unit="id")[1]
    for term in TRUTH:
        assert often[term]["standard_error"] == pytest.approx(
            once[term]["standard_error"], rel=0.25
        )


@pytest.mark.parametrize("epsilon", [1, 1000])
@pytest.mark.parametrize("trouble", ["no one has the level", "no events", "two copies"])
def test_what_the_data_cannot_tell_is_left_open_and_spoils_nothing_else(trouble, epsilon):
    table, settings, truth = cohort("logistic", 8000, 1)
    unknown = ["ward=d"]
    settings["columns"] = COLUMNS | {"ward": {"categories": list("abcd")}}
    if trouble == "no events":
        table["ward"][:60], table["y"][:60] = "d", 0
    elif trouble == "two copies":
        table["copy"], unknown = 2 * table["crp"], ["crp", "copy"]
        settings["columns"] = COLUMNS | {"copy": "number"}
    run, rows = fitted(table, settings, epsilon=epsilon)
    for term in unknown:
        assert rows[term]["estimate"] is rows[term]["standard_error"] is rows[term]["low"] is None
        assert term in run.warnings[0]["message"]
    for term in ("age", "male", "smoker"):
        assert abs(rows[term]["estimate"] - truth[term]) < 3 * rows[term]["standard_error"] < 0.45
    assert run.probabilities(table)[:, 1].mean() == pytest.approx(table["y"].mean(), abs=0.02)


@pytest.mark.long(after=2)
@pytest.mark.parametrize("family", FAMILIES)
def test_it_predicts_means_and_its_folder_verifies(family, tmp_path):
    table, settings, _ = cohort(family, 20_000, 2)
    fitted(table, settings)[0].save(tmp_path / "run")
    run, new = hushfed.load(tmp_path / "run"), cohort(family, 20_000, 3)[0]
    assert not verify(tmp_path / "run").problems
    assert run.record.attempts <= 20
    truth = new.pop("y")
    if family == "hazard":
        del new["days"]
        score = design(new)[:, 1:] @ [*TRUTH.values()] - 1.48
        truth = 1 - np.exp(-0.012 * np.exp(score) * (run.summary()["horizon"] / 365) ** 1.3)
    found = run.probabilities(new)[:, 1] if run.study.classes else run.predict(new)
    for half in (found < np.median(found), found >= np.median(found)):
        assert found[half].mean() == pytest.approx(truth[half].mean(), rel=0.1)


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "most_withheld"), [("poisson, strong rare flag", 8), ("poisson, rare outcome", 9)]
)
def test_predictions_are_near_the_overall_rate_or_withheld(kind, most_withheld):
    withheld = 0
    for seed in range(12):
        table, settings, _ = cohort(kind, 5000, seed)
        run = fitted(table, settings, seed)[0]
        if "no_predictions" in [warning["code"] for warning in run.warnings]:
            withheld += 1
            with pytest.raises(hushfed.InputError, match="cannot predict"):
                run.predict(table)
        else:
            assert 0.5 < run.predict(table).mean() / table["y"].mean() < 1.6
    assert 0 < withheld <= most_withheld


@pytest.mark.long(after=1)
@pytest.mark.parametrize(
    ("family", "usual", "rare", "seeds", "least_given"),
    [
        ("poisson", 1, 2, range(2), 1),
        ("poisson", 1, 2, range(2, 12), 6),
        ("poisson", 0, 1, [12, 25, 38, 93], 3),
        ("poisson", 0, 20, range(10), 5),
        ("poisson", 2020, 2021, range(10), 5),
        ("poisson", 1, 20, range(100, 120), 0),
        ("poisson", 1, 999, range(100, 110), 0),
        ("hazard", 0, 1, range(12), 12),
    ],
)
def test_a_rare_strong_flag_is_covered_however_it_is_coded(family, usual, rare, seeds, least_given):
    given = 0
    for seed in seeds:
        table, settings, truth = cohort(f"{family}, strong rare flag", 15_000, seed)
        table["smoker"] = np.where(table["smoker"], rare, usual)
        run, rows = fitted(table, settings, seed)
        assert covers(rows["smoker"], truth["smoker"] / (rare - usual)), seed
        given += rows["smoker"]["estimate"] is not None
        if family == "poisson" and run.result.facts.can_predict:
            assert 0.5 < run.predict(table).mean() / table["y"].mean() < 1.5, seed
    assert given >= least_given


@pytest.mark.parametrize("rare", [0, 2, 5, 999])
def test_a_linear_model_is_not_misled_by_a_term_that_is_nearly_always_1(rare):
    for seed in range(4):
        random = np.random.default_rng(seed)
        x, flag = random.normal(size=15_000), random.random(15_000) < 0.02
        table = {"x": x, "code": np.where(flag, rare, 1), "y": random.normal(x + 2 * flag)}
        settings = {"job": "estimate", "label": "y", "columns": {"x": "number", "code": "number"}}
        run, rows = fitted(table, settings, seed)
        assert covers(rows["code"], 2 / (rare - 1)), seed
        assert np.abs(run.predict(table) - x - 2 * flag).max() < 3, seed


@pytest.mark.parametrize(("share", "usual", "other"), [(0.5, 1, 5), (0.3, 1, 10), (0.1, 1, 1.1)])
def test_a_common_second_value_gets_its_coefficient_however_far_off(share, usual, other):
    for seed in range(3):
        random = np.random.default_rng(seed)
        flag = random.random(5000) < share
        table = {"code": np.where(flag, other, usual), "y": random.normal(2.0 * flag)}
        settings = {"job": "estimate", "label": "y", "columns": {"code": "number"}}
        run, rows = fitted(table, settings, seed)
        assert rows["code"]["estimate"] == pytest.approx(2 / (other - usual), rel=0.15), seed
        assert np.abs(run.predict(table) - 2 * flag).max() < 0.3, seed


def test_an_unknown_coefficient_is_not_extrapolated_to_a_hidden_value():
    for seed in range(3):
        random = np.random.default_rng(seed)
        x, flag = random.normal(size=5000), random.random(5000) < 0.005
        table = {"x": x, "dose": 1000 * flag, "y": random.normal(x + 2 * flag)}
        settings = {"job": "estimate", "label": "y", "columns": {"x": "number", "dose": "number"}}
        assert np.abs(fitted(table, settings, seed)[0].predict(table) - x - 2 * flag).max() < 10


@pytest.mark.parametrize(("usual", "rare"), [(1, 2), (1, 100), (100, 80), (0, 1)])
def test_a_label_whose_rare_value_is_hidden_needs_its_range(usual, rare):
    random = np.random.default_rng(0)
    group = (random.random(5000) < 0.5).astype(int)
    table = {"group": group, "y": np.where(random.random(5000) < 0.01 * group, rare, usual)}
    settings = {"job": "estimate", "label": "y", "family": "linear", "columns": {"group": "number"}}
    with pytest.raises(hushfed.InputError, match=r"the same or very close.*Declare label_range"):
        fitted(table, settings)
    for seed in range(3):
        row = fitted(table, settings, seed, label_range=sorted([usual, rare]))[1]["group"]
        assert abs(row["estimate"] - 0.01 * (rare - usual)) < 3 * row["standard_error"], seed


def test_predictions_follow_the_coefficient_of_a_dose_that_is_mostly_zero():
    random = np.random.default_rng(0)
    dose = np.where(random.random(20_000) < 0.9, 0, random.lognormal(3, 0.8, 20_000))
    table = {"dose": dose, "y": random.poisson(np.exp(0.015 * dose.clip(max=250) - 1))}
    run, rows = fitted(table, {"job": "estimate", "label": "y", "family": "poisson"})
    low, high = run.predict({"dose": np.array([0.0, 150.0])})
    assert covers(rows["dose"], 0.015)
    assert np.log(high / low) / 150 == pytest.approx(rows["dose"]["estimate"], rel=0.2)


@pytest.mark.long
@pytest.mark.parametrize("shape", ["in a window", "on the first day"])
def test_a_hazard_that_is_concentrated_in_time_does_not_bias_the_ratios(shape):
    found = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        x = random.normal(size=10_000)
        spent = random.exponential(size=len(x)) / np.exp(0.5 * x)
        window = [0, 100, 130, 1000] if shape == "in a window" else [0, 0.01, 1, 1000]
        days = np.interp(spent, [0, 0.02, 0.6, 0.7], window).round()
        table = {"x": x, "days": days, "y": (days < 1000).astype(int)}
        settings = {"job": "estimate", "label": "y", "time": "days", "columns": {"x": "number"}}
        found.append(fitted(table, settings, seed)[1]["x"]["estimate"])
    assert np.median(found) == pytest.approx(0.5, abs=0.06)


def test_a_linear_model_of_a_rare_yes_gives_the_risk_difference():
    random = np.random.default_rng(0)
    treated = (random.random(20_000) < 0.5).astype(int)
    table = {"treated": treated, "y": (random.random(20_000) < 0.03 + 0.04 * treated).astype(int)}
    settings = {"job": "estimate", "label": "y", "family": "linear"}
    found = [fitted(table, settings, seed)[1]["treated"]["estimate"] for seed in range(5)]
    exact = table["y"][treated == 1].mean() - table["y"][treated == 0].mean()
    assert found == pytest.approx([exact] * 5, abs=0.008)


@pytest.mark.parametrize("words", [("censored", "died"), ("survived", "dead"), ("no", "yes")])
def test_the_class_that_reads_as_the_event_is_the_event(words):
    table, settings, _ = cohort("hazard", 5000, 0)
    table["y"] = np.array(words)[table["y"]]
    del settings["classes"]
    run, rows = fitted(table, settings)
    assert run.study.classes == words
    assert rows["smoker"]["low"] > 0


def test_rows_that_miss_a_value_are_left_out_and_counted():
    table, settings, truth = cohort("logistic", 20_000, 0)
    table["bmi"][:4000], table["ward"][4000:6000] = np.nan, ""
    run, rows = fitted(table, settings)
    used = run.summary()["rows_used"]
    assert used["low"] - 60 < 14_000 < used["high"] + 60 < 14_400
    assert [warning["code"] for warning in run.warnings] == ["incomplete_rows"]
    assert abs(rows["bmi"]["estimate"] - truth["bmi"]) < 3 * rows["bmi"]["standard_error"]


@pytest.mark.long(after=1)
@pytest.mark.parametrize("trust", ["central", "distributed", "local"])
def test_under_every_trust_mode_a_restart_changes_nothing(trust, tmp_path):
    tables = [cohort("hazard", 6000, seed) for seed in range(3)]
    plan = make_plan(hushfed.Study(**tables[0][1], trust=trust))

    def rows(path, stops):
        grid = Tap(
            [site(t, key=b"k%d" % n, random=SecureRandom(n)) for n, (t, *_) in enumerate(tables)]
        )
        ledger, random = Ledger(None), SecureRandom(9)
        for rounds in stops:
            strategy = PrivateStrategy(plan, ledger, checkpoint=path, random=random)
            strategy.start(grid, num_rounds=rounds)
            strategy.save()
        return strategy.run().coefficients

    steady = rows(tmp_path / "steady", [12])
    assert rows(tmp_path / "restarted", [1, 4, 7]) == steady
    for row in steady:
        assert abs(row["estimate"] - TRUTH[row["term"]]) < 3.5 * row["standard_error"]


def test_from_a_file_to_hazard_ratios_and_predictions(tmp_path):
    write_table(tmp_path / "a.csv", cohort("hazard", 8000, 0)[0])
    command("init", "a.csv", "--job", "estimate", "--label", "y", "--time", "days", cwd=tmp_path)
    assert 'ward = { categories = ["a", "b", "c"] }' in (tmp_path / "study.toml").read_text()
    arguments = "simulate", "study.toml", "--data", "a.csv", "--seed", 0
    said = command(*arguments, "--out", "run", cwd=tmp_path).stdout
    rows = hushfed_json(*arguments, cwd=tmp_path)["coefficients"]
    saved = list(csv.DictReader(io.StringIO((tmp_path / "run/coefficients.csv").read_text())))
    assert [float(row["estimate"]) for row in saved] == [row["estimate"] for row in rows]
    smoker = next(row for row in rows if row["term"] == "smoker")
    assert (
        "{:.2f} ({:.2f} to {:.2f})".format(
            *np.exp([smoker[k] for k in ("estimate", "low", "high")])
        )
        in said
    )
    assert "hazard ratio for y = 1" in said
    assert command("predict", "run", "a.csv", cwd=tmp_path).stdout.count("\n") == 8001


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "hazard"}, "needs the column of follow-up time"),
        ({"family": "logistic", "time": "age"}, "time is for the family hazard"),
        ({"family": "poisson"}, "needs a number as its label"),
        ({"classes": [0, 1, 2]}, "needs a label with two classes"),
        ({"time": "ward"}, "must then be a number"),
        ({"test": {"y": [0]}}, "--test and --compare are for the job train"),
        ({"rounds": 5}, "rounds is for training"),
        ({"by": "ward"}, "by is for the job describe or evaluate"),
        ({"job": "train", "time": "age"}, "time is for the job describe or estimate"),
    ],
)
def test_a_study_that_does_not_fit_is_refused(settings, message):
    table, usual, _ = cohort("logistic", 200, 0)
    with pytest.raises(hushfed.InputError, match=message):
        fitted(table, usual | settings)

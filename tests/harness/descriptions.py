"""Made-up cohorts to describe, their exact figures, and a fast way to run the job on them."""

import json
from functools import cache

import numpy as np
import pandas as pd
from statsmodels.duration.survfunc import SurvfuncRight

from hushfed import Study
from hushfed.client.data import SiteData
from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.data.records import Records
from hushfed.task.jobs.job import Outlook
from hushfed.task.jobs.table import job_for
from hushfed.task.protocol.plan import make_plan

LEVELS = {"arm": list("abcdefghijkl"), "ward": list("xyz"), "sex": ["F", "M"]}
KINDS = {
    "usual": {},
    "uneven groups": {"arms": (0.8, 0.2)},
    "awkward": {"awkward": True},
    "tiny group": {"arms": (0.6, 0.38, 0.02)},
    "many groups": {"arms": (1 / 12,) * 12},
    "repeated": {
        "visits": lambda random, frail: random.integers(1, 4, len(frail)) + 3 * (frail > 0)
    },
    "repeated, skewed": {"visits": lambda _, frail: np.ceil(np.exp(0.9 * frail)).astype(int)},
}


def cohort(kind, people, seed):
    """A data frame of ten columns, a follow-up and the groups; and its study's settings."""
    random, options = np.random.default_rng([seed, people]), KINDS[kind]
    arms = options.get("arms", (0.5, 0.5))
    arm, frail = random.choice(len(arms), people, p=arms), random.normal(size=people)
    person = np.arange(people)
    if "visits" in options:
        person = person.repeat(options["visits"](random, frail))
    arm, frail, n = arm[person], frail[person], len(person)
    odd = arm % 2
    times = 2500 * (random.exponential(size=n) / np.exp(0.5 * frail + 0.6 * odd)) ** 0.8
    ends = np.minimum(random.uniform(100, 4000, n), 1825)
    table = {
        "age": (62 + 4 * odd + 9 * frail + random.normal(0, 7, n)).round(),
        "bmi": np.where(random.random(n) < 0.1, np.nan, random.normal(27 + odd, 5)),
        "crp": random.lognormal(1 + 0.3 * odd, 1),
        "stay": random.exponential(6, n),
        "drugs": random.poisson(2.2 + odd),
        "ph": random.normal(7.4, 0.05, n),
        "smoker": (frail + random.normal(size=n) > 1).astype(int),
        "score": random.uniform(-3, 3, n),
    }
    if options.get("awkward"):
        times, ends = 300 * random.exponential(size=n) ** 2, random.exponential(900, n)
        table |= {
            "age": random.standard_t(3, n),
            "bmi": random.pareto(1.5 + odd),
            "crp": random.lognormal(1, 2, n),
            "stay": (random.random(n) < 0.1) * random.lognormal(7, 1, n),
            "drugs": random.poisson(0.15, n),
            "ph": np.full(n, 5.0),
            "smoker": (random.random(n) < 0.01).astype(int),
            "score": np.where(random.random(n) < 0.05, 999, random.normal(50, 10, n)),
        }
    table["days"] = np.ceil(np.minimum(times, ends))
    levels = LEVELS | {"arm": LEVELS["arm"][: len(arms)]}
    columns = dict.fromkeys(table, "number") | {n: {"categories": v} for n, v in levels.items()}
    table |= {
        "arm": np.array(levels["arm"])[arm],
        "ward": random.choice(["x", "y", "z", None], n, p=[0.6, 0.345, 0.005, 0.05]),
        "sex": np.where(frail + random.normal(size=n) > 0.3, "M", "F"),
        "died": (times <= ends).astype(int),
        "id": person,
    }
    settings = {"job": "describe", "label": "died", "classes": [0, 1], "time": "days", "by": "arm"}
    settings |= {"columns": columns} | ({"unit": "id"} if "visits" in options else {})
    return pd.DataFrame(table), settings


class Exact:
    """A frame's figures, by pandas and statsmodels."""

    def __init__(self, frame, by, event=None, unit=None):
        self._parts = {None: frame} | (
            {str(k): part for k, part in frame.groupby(by)} if by else {}
        )
        self._event, self._unit = event, unit
        self.of, self._curve = cache(self._of), cache(self._fitted)

    def __call__(self, row):
        return self.of(row["statistic"], row["column"], row["level"], row["group"])

    def _fitted(self, column, group):
        part = self._parts[group].dropna(subset=[column, self._event])
        return SurvfuncRight(part[column], part[self._event])

    def _of(self, statistic, column, level, group):
        part = self._parts[group]
        if statistic == "count":
            return part[self._unit].nunique() if self._unit else len(part)
        if statistic == "missing":
            return part[column].isna().mean()
        if statistic == "survival":
            curve = self._curve(column, group)
            return np.append(1, curve.surv_prob)[curve.surv_times.searchsorted(level, "right")]
        values = part[column].dropna()
        if level == "(not 0 or 1)":
            return (~values.isin([0, 1])).mean()
        if statistic == "share":
            return (values == (float(level) if values.dtype.kind in "if" else level)).mean()
        if statistic in ("mean", "sd"):
            return values.mean() if statistic == "mean" else values.std()
        return values.quantile({"q1": 0.25, "median": 0.5, "q3": 0.75}[statistic], "lower")


@cache
def _planned(text):
    study = Study(**json.loads(text))
    return study, {r.purpose: r.noise_multiplier for r in make_plan(study).releases}


def described(frame, settings, seed):
    """The learner after the job's stages at one site, with the plan's noise and no engine."""
    study, noise = _planned(json.dumps(settings))
    codes = [
        pd.Categorical(frame[n], c.categories).codes % (len(c.categories) + 1)
        for n, c in study.categories.items()
    ]
    ids = frame["id"].to_numpy(np.int64)
    records = Records(
        frame[list(study.numbers)].to_numpy(float),
        np.column_stack(codes).astype(np.int16),
        frame[study.label].to_numpy(float),
        ids.view("V8") if study.unit else None,
        unit_rows=np.bincount(ids)[ids] if study.unit else None,
    )
    job, random = job_for(study), SecureRandom(seed)
    site, learner = SiteData(job, records, b"key"), job.learner(Outlook(("site",), noise))
    for stage in (stage for stage in job.stages if not stage.by_site):
        for _ in range(stage.attempts):
            if question := learner.ask(stage.name):
                asked = site.statistic(stage.name, question.query.model_dump_json(), None)
                deviation = noise[stage.name] * asked.statistic.bound
                total = random.generator.normal(site.total(asked, random), deviation)
                learner.absorb(stage.name, Noised(total, deviation))
    return learner


def trials(kind, people, runs, population=400_000, **changes):
    """Every run's rows, with whether each covers the population's figure, and its error.

    A number's errors are in its deviations. A count's truth is the cohort's own.
    """
    truth, rows = Exact(cohort(kind, population, 0)[0], "arm", "died"), []
    for seed in range(runs):
        frame, settings = cohort(kind, people, seed)
        counts = frame.drop_duplicates("id")["arm"].value_counts().to_dict() | {None: people}
        for row in described(frame, settings | changes, seed).result().tables()["statistics"]:
            name, low, high = row["statistic"], row["low"], row["high"]
            if row["level"] == "(not listed)":
                continue
            true = counts.get(row["group"], 0) if name == "count" else truth(row)
            plain = name in ("count", "share", "missing", "survival")
            scale = 1 if plain else truth.of("sd", row["column"], None, row["group"]) or 1
            covers = (low is None or low <= true + 1e-9) and (high is None or true - 1e-9 <= high)
            error = np.nan if row["value"] is None else abs(row["value"] - true) / scale
            width = np.inf if None in (low, high) else (high - low) / scale
            rows.append(row | {"covers": covers, "error": error, "width": width})
    return pd.DataFrame(rows).fillna({"column": "", "group": "", "level": ""})

"""Made-up hospitals, some coded differently, and screening's two stages without the engine."""

from functools import cache

import numpy as np

from hushfed import Study
from hushfed.client.data import SiteData
from hushfed.dp.mechanisms.noise import Noised
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.data.sources import site_records
from hushfed.task.jobs.job import Outlook
from hushfed.task.jobs.table import job_for
from hushfed.task.protocol.plan import make_plan
from hushfed.task.tables import read_table

COLUMNS = dict.fromkeys(["age", "creatinine", "bmi", "sodium", "visits"], "number")
COLUMNS |= dict.fromkeys(["sex", "ward", "smoker"], "category")


def hospital(rows, seed, *, sex="MF", death=(0, 1), rate=0.27, creatinine=88.4, **changed):
    random = np.random.default_rng(seed)
    columns = {
        "age": random.normal(62, 13, rows).round(),
        "creatinine": (random.lognormal(0.05, 0.35, rows) * creatinine).round(2),
        "bmi": random.normal(27, 5, rows).round(1),
        "sodium": random.normal(139, 4, rows).round(),
        "visits": random.poisson(1.5, rows),
        "sex": random.choice(list(sex), rows),
        "ward": random.choice(list("abcde"), rows),
        "smoker": random.choice(["no", "yes"], rows, p=[0.8, 0.2]),
        "death": np.array(death)[(random.random(rows) < rate).astype(int)],
    }
    columns["creatinine"][random.random(rows) < 0.05] = np.nan
    return columns | {name: make(random, rows) for name, make in changed.items()}


def study_of(classes=(0, 1), epsilon=1, **columns):
    read = ["label"] * (len(classes) > 2)
    return Study(
        label="death",
        classes=classes,
        columns=COLUMNS | columns,
        epsilon=epsilon,
        read_from_data=read,
    )


def screenings(tables, study, runs):
    """What screening finds in each of `runs` draws of the noise."""
    job, random = job_for(study), np.random.default_rng(0)
    sites = [SiteData(job, site_records(read_table(table), study), b"key") for table in tables]
    noise = {release.purpose: release.noise_multiplier for release in make_plan(study).releases}
    outlook = Outlook(tuple(f"site-{n + 1}" for n in range(len(sites))), noise)

    @cache
    def exact(name, query):
        stage, statistic = (asked := sites[0].statistic(name, query, None))[:2]
        secure = SecureRandom(0)
        sums = np.array([site.total(asked, secure) for site in sites])
        return sums if stage.by_site else sums.sum(axis=0), noise[name] * statistic.bound

    for _ in range(runs):
        learner = job.learner(outlook)
        for stage in job.stages[:2]:
            for _ in range(stage.attempts):
                sums, deviation = exact(stage.name, learner.ask(stage.name).query.model_dump_json())
                learner.absorb(stage.name, Noised(random.normal(sums, deviation), deviation))
        yield learner.screened


SIZES = (2000, 3000, 2500)
SEXES = [{"sex": ["male", "female"]}, {"sex": "12"}]
# By name: the column, how the first two sites differ from the third, and the study.
FAULTS = {
    "sex, learned": ("sex", SEXES, {}),
    "sex, declared": ("sex", SEXES, {"sex": {"categories": ["M", "F"]}}),
    "death, declared": ("death", [{"death": (1, 2)}, {}], {}),
    "death, learned": ("death", [{"death": (1, 2)}, {}], {"classes": (0, 1, 2)}),
    "creatinine, no range": ("creatinine", [{"creatinine": 1}, {}], {}),
    "creatinine, outside the range": (
        "creatinine",
        [{"creatinine": 1}, {}],
        {"creatinine": {"range": [20, 1500]}},
    ),
    "creatinine, inside the range": (
        "creatinine",
        [{"creatinine": 1}, {}],
        {"creatinine": {"range": [0, 1500]}},
    ),
}


def faulty(name, sites=3, **common):
    column, changes, declared = FAULTS[name]
    tables = [hospital(SIZES[n], n, **common, **[*changes, {}][n]) for n in range(3)]
    return column, tables if sites == 3 else tables[::2], study_of(**declared)


def unlike_patients(scale=1):
    """A children's hospital, one for old women, and one that measures little."""
    return [
        hospital(
            2000 * scale, 0, rate=0.01, creatinine=45, age=lambda r, n: r.integers(18, size=n)
        ),
        hospital(3000 * scale, 1, rate=0.9, sex="F", age=lambda r, n: r.integers(65, 99, n)),
        hospital(
            2500 * scale,
            2,
            creatinine=400,
            ward=lambda r, n: r.choice(list("abf"), n),
            bmi=lambda r, n: np.where(r.random(n) < 0.98, np.nan, 25),
            sodium=lambda r, n: np.zeros(n),
        ),
    ]

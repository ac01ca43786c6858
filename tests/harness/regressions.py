"""Made-up cohorts whose true coefficients are known."""

from functools import partial

import numpy as np
from scipy.special import expit

TRUTH = {
    "age": 0.05,
    "bmi": -0.06,
    "crp": 0.0,
    "male": 0.4,
    "smoker": 0.7,
    "ward=b": 0.2,
    "ward=c": -0.5,
}
COLUMNS = dict.fromkeys(["age", "bmi", "crp", "male", "smoker"], "number")
COLUMNS |= {"ward": {"categories": ["a", "b", "c"]}}
SCORE_AT_ZERO = -(62 * 0.05 - 27 * 0.06)


def patients(random, rows, *, smokers=0.25, wards=(0.5, 0.3, 0.2), crp=1.0):
    """Their columns, and each one's score by `TRUTH`: 0 at the usual age and BMI."""
    a = random.normal(size=rows)
    table = {
        "age": 62 + 12 * a,
        "bmi": 27 + 5 * (0.5 * a + 0.87 * random.normal(size=rows)),
        "crp": random.normal(10, 3, rows) if crp == 1 else random.lognormal(1, crp, rows),
        "male": (random.random(rows) < 0.5).astype(int),
        "smoker": (random.random(rows) < smokers).astype(int),
        "ward": random.choice(["a", "b", "c"], rows, p=wards),
    }
    return table, SCORE_AT_ZERO + np.array([*TRUTH.values()]) @ design(table)[:, 1:].T


def design(table):
    terms = [table[t] if t in table else table["ward"] == t[-1] for t in TRUTH]
    return np.column_stack([np.ones(len(table["age"])), *terms]).astype(float)


def cohort(kind, rows, seed):
    """A table, its study's settings, and the truth by term."""
    random = np.random.default_rng([seed, rows])
    make, columns = KINDS[kind]
    table, score = patients(random, rows, **columns)
    effects = TRUTH | ({"smoker": np.log(30)} if "strong rare flag" in kind else {})
    score += (effects["smoker"] - TRUTH["smoker"]) * table["smoker"]
    more, settings, level, scale = make(random, score)
    truth = {term: scale * value for term, value in effects.items()}
    if level is not None:
        truth["intercept"] = level + scale * SCORE_AT_ZERO
    table |= more
    if "id" in table:  # `make` has given each person several outcomes
        table = {n: v if len(v) > rows else v[table["id"]] for n, v in table.items()}
        settings |= {"unit": "id"}
    return table, {"job": "estimate", "label": "y", "columns": COLUMNS} | settings, truth


def logistic(random, score, level=-1.8, scale=1):
    y = (random.random(len(score)) < expit(level + scale * score)).astype(int)
    return {"y": y}, {"classes": [0, 1]}, level, scale


def linear(random, score, skew=0.0, uneven=False):
    errors = random.normal(size=len(score))
    if skew:
        errors = np.exp(skew * errors) - np.exp(skew**2 / 2)
    errors *= np.exp(score / 2) if uneven else 1
    return {"y": 100 + 10 * (score + errors)}, {"task": "regression"}, 100, 10


def poisson(random, score, level=-1.0, shape=None):
    years = random.uniform(0.2, 4, len(score))
    frailty = random.gamma(shape, 1 / shape, len(score)) if shape else 1
    y = random.poisson(years * frailty * np.exp(level + score))
    return {"y": y, "years": years}, {"exposure": "years"}, level, 1


def hazard(random, score, rate=0.012, shape=1.3, scale=1):
    times = (random.exponential(size=len(score)) / (rate * np.exp(scale * score))) ** (1 / shape)
    ends = np.minimum(random.uniform(2, 16, len(score)), 10)
    more = {"y": (times <= ends).astype(int), "days": 365 * np.minimum(times, ends)}
    return more, {"classes": [0, 1], "time": "days"}, None, scale


def repeated(random, score, outcome):
    """Each person has 1 to 6 rows. Half of the rows repeat the person's first outcome."""
    person = np.repeat(np.arange(len(score)), random.integers(1, 7, len(score)))
    first, (more, *rest) = outcome(random, score)[0], outcome(random, score[person])
    again = random.random(len(person)) < 0.5
    return {n: np.where(again, first[n][person], v) for n, v in more.items()} | {
        "id": person
    }, *rest


RARE = {"smokers": 0.015, "wards": (0.6, 0.38, 0.02)}
KINDS = {
    "logistic": (logistic, {}),
    "logistic, rare outcome": (partial(logistic, level=-4), {}),
    "logistic, strong": (partial(logistic, level=-1, scale=3), {}),
    "logistic, rare levels": (logistic, RARE),
    "logistic, rare reference": (logistic, {"wards": (0.02, 0.58, 0.4), "crp": 1.2}),
    "logistic, strong rare flag": (partial(logistic, level=-3), {"smokers": 0.02}),
    "logistic, repeated": (partial(repeated, outcome=logistic), {}),
    "linear": (linear, {}),
    "linear, skewed": (partial(linear, skew=1, uneven=True), {}),
    "linear, very skewed": (partial(linear, skew=1.5), {"crp": 1.2}),
    "linear, rare levels": (linear, RARE),
    "linear, repeated": (partial(repeated, outcome=linear), {}),
    "poisson": (poisson, {}),
    "poisson, skewed": (partial(poisson, level=0, shape=0.4), {}),
    "poisson, rare outcome": (partial(poisson, level=-4.5), {}),
    "poisson, rare levels": (poisson, RARE),
    "poisson, strong rare flag": (partial(poisson, level=-2.5), {"smokers": 0.02}),
    "poisson, repeated": (partial(repeated, outcome=poisson), {}),
    "hazard": (hazard, {}),
    "hazard, most die": (partial(hazard, rate=0.05, shape=2, scale=2), {}),
    "hazard, early deaths": (partial(hazard, rate=0.2, shape=0.5), {}),
    "hazard, rare levels": (hazard, RARE),
    "hazard, strong rare flag": (hazard, {"smokers": 0.02}),
    "hazard, repeated": (partial(repeated, outcome=hazard), {}),
}


def covers(row, truth):
    return (row["low"] is None or row["low"] <= truth) and (
        row["high"] is None or truth <= row["high"]
    )

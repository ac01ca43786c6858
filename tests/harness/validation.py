"""Made-up people on whom a saved model is miscalibrated, and its true figures by scikit-learn."""

from functools import cache

import numpy as np
from scipy.special import expit, softmax
from sklearn import metrics

import hushfed

KINDS = "common", "rare", "repeated", "three classes", "normal", "skewed", "counts"
WARDS = {"general": 0.66, "surgery": 0.3, "small": 0.04}
SITES = {"east": (0.5, 0.0), "north": (0.35, 0.5), "south": (0.15, -0.5)}  # share, and mean age


def patients(kind, count, seed, shift=0.0, steeper=1.0):
    """`steeper` makes the columns tell more than they did in training."""
    random = np.random.default_rng(seed)
    visits = random.geometric(0.4, count) if kind == "repeated" else np.ones(count, int)
    person = np.repeat(np.arange(count), visits)
    rows, frailty = len(person), (random.normal(0, 0.7, count) + 0.15 * (visits - 2.5))[person]
    age, dose = random.normal(shift, 1, count)[person], random.normal(size=rows)
    ward = random.choice(list(WARDS), count, p=list(WARDS.values()))[person]
    score = steeper * (0.9 * age - 0.6 * dose * (ward != "surgery")) + 0.3 * shift
    table = {"age": age, "dose": dose, "ward": ward}
    if kind == "three classes":
        chances = softmax(np.column_stack([0 * age, score, steeper * dose - 0.5]), axis=1)
        return table | {"y": (random.random((rows, 1)) > chances.cumsum(axis=1)).sum(axis=1)}
    if kind == "counts":
        years = random.uniform(0.5, 2, rows)
        return table | {"years": years, "y": random.poisson(years * np.exp(0.5 + 0.4 * score))}
    if kind in ("normal", "skewed"):
        value = score + random.normal(size=rows)
        return table | {"y": 10 * value if kind == "normal" else 1000 * np.exp(0.6 * value)}
    if kind == "repeated":
        score, table = score + frailty, table | {"id": seed * 10**7 + person}
    return table | {"y": 1 * (random.random(rows) < expit(score - (5 if kind == "rare" else 1.3)))}


def settings(kind):
    found = {"label": "y", "columns": {"age": "number", "dose": "number"}}
    if kind == "counts":
        return found | {"job": "estimate", "exposure": "years"}
    if kind in ("normal", "skewed"):
        return found | {"task": "regression"}
    unit = {"unit": "id"} if kind == "repeated" else {}
    return found | unit | {"classes": range(3 if kind == "three classes" else 2)}


@cache
def saved_run(kind):
    study = settings(kind) | {"epsilon": 8, "rounds": 20, "screening": "off"}
    return hushfed.simulate({"elsewhere": patients(kind, 8000, 999)}, study, seed=0)


def hospitals(kind, count, seed):
    return {
        name: patients(kind, round(share * count), 3 * seed + n, shift, steeper=1.4)
        for n, (name, (share, shift)) in enumerate(SITES.items())
    }


class Truth:
    """A run's exact figures on some sites' rows, looked up by a row of an evaluation's tables."""

    def __init__(self, run, sites):
        tables = list(sites.values())
        self._rows = {name: np.concatenate([t[name] for t in tables]) for name in tables[0]}
        self._site = np.repeat(list(sites), [len(table["y"]) for table in tables])
        self._predicted = (run.probabilities if run.study.classes else run.predict)(self._rows)
        self._of = cache(self._subset)
        self._metrics = cache(lambda *whose: _metrics(*self._of(*whose)))

    def _subset(self, group, site):
        kept = (self._rows["ward"] == group if group else True) & (
            self._site == site if site else np.ones(len(self._site), bool)
        )
        return self._rows["y"][kept], self._predicted[kept]

    def of(self, row):
        """NaN where the rows leave it undefined."""
        (y, predicted), metric = self._of(row["group"], row["site"]), row["metric"]
        if metric == "rows" or not len(y):
            return len(y) if metric == "rows" else np.nan
        if "threshold" in row:
            flagged, y = predicted[:, 1] > row["threshold"], y == 1
            values = {
                "flagged": lambda: flagged,
                "sensitivity": lambda: flagged[y],
                "specificity": lambda: ~flagged[~y],
                "ppv": lambda: y[flagged],
                "npv": lambda: ~y[~flagged],
            }[metric]()
        elif "above" in row:
            if predicted.ndim == 2 and predicted.shape[1] > 2:
                y, predicted = predicted.argmax(axis=1) == y, predicted.max(axis=1)
            elif predicted.ndim == 2:
                predicted = predicted[:, 1]
            inside = (row["above"] < predicted) & (predicted <= row["up_to"])
            values = (y if metric == "observed" else predicted)[inside]
        else:
            return self._metrics(row["group"], row["site"])[metric]
        return values.mean() if len(values) else np.nan


def _metrics(y, predicted):
    if predicted.ndim == 1:
        return {
            "rmse": metrics.root_mean_squared_error(y, predicted),
            "mae": metrics.mean_absolute_error(y, predicted),
            "r2": metrics.r2_score(y, predicted),
        }
    chosen, members = predicted.argmax(axis=1), y[:, None] == np.arange(predicted.shape[1])
    aucs = [metrics.roc_auc_score(*pair) for pair in zip(members.T, predicted.T, strict=True)]
    found = {
        "auc": np.average(aucs, weights=members.mean(axis=0) * (~members).mean(axis=0)),
        "brier": np.square(predicted - members).sum(axis=1).mean(),
        "accuracy": metrics.accuracy_score(y, chosen),
    }
    if predicted.shape[1] > 2:
        return found
    return found | {
        "rate": y.mean(),
        "brier": metrics.brier_score_loss(y, predicted[:, 1]),
        "calibration": predicted[:, 1].sum() / y.sum(),
        "sensitivity": metrics.recall_score(y, chosen),
        "specificity": metrics.recall_score(y, chosen, pos_label=0),
    }


def covers(row, truth):
    """An open end covers, and so does any interval for a figure that is undefined."""
    low, high = row["low"], row["high"]
    return not ((low is not None and truth < low) or (high is not None and truth > high))

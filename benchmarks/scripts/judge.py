"""One seeded run, held against the truth by code that Hushfed does not share."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import hushfed
from benchmarks.scripts.tables import LABEL, case


@dataclass(frozen=True)
class Judged:
    """`score` is the AUC, macro for many classes, or R². `ratio` and `slope` are for the rarer of
    two classes, the second commonest of many, or a number."""

    score: float
    ratio: float  # mean prediction over observed
    slope: float  # of the outcome on the prediction, in logits for classes
    worse_than_guessing: bool  # beyond sampling error
    warned: bool
    covered: dict[str, bool]
    widths: dict[str, float]


def judged(name: str, seed: int, **settings: Any) -> Judged | None:
    """`None` if the run says that there are too few records, and gives no model."""
    logging.getLogger("hushfed").setLevel(logging.ERROR)
    table = case(name, seed)
    try:
        run = hushfed.simulate(
            table.train,
            label=LABEL,
            seed=seed,
            sites=1,
            rows_are_people=True,
            **table.study | settings,
        )
    except hushfed.InputError as error:
        if "too few records" not in str(error):
            raise
        return None
    score, ratio, slope, gains, truth = (_classes if run.study.classes else _number)(
        run, table.test
    )
    truth["people"] = len(table.train.groupby(run.study.unit) if run.study.unit else table.train)
    ends = {
        metric: (
            -math.inf if e["low"] is None else e["low"],
            math.inf if e["high"] is None else e["high"],
        )
        for metric, e in run.metrics["private"].items()
    }
    error = gains.std() / math.sqrt(min(len(gains), len(table.train)))
    return Judged(
        score,
        ratio,
        slope,
        worse_than_guessing=gains.mean() < -2 * error,
        warned=any(warning["code"] == "may_not_beat_guessing" for warning in run.warnings),
        covered={metric: low <= truth[metric] <= high for metric, (low, high) in ends.items()},
        widths={metric: high - low for metric, (low, high) in ends.items()},
    )


def _classes(run: hushfed.Run, rows: Any) -> tuple[float, float, float, Any, dict[str, float]]:
    chances = run.probabilities(rows)
    members = rows[LABEL].astype(str).to_numpy()[:, None] == np.array(run.study.classes)
    shares, hits = (
        members.mean(axis=0),
        run.predict(rows).astype(str) == rows[LABEL].astype(str).to_numpy(),
    )
    aucs = metrics.roc_auc_score(members, chances, average=None)
    truth = {
        "auc": np.average(
            aucs, weights=shares * (1 - shares)
        ),  # over all pairs of member and other
        "accuracy": hits.mean(),
        "brier": np.square(chances - members).sum(axis=1).mean(),
    }
    if len(shares) == 2:
        yes = members[:, 1]
        truth |= {
            "brier": truth["brier"] / 2,
            "rate": shares[1],
            "calibration": chances[:, 1].mean() / shares[1],
            "sensitivity": hits[yes].mean(),
            "specificity": hits[~yes].mean(),
        }
    which = shares.argsort()[-2]
    logits = logit(chances[:, [which]].clip(1e-9, 1 - 1e-9))
    slope = LogisticRegression(C=1e9).fit(logits, members[:, which]).coef_[0, 0]
    gains = np.log(chances / shares)[members]
    return aucs.mean(), chances[:, which].mean() / shares[which], slope, gains, truth


def _number(run: hushfed.Run, rows: Any) -> tuple[float, float, float, Any, dict[str, float]]:
    predicted, labels = run.predict(rows), rows[LABEL].to_numpy(float)
    truth = {
        "rmse": metrics.root_mean_squared_error(labels, predicted),
        "mae": metrics.mean_absolute_error(labels, predicted),
        "r2": metrics.r2_score(labels, predicted),
    }
    gains = np.square(labels - labels.mean()) - np.square(labels - predicted)
    return (
        truth["r2"],
        predicted.mean() / labels.mean(),
        np.polyfit(predicted, labels, 1)[0],
        gains,
        truth,
    )

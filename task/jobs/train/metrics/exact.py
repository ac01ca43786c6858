"""Exact metrics. They carry no guarantee, so they are only for rows that are treated as public."""

from collections.abc import Sequence

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.model import Vector
from hushfed.task.models.predictor import Predictor, decided


def exact_metrics(
    predictor: Predictor,
    parameters: Vector,
    rows: Records,
    decision_weights: Sequence[float] | None = None,
) -> dict[str, float]:
    """A metric that the rows leave undefined, such as AUC with one class, is left out."""
    labels = rows.labels
    if not len(labels) or np.isnan(labels).any():
        return {}
    if not predictor.study.classes:
        errors, variance = predictor.values(parameters, rows) - labels, float(labels.var())
        square = float(np.mean(errors**2))
        found = {"rmse": square**0.5, "mae": float(np.abs(errors).mean())}
        return found | ({"r2": 1 - square / variance} if variance else {})
    chances = predictor.probabilities(parameters, rows)
    members = labels[:, None] == np.arange(chances.shape[1])
    ordered = pairs = 0.0
    for member, column in zip(members.T, chances.T, strict=True):
        own, others = column[member], np.sort(column[~member])
        ordered += (others.searchsorted(own) + others.searchsorted(own, "right")).sum() / 2
        pairs += len(own) * len(others)
    hits, brier = (
        decided(chances, decision_weights) == labels,
        np.square(chances - members).sum(1).mean(),
    )
    found = {"accuracy": hits.mean(), "brier": brier} | ({"auc": ordered / pairs} if pairs else {})
    if chances.shape[1] == 2:
        yes = members[:, 1]
        found |= {"rate": yes.mean(), "brier": brier / 2}
        if yes.any():
            found |= {
                "calibration": chances[:, 1].sum() / yes.sum(),
                "sensitivity": hits[yes].mean(),
            }
        if not yes.all():
            found["specificity"] = hits[~yes].mean()
    return {name: float(value) for name, value in found.items()}

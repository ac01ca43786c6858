"""Exact metrics. They carry no guarantee, so they are only for rows that are treated as public."""

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.model import Vector
from hushfed.task.models.predictor import Predictor


def exact_metrics(predictor: Predictor, parameters: Vector, rows: Records) -> dict[str, float]:
    """A metric that the rows leave undefined, such as AUC with one class, is left out."""
    labels = rows.labels
    if not len(labels) or np.isnan(labels).any():
        return {}
    if not predictor.study.classes:
        error = float(np.mean((predictor.values(parameters, rows) - labels) ** 2))
        variance = float(labels.var())
        return {"rmse": error**0.5} | ({"r2": 1 - error / variance} if variance else {})
    chances = predictor.probabilities(parameters, rows)
    ordered = pairs = 0.0
    for index in range(chances.shape[1]):
        member = labels == index
        members, others = chances[member, index], np.sort(chances[~member, index])
        ordered += (others.searchsorted(members) + others.searchsorted(members, "right")).sum() / 2
        pairs += len(members) * len(others)
    accuracy = float(np.mean(chances.argmax(axis=1) == labels))
    return {"accuracy": accuracy} | ({"auc": float(ordered / pairs)} if pairs else {})

"""Trying a study's model before any budget is spent, and without any record."""

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.errors import InputError
from hushfed.task.model import Model
from hushfed.task.models.predictor import Predictor
from hushfed.task.study import Study


def declared_predictor(study: Study, model: Model | None = None) -> Predictor:
    """The model with one input for each number and each declared category, and no others."""
    unit = Scale(centre=0, spread=1)
    listed = {name: c.categories or () for name, c in study.categories.items()}
    categories = {name: tuple(range(len(values))) for name, values in listed.items()}
    numbers = dict.fromkeys(study.numbers, unit)
    return Predictor(study, Encoding(numbers=numbers, categories=categories, label=unit), model)


def check_size(study: Study) -> None:
    """Refuse a model that cannot fit, whatever the survey finds."""
    if not study.custom:
        declared_predictor(study)
    elif unlisted := [name for name, c in study.categories.items() if not c.categories]:
        raise InputError(
            f"a custom model's inputs are fixed, so declare the categories of {', '.join(unlisted)}"
        )


def rehearse(study: Study, model: Model, like: Records) -> None:
    """Try a custom model on zeros of the records' shapes."""
    zeros, predictor = like.made_up(2), declared_predictor(study, model)
    try:
        if prepare := getattr(model, "prepare", None):
            prepare(predictor.encoder.inputs(zeros), predictor.encoder.targets(zeros))
        parameters = np.asarray(model.initial_parameters())
        predictor.clipped_sum(parameters, zeros, 1.0)
        if study.classes or study.regression:
            (predictor.probabilities if study.classes else predictor.values)(parameters, zeros)
    except InputError:
        raise
    except Exception as error:
        shape = predictor.encoder.inputs(zeros).shape
        raise InputError(f"the model fails on made-up inputs of shape {shape}: {error}") from error

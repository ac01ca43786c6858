"""Trying a study's model before any budget is spent, and without any record."""

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.errors import InputError
from hushfed.task.model import Model
from hushfed.task.models.predictor import Predictor
from hushfed.task.study import Study

_USUAL_CATEGORIES = 6


def declared_encoding(study: Study) -> Encoding:
    """One input for each number and each declared category, and no others."""

    def scale(ends: tuple[float, float] | None) -> Scale:
        return Scale.declared(*ends) if ends else Scale(centre=0, spread=1)

    return Encoding(
        numbers={name: scale(column.range) for name, column in study.numbers.items()},
        categories={
            name: tuple(range(len(c.categories or ()))) for name, c in study.categories.items()
        },
        label=scale(study.label_range),
    )


def declared_predictor(study: Study, model: Model | None = None) -> Predictor:
    return Predictor(study, declared_encoding(study), model)


def stand_in_predictor(study: Study) -> Predictor:
    """A built-in model of about the size that the study's will have, whatever its own model is."""
    guessed = dict.fromkeys(study.categories, tuple(range(_USUAL_CATEGORIES)))
    encoding = declared_encoding(study)
    categories = {name: codes or guessed[name] for name, codes in encoding.categories.items()}
    built_in = (
        study.replace(model="linear", holdout=study.held_out_share) if study.custom else study
    )
    return Predictor(built_in, encoding.model_copy(update={"categories": categories}))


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

"""Trying a study's model before any budget is spent, and without any record."""

from collections.abc import Iterator

import numpy as np

from hushfed.task.data.cells import BUCKETS
from hushfed.task.data.inputs import described
from hushfed.task.data.made_up import made_up
from hushfed.task.data.records import Records
from hushfed.task.encoding.encoder import MAX_FEATURES, Encoding, Scale
from hushfed.task.errors import InputError
from hushfed.task.model import Array, Model, Vector
from hushfed.task.models.network import CHUNK_VALUES
from hushfed.task.models.predictor import Predictor, built_in_network
from hushfed.task.study import Study
from hushfed.task.tables import category_key

_USUAL_CATEGORIES = 6
_INPUTS_PER_NUMBER = 3  # its value, and flags for missing and for unusual
# At the peak of a masked reply: the request, a batch's sum, the total, its noise and the masks.
_BYTES_PER_PARAMETER = 64
_BYTES_PER_VALUE = 48  # a chunk's activations and gradients, in both precisions
_TRIAL_RECORDS = 4
_TRIAL_SCALES = (0.1, 1.0, 10.0, 100.0)  # of made-up weights; a logit leaves [0, 1] at some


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
        study
        if study.model == "mlp"
        else study.replace(
            model="linear",
            holdout=study.held_out_share,
            rounds=study.rounds,
            sampling_rate=study.sampling_rate,
        )
    )
    return Predictor(built_in, encoding.model_copy(update={"categories": categories}))


def most_parameters(study: Study) -> int:
    """Of a linear model or an MLP, if the survey finds every flag and every category in use."""
    undeclared = sum(not column.categories for column in study.categories.values())
    learned = (_INPUTS_PER_NUMBER - 1) * len(study.numbers) + (BUCKETS + 1) * undeclared
    declared = declared_predictor(study).encoder.width
    return built_in_network(study, max(declared, min(declared + learned, MAX_FEATURES))).size


def memory_for(parameters: int) -> int:
    """The most bytes that an attempt takes, beside the records."""
    return _BYTES_PER_PARAMETER * parameters + _BYTES_PER_VALUE * CHUNK_VALUES


def check_size(study: Study) -> None:
    """Refuse a model that could prove too large once the survey has been paid for."""
    if not study.custom:
        most_parameters(study)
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
        if study.classes:
            inputs = predictor.encoder.inputs(zeros)
            _check_logits(model, parameters, inputs)
            if check_classes := getattr(model, "check_classes", None):
                targets = _class_targets(study, predictor.encoder.targets(zeros))
                if targets is not None:
                    check_classes(inputs, targets, study.classes)
    except InputError:
        raise
    except Exception as error:
        tried = predictor.encoder.inputs(zeros)
        kind = f"({described(tried)})" if study.inputs else f"of shape {tried.shape}"
        raise InputError(f"the model fails on made-up inputs {kind}: {error}") from error


def _check_logits(model: Model, parameters: Vector, like: Array) -> None:
    """Refuse scores that stay within [0, 1] whatever the weights, as probabilities do."""
    low, high = np.inf, -np.inf
    for scores in _trial_scores(model, parameters, like):
        low, high = scores.min(initial=low), scores.max(initial=high)
        if low < 0 or high > 1:
            return
    if high - low > 0.5:  # scores that hardly move show nothing
        raise InputError(
            "the model's scores look like probabilities, as from a final Sigmoid or Softmax, but "
            "they are read as logits. Remove that last step, and use a loss for logits, such as "
            "BCEWithLogitsLoss or CrossEntropyLoss. `Run.probabilities` gives the probabilities."
        )


def _trial_scores(model: Model, parameters: Vector, like: Array) -> Iterator[Array]:
    """The finite scores of made-up records, under the model's own weights and then others."""
    random = np.random.default_rng(0)
    inputs = made_up(like, _TRIAL_RECORDS)

    def scores(weights: Vector) -> Array:
        try:
            with np.errstate(all="ignore"):
                found = np.asarray(model.predict(weights, inputs), np.float64)
        except Exception:  # a model need not take every weight
            return np.empty(0)
        return np.asarray(found[np.isfinite(found)])

    yield scores(parameters)
    for scale in _TRIAL_SCALES:
        weights = (scale * random.standard_normal(parameters.shape)).astype(parameters.dtype)
        yield scores(weights)
        yield scores(-weights)


def _class_targets(study: Study, like: Array) -> Array | None:
    """Each class's target as the model gets it, if the class can be one of `like`'s type."""
    classes = study.classes or ()
    if not study.raw_targets:
        return np.arange(len(classes), dtype=like.dtype)
    keys = [category_key(name) or "" for name in classes]
    try:
        values = np.array([{"false": "0", "true": "1"}.get(key, key) for key in keys], np.float64)
    except ValueError:
        return None
    with np.errstate(all="ignore"):
        targets = values.astype(like.dtype).reshape(-1, *like.shape[1:])
    return targets if np.allclose(targets.reshape(-1).astype(np.float64), values) else None

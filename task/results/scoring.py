"""From a saved run to the study that scores it."""

import math
import os
from collections.abc import Sequence
from typing import Any

from hushfed.task.encoding.encoder import Encoding, Scale
from hushfed.task.errors import InputError
from hushfed.task.jobs.estimate.families import family_of
from hushfed.task.jobs.estimate.result import Regression
from hushfed.task.jobs.evaluate.groups import hashes_groups
from hushfed.task.jobs.evaluate.saved import NO_RUN, SavedModel, digest
from hushfed.task.results.folder import ARRAYS, result_hash, stored_result_hash
from hushfed.task.results.run import Run, load
from hushfed.task.study import Column, Study
from hushfed.task.study.keys import Scored
from hushfed.task.tables import category_key, fold

# What the model predicts, from what, and of whom. Every other key is the new study's own.
_OF_THE_MODEL = (
    "label", "task", "classes", "label_range", "family", "exposure", "unit", "input_shape",
    "inputs", "model", "hidden", "class_weights",
)  # fmt: skip


def run_to_score(
    study: Study, run: Run | str | os.PathLike[str] | None, ignore: Sequence[str] = ()
) -> Run | None:
    """The saved run if the study's job is `evaluate`, or an `InputError` if it cannot be scored."""
    if study.job != "evaluate":
        if run is not None:
            raise InputError(f"--run is for --job evaluate, and this study's job is {study.job}")
        return None
    if not isinstance(run, Run | str | os.PathLike):
        raise InputError(NO_RUN)
    saved = run if isinstance(run, Run) else load(run)
    old = saved.study
    if old.job not in ("train", "estimate"):
        raise InputError(f"the saved run's job is {old.job}, which gives no model to score")
    if old.time:
        raise InputError(
            "the saved run is a hazard, and evaluate cannot allow for censoring. Fit a logistic "
            "regression of the event by a fixed time, and score that"
        )
    if not (old.classes or old.regression):
        raise InputError(
            "the saved run's targets are neither classes nor one number, so it has no metrics"
        )
    if needed := [name for name in ignore if old.column_named(name)]:
        raise InputError(f"the saved run's model needs {needed[0]!r}, so it cannot be left out")
    return saved


def scoring(study: Study, saved: Run) -> Study:
    """The study, completed from the saved run, or an `InputError` if it contradicts the model."""
    old = saved.study
    _check_keys(study, old)
    _check_columns(study, old)
    sealed = saved.sealed if saved.sealed and ARRAYS in saved.sealed else None
    scored = Scored.model_validate(
        {
            "run": saved.record.run,
            "job": old.job,
            "sites": saved.record.sites,
            "result": stored_result_hash(sealed) if sealed else result_hash(saved.result),
            "parameters": digest(saved.parameters),
            "inputs": len(old.columns),
            "model": _model_of(saved).model_dump_json(exclude_defaults=True),
            "groups": study.scored.groups if study.scored and hashes_groups(study) else (),
        }
    )
    kept: dict[str, Any] = old.model_dump(include=set(_OF_THE_MODEL))
    if old.job == "estimate":
        kept["model"] = "linear"
    by = study.column_named(study.by)
    groups = {by: study.columns[by]} if by and not old.column_named(by) else {}
    complete = study.replace(
        **kept | {"unit": study.unit or old.unit},
        rows_are_people=study.rows_are_people or old.rows_are_people,
        columns=old.columns | groups,
        read_from_data=sorted({*study.read_from_data, *old.read_from_data}),
        scored=scored,
        screening="off",
        holdout=0,
    )
    return with_groups(complete, study) if hashes_groups(complete) else complete


def with_groups(study: Study, listing: Study) -> Study:
    """`study`, whose `by` the model reads by hash buckets, with any names that `listing` has."""
    listed = listing.columns[listing.column_named(listing.by) or ""].categories
    if not (listed and study.scored):
        return study
    scored = study.scored.model_copy(update={"groups": listed})
    read = sorted({*study.read_from_data, *listing.read_from_data})
    return study.replace(scored=scored, read_from_data=read)


def _model_of(saved: Run) -> SavedModel:
    result = saved.result
    if not isinstance(result, Regression):
        weights = tuple(result.decision_weights or ()) or None
        return SavedModel(encoding=result.encoding or Encoding(), decision_weights=weights)
    result.check_can_predict()
    centre, spread = result.facts.scaling.centres[-1], result.facts.scaling.spreads[-1]
    if family_of(saved.study).log_link:  # a count's scale is its mean, at the columns' centres
        centre = spread * math.exp(min(max(float(result.parameters[0]), -30), 30))
        spread = max(centre, math.sqrt(centre))
    return SavedModel(
        encoding=Encoding(label=Scale(centre=centre, spread=spread)), scaling=result.facts.scaling
    )


def _check_keys(study: Study, old: Study) -> None:
    """A study may name a unit where the saved run had none: that changes no prediction."""
    own = {key: getattr(old, key) for key in _OF_THE_MODEL} | {
        "task": "regression" if old.regression else "classification",
        "family": family_of(old).name if old.job == "estimate" else None,
        "unit": old.unit or study.unit,
        "time": None,
    }
    if (old.job == "estimate" and not study.custom) or (old.custom and study.model == "custom"):
        del own["model"]
    for key in sorted(own.keys() & study.model_fields_set):
        given = getattr(study, key)
        if given and _plain(given) != _plain(own[key]):
            raise InputError(
                f"the study's {key} is {given!r:.200}, and the saved run's is "
                f"{own[key] or 'not set'!r:.200}. Leave {key} out, and it comes from the saved run"
            )
    if study.by and (old.takes_arrays or fold(study.by) == fold(old.label or "")):
        cause = "arrays have no columns" if old.takes_arrays else "a group would have one outcome"
        raise InputError(f"by cannot be {study.by!r}, as {cause}")


def _check_columns(study: Study, old: Study) -> None:
    for name, column in study.columns.items():
        own, groups = (
            old.columns.get(old.column_named(name) or ""),
            name == study.column_named(study.by),
        )
        if own is None and not groups:
            raise InputError(
                f"the saved run's model has no column {name!r}. Leave it out of the study, which "
                "need list only `by`"
            )
        if own is None:
            continue
        if groups and own.kind != "category":
            raise InputError(f"by needs categories, and the model reads {name!r} as a {own.kind}")
        for key in Column.model_fields:
            given, theirs = getattr(column, key), getattr(own, key)
            names_groups = groups and key == "categories" and not theirs
            if given and not names_groups and _plain(given) != _plain(theirs):
                raise InputError(
                    f"the study and the saved run differ in the {key} of {name!r}: {_shown(given)} "
                    f"and {_shown(theirs)}. Leave out `{key}`, to use the saved run's"
                )


def _shown(value: Any) -> str:
    return f"{list(value) if isinstance(value, tuple) else value!r:.200}" if value else "not set"


def _plain(value: Any) -> Any:
    """Names and categories in the spelling by which they are matched."""
    if isinstance(value, tuple):
        return [category_key(item) if isinstance(item, str) else item for item in value]
    return fold(value) if isinstance(value, str) else value

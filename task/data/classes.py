"""Reading a label's kind and classes from data. Only what many units share is kept."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.codings import check_one_coding, event_last
from hushfed.task.data.records import target_table
from hushfed.task.errors import InputError
from hushfed.task.study.keys import MAX_CLASSES, Study
from hushfed.task.tables import MANY_UNITS, Sample, category_key

_MOST_NUMERIC_CLASSES = 10
_LEAST_INDICES_USED = 0.9  # of 0, 1, 2...: a rare class leaves a gap, and a measurement many
_MOST_CODES = 50  # with more, zeros in front are likelier to pad a measurement
_PADDED = re.compile("0[0-9]+")
_TO_KEEP = "To keep rarer ones, list `classes` in a study."


def with_label(study: Study, sample: Sample, label: str) -> Study:
    """The study with the label's classes, or as a regression."""
    asked = study.task == "classification" or study.class_weights or study.family or study.time
    if not asked and _is_measured(sample, label) and not _is_coded(sample, label):
        return study.replace(task="regression")
    classes, found = sample.shared_names(label), set(sample.keys(label).distinct) - {""}
    if len(classes) > MAX_CLASSES or len(found) > max(20, len(sample) / 2):
        raise InputError(
            f"the label {label!r} has {len(found):,} different values, too many to be classes"
        )
    check_one_coding(sample, label, classes)
    for typed in study.class_weights if isinstance(study.class_weights, dict) else ():
        if (key := category_key(typed)) and key in found:
            classes.setdefault(key, typed)
    if len(found) < 2:
        only = f"only one class, {classes.get(key := found.pop(), key)!r}" if found else "no values"
        raise InputError(f"the label {label!r} has {only}; there is nothing to tell apart")
    _check_enough(len(classes), label)
    order = sorted(classes, key=natural_order)
    if len(order) == 2 and study.job != "train":
        order = event_last(order, label, must_know=bool(study.time))
    return study.replace(classes=[classes[key] for key in order])


def with_targets(study: Study, targets: NDArray[Any]) -> tuple[Study, list[str]]:
    """`with_label` for arrays, whose integers from 0 are classes however many; and its notes."""
    sample = Sample([target_table(targets)])
    if targets.dtype.kind in "iu" and _are_indices(study, sample, targets.reshape(-1)):
        shared = [i for i in map(int, sample.shared_names("target")) if 0 <= i < MAX_CLASSES]
        _check_enough(len(shared), "target")
        study = study.replace(classes=list(range(max(shared) + 1)))
    else:
        study = with_label(study, sample, "target")
    return study, rare_class_notes(study, sample, "target")


def rare_class_notes(study: Study, sample: Sample, label: str) -> list[str]:
    """What was left out of the classes that were just read. It is for the data's holder alone."""
    if not study.classes:
        return []
    known = {"", *map(category_key, study.classes)}
    rows = sample.keys(label).where(lambda key: key not in known).sum()
    note = (
        f"Rows are dropped if fewer than {MANY_UNITS} units share their class, as its name would "
        f"be public: {rows:,} such rows here. {_TO_KEEP}"
    )
    return [note] if rows else []


def _is_measured(sample: Sample, label: str) -> bool:
    numbers = sample.numbers(label)
    numeric = ~np.isnan(numbers)
    values = sample.usual_values(numbers, numeric)
    if len(values) <= 2 or sample.count(sample.not_numbers(label)) >= sample.count(numeric):
        return False
    if len(values) > _MOST_NUMERIC_CLASSES or (values % 1).any():
        return True
    # A short table shows few values even of a measurement, but they are spread thinly.
    return sample.count(numeric) < len(values) * MANY_UNITS / 2


def _is_coded(sample: Sample, label: str) -> bool:
    """Whether the label's numbers are codes, as 007 is. Raises if that is open, and matters."""
    if not any(table.has_text(label, f" *{_PADDED.pattern} *") for table in sample.tables):
        return False
    keys = sample.keys(label)
    if not sample.many(keys.where(lambda key: bool(_PADDED.fullmatch(key)))):
        return False
    if len(sample.usual_values(keys.codes, keys.where(bool))) <= _MOST_CODES:
        return True
    shared = sample.shared_names(label)
    for key in filter(_PADDED.fullmatch, shared):
        if (plain := key.lstrip("0") or "0") in shared:
            raise InputError(
                f"the label {label!r} has both {key!r} and {plain!r}, which are two classes but "
                "one number. Say which it is with --task classification or --task regression "
                "(in a study or in Python, `task`)."
            )
    return False


def _are_indices(study: Study, sample: Sample, targets: NDArray[Any]) -> bool:
    values = sample.usual_values(targets, np.ones(len(targets), bool)).tolist()
    if len(values) < 2 or values[0] < 0 or values[-1] >= MAX_CLASSES:
        return False
    # A custom model's scores are indexed by its targets, even if some class never occurs.
    return study.raw_targets or (
        values[0] == 0 and len(values) >= _LEAST_INDICES_USED * (values[-1] + 1)
    )


def _check_enough(classes: int, label: str) -> None:
    if classes < 2:
        raise InputError(
            f"the label {label!r} has fewer than two classes that {MANY_UNITS} or more units "
            f"share, and only those are read from data, as they become public. {_TO_KEEP}"
        )


def natural_order(key: str) -> tuple[float, str]:
    """Sorts whole numbers by size, and then other keys as text."""
    return (int(key) if key.removeprefix("-").isdecimal() and len(key) < 20 else math.inf), key

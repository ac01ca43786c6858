"""A study inside a plan or a run folder, which must keep its meaning and its name for good."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from hushfed.task.study.keys import Study

# What each key means where a stored study leaves it out. Never change an entry: ledgers know a
# plan by the hash of its other values. A new key gets the value under which studies mean what they
# did without it, whatever its default is.
BASELINE: dict[str, Any] = {
    "format": 1,
    "title": None,
    "job": "train",
    "label": None,
    "task": None,
    "classes": None,
    "label_range": None,
    "family": None,
    "time": None,
    "exposure": None,
    "by": None,
    "scored": None,
    "where": {},
    "unit": None,
    "rows_are_people": False,
    "columns": {},
    "input_shape": [],
    "inputs": {},
    "read_from_data": [],
    "screening": "off",
    "epsilon": 1.0,
    "delta": 1e-6,
    "accounting": "pld",
    "trust": "central",
    "colluders": 1,
    "model": "linear",
    "hidden": [32],
    "class_weights": None,
    "rounds": 200,
    "sampling_rate": 0.1,
    "clip": None,
    "adaptive_clipping": False,
    "clip_quantile": 0.5,
    "optimizer": "adam",
    "learning_rate": None,
    "momentum": 0.9,
    "holdout": 0.1,
    "only_sites": [],
    "min_sites": None,
    "round_deadline": 60.0,
}

StoredStudy = Annotated[
    Study, BeforeValidator(lambda given: BASELINE | given if isinstance(given, dict) else given)
]


def departures(study: Study) -> dict[str, Any]:
    """The study's values that differ from the baseline, in the order of its keys."""
    values = study.model_dump(mode="json")
    values["columns"] = {
        name: {key: value for key, value in column.items() if value}
        for name, column in values["columns"].items()
    }
    return {key: value for key, value in values.items() if value != BASELINE[key]}

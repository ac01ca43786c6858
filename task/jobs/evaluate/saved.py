"""A saved run's model, rebuilt from the plan and the parameters that come with each query."""

import hashlib
from dataclasses import replace

import numpy as np

from hushfed.task.data.records import Records
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.errors import InputError
from hushfed.task.jobs.estimate.design import tame
from hushfed.task.jobs.estimate.result import Regression, RegressionFacts
from hushfed.task.jobs.estimate.sums import Scaling
from hushfed.task.jobs.train.metrics.query import ByClass
from hushfed.task.model import Floats, Model, Vector
from hushfed.task.models.predictor import Predictor
from hushfed.task.study import Study
from hushfed.task.study.keys import Scored
from hushfed.task.validation import Document

NO_RUN = "the job evaluate needs the saved run to score, as --run RUN_DIR (in Python, run=)"
_LARGEST = 1e30  # of a coefficient


class SavedModel(Document):
    """`Scored.model`. A regression has a `scaling`, and only the label in its encoding."""

    encoding: Encoding
    decision_weights: ByClass | None = None
    scaling: Scaling | None = None


def scored_run(study: Study) -> Scored:
    if study.scored is None:
        raise InputError(NO_RUN)
    return study.scored


def digest(parameters: Vector) -> str:
    return hashlib.sha256(np.ascontiguousarray(parameters, "<f8").data).hexdigest()


def saved_predictor(study: Study, saved: SavedModel, custom: Model | None) -> Predictor:
    if saved.scaling:
        return _RegressionPredictor(study, saved.encoding, saved.scaling)
    return Predictor(study, saved.encoding, custom)


class _RegressionPredictor(Predictor):
    """Predicts as a run of the job `estimate` does."""

    def __init__(self, study: Study, encoding: Encoding, scaling: Scaling) -> None:
        if study.model != "linear":
            raise InputError("the saved run's model is no regression that the job estimate fits")
        super().__init__(study, encoding)
        own = dict(list(study.columns.items())[: scored_run(study).inputs])
        self._fitted = study.model_copy(update={"columns": own, "by": None})
        self._facts = RegressionFacts(coefficients=(), scaling=scaling, rows=(0, 0, 0))
        self.size = len(scaling.centres)

    def batch_rows(self, like: Records) -> int:
        return self.chunk_rows

    def with_outputs(self, parameters: Vector, records: Records) -> Records:
        return records  # the network is not what predicts here

    def values(self, parameters: Vector, records: Records) -> Floats:
        return self._regression(parameters).values(self._own(records))

    def probabilities(self, parameters: Vector, records: Records) -> Floats:
        return self._regression(parameters).probabilities(self._own(records))

    def _regression(self, parameters: Vector) -> Regression:
        """Huge coefficients could make one row's score NaN, and dropping that row takes time."""
        return Regression(self._fitted, self._facts, tame(parameters.astype(float), _LARGEST))

    def _own(self, records: Records) -> Records:
        """Without a `by` that is not one of its columns."""
        return replace(records, codes=records.codes[:, : len(self._fitted.categories)])

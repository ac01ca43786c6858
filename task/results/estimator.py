"""What scikit-learn asks of a fitted estimator. Only scikit-learn's own call imports it."""

from abc import ABC, abstractmethod
from typing import Any, NoReturn

import numpy as np

from hushfed.task.errors import InputError
from hushfed.task.model import Array, Floats
from hushfed.task.study import Study


class FittedEstimator(ABC):
    """The part of `Run` that scorers, inspection tools and displays use."""

    @property
    @abstractmethod
    def study(self) -> Study:
        """The study as it was run."""

    @abstractmethod
    def predict(self, rows: Any) -> Array:
        """Each row's class or mean."""

    @abstractmethod
    def probabilities(self, rows: Any) -> Floats:
        """Each row's, in the order of the study's classes."""

    @abstractmethod
    def _typed_classes(self) -> Array:
        """The study's classes as `predict` gives them."""

    @property
    def classes_(self) -> Array:
        """The classes, sorted. In any other order, scikit-learn would turn an AUC upside down."""
        if not self.study.classes:
            raise AttributeError("this run's label has no classes")
        return np.sort(self._typed_classes())

    def predict_proba(self, rows: Any) -> Floats:
        """Predict each class's probability, with a column for each of `classes_`.

        Args:
            rows: As for `predict`.
        """
        return self.probabilities(rows)[:, np.argsort(self._typed_classes())]

    def score(self, rows: Any, labels: Any, sample_weight: Any = None) -> float:
        """Compute the exact accuracy, or R² for a number. It carries no guarantee for these rows.

        Args:
            rows: As for `predict`.
            labels: Their true labels.
            sample_weight: How much each row counts.
        """
        predicted, labels = self.predict(rows), np.ravel(labels)
        if predicted.shape != labels.shape:
            raise InputError(f"there are {len(predicted):,} rows, and {len(labels):,} labels")
        if self.study.classes:
            if unknown := set(labels.tolist()) - set(self.classes_.tolist()):
                raise InputError(f"the label {unknown.pop()!r:.60} is none of the run's `classes_`")
            return float(np.average(predicted == labels, weights=sample_weight))
        guess = np.average(labels, weights=sample_weight)
        errors = [np.average((labels - p) ** 2, weights=sample_weight) for p in (predicted, guess)]
        return float(1 - errors[0] / errors[1])

    def fit(self, *data: Any, **settings: Any) -> NoReturn:
        """Refuse. A fit that did nothing would let cross-validation score the training rows.

        Args:
            *data, **settings: Not used.
        """
        raise InputError(
            "a run is already fitted. To train again, call hushfed.simulate; to use it inside "
            "another estimator, wrap it in sklearn.frozen.FrozenEstimator"
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        classifies, is_table = bool(self.study.classes), not self.study.takes_arrays
        return Tags(
            estimator_type="classifier" if classifies else "regressor",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if classifies else None,
            regressor_tags=None if classifies else RegressorTags(),
            input_tags=InputTags(allow_nan=is_table, string=is_table, categorical=is_table),
        )

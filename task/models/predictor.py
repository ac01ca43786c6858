"""A model together with its encoding: records in, gradients or scores out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.memory import TooLarge
from hushfed.task.data.records import Records
from hushfed.task.data.steady import chances_of
from hushfed.task.encoding.encoder import Encoder, Encoding
from hushfed.task.errors import InputError
from hushfed.task.model import Array, BatchModel, CountingModel, Model, Vector
from hushfed.task.models.network import Network, rows_at_once
from hushfed.task.plugins import allowed_model
from hushfed.task.study import Study
from hushfed.task.threads import in_threads

MAX_PARAMETERS = 100_000_000


class Predictor:
    def __init__(self, study: Study, encoding: Encoding, custom: Model | None = None) -> None:
        self.study = study
        self.encoder = Encoder(study, encoding)
        self.model = (
            (custom or allowed_model(study.model, ()))
            if study.custom
            else built_in_network(study, self.encoder.width)
        )
        self._latest: tuple[Records, Vector, Records] | None = None

    @cached_property
    def size(self) -> int:
        """How many parameters the model has."""
        model = self.model
        return model.size if isinstance(model, Network) else len(model.initial_parameters())

    @cached_property
    def chunk_rows(self) -> int:
        """How many rows to compute at once, so that memory does not grow with the sample."""
        hidden = self.model.hidden if isinstance(self.model, Network) else ()
        return min(self.encoder.chunk_rows, rows_at_once(sum(hidden) + self.study.scores))

    def chunks(self, records: Records) -> Iterator[Records]:
        step = self.chunk_rows
        return (records.between(start, start + step) for start in range(0, len(records), step))

    def with_inputs(self, records: Records) -> Records:
        """For `Statistic.prepared`. A custom model could change inputs that are kept."""
        return records if self.study.custom else self.encoder.keeping(records)

    def with_outputs(self, parameters: Vector, records: Records) -> Records:
        """For `Statistic.prepared`, as the stages after training share one model."""
        small = self.study.scores <= len(self.study.columns)  # no larger than the records
        if self.study.custom or not (small and len(records)):
            return records
        latest = self._latest
        if not (latest and latest[0] is records and np.array_equal(latest[1], parameters)):
            parts = [*self.chunks(self.encoder.kept(records))]
            with in_threads(partial(self.outputs, parameters), parts) as computed:
                outputs = np.concatenate([*computed])
            latest = self._latest = records, parameters.copy(), replace(records, outputs=outputs)
        return latest[2]

    def batch_rows(self, like: Records) -> int:
        """As `Statistic.batch_rows`. A model that makes no such promise gets one row at a time."""
        if not isinstance(self.model, BatchModel):
            return 1
        if self.encoder.lookups:
            return self.chunk_rows
        zeros = like.made_up(1)
        rows = self.model.batch_rows(self.encoder.inputs(zeros), self.encoder.targets(zeros))
        return min(rows, self.chunk_rows)

    def clipped_sum(self, parameters: Vector, records: Records, clip: float) -> Vector:
        if records.present is not None:
            return self.clipped_sum_and_count(parameters, records, clip)[0]
        sums = (
            self._model_sum(parameters, self.encoder.inputs(part), self.encoder.targets(part), clip)
            for part in self.chunks(records)
        )
        total = next(sums, None)
        if total is None:
            return np.zeros_like(parameters)
        for part_sum in sums:
            total = np.add(total, part_sum, dtype=np.float64)
        return total

    def clipped_sum_and_count(
        self, parameters: Vector, records: Records, clip: float
    ) -> tuple[Vector, int]:
        """`clipped_sum`, and how many records needed no clipping."""
        if records.present is not None:
            batch = self.encoder.inputs(records), self.encoder.targets(records)
            return cast(BatchModel, self.model).batch_sum(parameters, *batch, clip, records.present)
        total, within = np.zeros(len(parameters)), 0
        for part in self.chunks(records):
            inputs, targets = self.encoder.inputs(part), self.encoder.targets(part)
            if isinstance(self.model, CountingModel):
                part_sum, count = self.model.clipped_sum_and_count(
                    parameters, inputs, targets, clip
                )
                total, within = total + part_sum, within + count
                continue
            for row in range(len(part)):
                one = slice(row, row + 1)
                share = self._model_sum(parameters, inputs[one], targets[one], clip)
                total += share
                within += bool(np.linalg.norm(share) < 0.999 * clip)  # a clipped one is at the clip
        return total, within

    def outputs(self, parameters: Vector, records: Records) -> Array:
        """The model's own outputs, a row for each record."""
        if records.outputs is not None:
            return records.outputs
        if records.present is not None:
            batch = self.encoder.inputs(records)
            return cast(BatchModel, self.model).batch_predict(parameters, batch)

        def predicted(part: Records) -> Array:
            return np.asarray(self.model.predict(parameters, self.encoder.inputs(part)))

        chunks = list(self.chunks(records))
        if self.study.custom:  # it need not be safe to call from two threads
            parts = [*map(predicted, chunks)]
        else:
            with in_threads(predicted, chunks) as computed:
                parts = [*computed]
        return np.concatenate(parts) if parts else np.empty((0, 1))

    def values(self, parameters: Vector, records: Records) -> NDArray[np.float64]:
        """A regression's predictions, in the label's units."""
        outputs = self.outputs(parameters, records).astype(np.float64)
        return self.encoder.restored(outputs.reshape(len(records)))

    def scores(self, parameters: Vector, records: Records) -> NDArray[np.float64]:
        """A logit for each of many classes; else one column, of logits or standardised values."""
        classes = len(self.study.classes or ())
        outputs = self.outputs(parameters, records).astype(np.float64)
        # NaN becomes 0. `np.nan_to_num` branches, so weights could make it slow on chosen rows.
        scores: NDArray[np.float64] = (np.fmax(outputs, 0) + np.fmin(outputs, 0)).clip(
            -1e300, 1e300
        )
        scores = (
            scores.reshape(len(records), -1) if len(records) else np.empty((0, max(classes, 1)))
        )
        if classes == 2 and scores.shape[1] == 2:
            return np.diff(scores)
        if scores.shape[1] != (classes if classes > 2 else 1):
            raise InputError(f"the model must give a score for each of {classes} classes")
        return scores

    def probabilities(self, parameters: Vector, records: Records) -> NDArray[np.float64]:
        """A column for each class. A score that is not finite counts as no evidence."""
        scores = self.scores(parameters, records)
        if scores.shape[1] == 1:
            # Laid out by column, as NumPy is slow along a short last axis.
            scores = np.vstack([np.zeros(len(scores)), scores.T]).T
        return chances_of(scores)

    def _model_sum(self, parameters: Vector, inputs: Array, targets: Array, clip: float) -> Vector:
        total = np.asarray(self.model.clipped_sum(parameters, inputs, targets, clip))
        if total.shape != parameters.shape:
            raise InputError("the model's clipped_sum must have the shape of its parameters")
        return total


def built_in_network(study: Study, inputs: int) -> Network:
    deep = study.model == "mlp"
    network = Network(
        inputs,
        len(study.classes) if study.classes else None,
        study.hidden if deep else (),
        by_worst_label=not study.adaptive_clipping,
        dtype=np.float32 if deep else np.float64,
    )
    if network.size > MAX_PARAMETERS:
        raise TooLarge(
            f"the model may have over {MAX_PARAMETERS:,} parameters; shrink `hidden`, use fewer "
            "columns, or declare their categories"
        )
    return network


class PredictorCache:
    """The predictor for the latest encoding, since every round of a run has the same one."""

    def __init__(self, study: Study, custom: Model | None) -> None:
        self._study, self._custom = study, custom
        self._latest: Predictor | None = None

    def of(self, encoding: Encoding) -> Predictor:
        if self._latest is None or not self._latest.encoder.encoding.same_as(encoding):
            self._latest = Predictor(self._study, encoding, self._custom)
        self._latest.encoder.encoding = encoding  # so that the next comparison is by identity
        return self._latest

    def fitting(self, encoding: Encoding, parameters: Vector | None) -> tuple[Predictor, Vector]:
        """The predictor and its parameters, or a `ValueError` if they do not fit each other."""
        predictor = self.of(encoding)
        if parameters is None or len(parameters) != predictor.size:
            raise ValueError("the parameters do not fit the model")
        return predictor, parameters


def decided(
    probabilities: NDArray[np.float64], weights: Sequence[float] | None
) -> NDArray[np.intp]:
    """Each row's class: the one whose probability, times its weight if any, is largest."""
    return np.asarray(
        (probabilities if weights is None else probabilities * weights).argmax(axis=1)
    )


def threshold_of(weights: Sequence[float] | None) -> float:
    """With two classes, the logit above which `decided` gives the second."""
    first, second = weights or (1, 1)
    return float(np.clip(np.log(first) - np.log(second), -30, 30))

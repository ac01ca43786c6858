"""Queries, and the bounded sum that each one stands for.

The site computes a statistic's total and the coordinator noises it by the same object's bound,
so the two cannot drift apart.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Protocol

from pydantic import Field

from hushfed.dp.mechanisms.adaptive import AdaptiveClip
from hushfed.dp.mechanisms.clipping import MAX_CLIP, MIN_CLIP
from hushfed.task.data.records import Records
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.encoding.scales import Rulers, Scales
from hushfed.task.encoding.survey import LABEL, Survey
from hushfed.task.jobs.train.evaluation import MAX_BINS, ClassScores, Errors
from hushfed.task.model import Model, Vector
from hushfed.task.models.predictor import Predictor
from hushfed.task.protocol.plan import Purpose
from hushfed.task.study import Study
from hushfed.task.validation import Document


class Query(Document):
    """The public settings of one release. The model's parameters travel beside it."""

    purpose: Purpose
    rulers: Rulers | None = None
    encoding: Encoding | None = None
    clip: Annotated[float, Field(ge=MIN_CLIP, le=MAX_CLIP)] | None = None
    count_share: Annotated[float, Field(gt=0, lt=1)] | None = None  # for adaptive clipping
    bins: Annotated[int, Field(ge=2, le=MAX_BINS, multiple_of=2)] = 2


class Statistic(Protocol):
    """A sum of `size` values, to which one row adds a vector no longer than `bound`."""

    @property
    def size(self) -> int: ...

    @property
    def bound(self) -> float: ...

    def total(self, sample: Records) -> Vector: ...


@dataclass(frozen=True)
class Gradient:
    predictor: Predictor
    parameters: Vector
    bound: float

    @property
    def size(self) -> int:
        return len(self.parameters)

    def total(self, sample: Records) -> Vector:
        return self.predictor.clipped_sum(self.parameters, sample, self.bound)


@dataclass(frozen=True)
class GradientAndCount:
    predictor: Predictor
    parameters: Vector
    adaptive: AdaptiveClip

    @property
    def size(self) -> int:
        return len(self.parameters) + 1

    @property
    def bound(self) -> float:
        return self.adaptive.bound

    def total(self, sample: Records) -> Vector:
        clip = self.adaptive.clip
        total, within = self.predictor.clipped_sum_and_count(self.parameters, sample, clip)
        return self.adaptive.joined(total, within - len(sample) / 2)


class Statistics:
    """The statistics of one study. A query that does not fit it is a `ValueError`."""

    def __init__(self, study: Study, custom: Model | None = None) -> None:
        self._study, self._custom = study, custom
        self._predictor: Predictor | None = None
        self._size = 0

    def predictor(self, encoding: Encoding) -> Predictor:
        if self._predictor is None or not self._predictor.encoder.encoding.same_as(encoding):
            self._predictor = Predictor(self._study, encoding, self._custom)
            self._size = len(self._predictor.model.initial_parameters())
        self._predictor.encoder.encoding = encoding  # so that the next comparison is by identity
        return self._predictor

    def of(self, query: Query, parameters: Vector | None) -> Statistic:
        if query.purpose == "survey":
            return Survey(self._study)
        if query.purpose == "scales" and query.rulers and query.rulers.ranges:
            positions = query.rulers.ranges
            if min(positions) < LABEL or max(positions) >= len(self._study.numbers):
                raise ValueError("the query names a number that the study does not have")
            return Scales(query.rulers)
        if query.encoding and parameters is not None:
            predictor = self.predictor(query.encoding)
            if len(parameters) != self._size:
                raise ValueError("the parameters do not fit the model")
            if query.purpose == "training" and query.clip:
                if query.count_share is None:
                    return Gradient(predictor, parameters, query.clip)
                adaptive = AdaptiveClip(query.clip, query.count_share)
                return GradientAndCount(predictor, parameters, adaptive)
            if query.purpose == "evaluation":
                return self.scores(predictor, parameters, query.bins)
        raise ValueError(f"the {query.purpose} query is incomplete")

    def scores(self, predictor: Predictor, parameters: Vector, bins: int) -> ClassScores | Errors:
        if self._study.classes:
            return ClassScores(predictor, parameters, bins)
        return Errors(predictor, parameters)


@lru_cache(maxsize=4)
def parse_query(text: str) -> Query:
    """Cached, as every round of a run and every simulated site gets the same text."""
    return Query.model_validate_json(text)

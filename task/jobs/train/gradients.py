"""A training round's query, and the sums of clipped gradients that it stands for."""

from typing import Annotated, ClassVar

from pydantic import Field

from hushfed.dp.mechanisms.adaptive import AdaptiveClip
from hushfed.dp.mechanisms.clipping import MAX_CLIP, MIN_CLIP
from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.jobs.job import Query
from hushfed.task.model import Vector
from hushfed.task.models.predictor import Predictor

TRAINING = "training"


class TrainingQuery(Query):
    """The model's parameters travel beside it."""

    VARYING: ClassVar[set[str]] = {"clip"}

    encoding: Encoding
    clip: Annotated[float, Field(ge=MIN_CLIP, le=MAX_CLIP)]
    count_share: Annotated[float, Field(gt=0, lt=1)] | None = None  # for adaptive clipping
    used: Annotated[int, Field(ge=1)] | None = None  # of the additive model's functions, or all


class ClippedGradients(Statistic):
    """Each unit adds its gradient, shortened to the clip."""

    def __init__(self, predictor: Predictor, parameters: Vector, clip: float) -> None:
        self._predictor, self._parameters = predictor, parameters
        self.size, self.bound, self.dtype = len(parameters), clip, parameters.dtype

    def batch_rows(self, like: Records) -> int:
        return self._predictor.batch_rows(like)

    def prepared(self, records: Records) -> Records:
        return self._predictor.with_inputs(records)

    def total(self, sample: Records) -> Vector:
        return self._predictor.clipped_sum(self._parameters, sample, self.bound)


class ClippedGradientsAndCount(ClippedGradients):
    """One more value tells how many of the gradients needed no clipping."""

    def __init__(self, predictor: Predictor, parameters: Vector, adaptive: AdaptiveClip) -> None:
        super().__init__(predictor, parameters, adaptive.bound)
        self._adaptive = adaptive
        self.size += 1

    def total(self, sample: Records) -> Vector:
        clip = self._adaptive.clip
        total, within = self._predictor.clipped_sum_and_count(self._parameters, sample, clip)
        return self._adaptive.joined(total, within - sample.weights.sum() / 2)

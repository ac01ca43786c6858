"""The job's queries, and the sums that they stand for. The guarantee rests on their bounds."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.data.records import Records
from hushfed.task.encoding.knots import Knots, knot_histogram
from hushfed.task.jobs.evaluate.groups import Groups
from hushfed.task.jobs.job import Query
from hushfed.task.jobs.train.metrics.errors import ErrorHistograms
from hushfed.task.jobs.train.metrics.estimate import OfPredictions
from hushfed.task.jobs.train.metrics.query import ByClass, Logit
from hushfed.task.jobs.train.metrics.two_classes import MAX_BINS
from hushfed.task.model import Floats, Vector
from hushfed.task.models.predictor import Predictor

GROUPS, SITES = "groups", "sites"
Cap = Annotated[float, Field(ge=1e-3, le=1e4)]


class SpreadQuery(Query):
    """Where to count the model's scores."""

    knots: Knots


class FiguresQuery(Query):
    """The same for everyone, for groups and for sites, so that their sums add up.

    Attributes:
        edges, class_shares: As in training's evaluation.
        ends: Of the calibration plot's bins, unless there are two classes: then `edges` are.
        caps: On a residual and on a label, in the label's spreads.
    """

    edges: Annotated[tuple[Logit, ...], Field(max_length=MAX_BINS)] = ()
    class_shares: ByClass = ()
    ends: Knots = (0, 1)
    caps: tuple[Cap, Cap] = (4, 4)


class Parts(OfPredictions):
    """Sums side by side. A row adds a norm of at most 1 to each, and they share the bound."""

    bound = 1.0

    def __init__(
        self, predictor: Predictor, parameters: Vector, parts: Mapping[str, tuple[int, float]]
    ) -> None:
        """`parts` gives each one's size, and its share of the squared bound."""
        super().__init__(predictor, parameters)
        sizes, shares = zip(*parts.values(), strict=True)
        self._names, self._cuts, self.size = list(parts), np.cumsum(sizes)[:-1], sum(sizes)
        self._weights = np.sqrt(np.array(shares) / sum(shares))

    @abstractmethod
    def _parts(self, predictions: Floats, sample: Records) -> list[Floats]:
        """Each part's sum, in order."""

    def of_predictions(self, predictions: Floats, sample: Records) -> Floats:
        parts = self._parts(predictions, sample)
        return np.concatenate([w * part for w, part in zip(self._weights, parts, strict=True)])

    def split(self, released: Noised) -> dict[str, Noised]:
        parts = zip(self._names, np.split(released.total, self._cuts), self._weights, strict=True)
        return {name: Noised(part / w, float(released.deviation / w)) for name, part, w in parts}


class Spread(Parts):
    """A first look: a histogram of the scores, and for a regression the sizes of its errors.

    A score is a risk's logit, the likeliest class's probability, or a standardised value.
    """

    def __init__(self, predictor: Predictor, parameters: Vector, query: SpreadQuery) -> None:
        self._knots, self._errors = query.knots, ErrorHistograms(predictor, parameters)
        errors = {} if predictor.study.classes else {"errors": (self._errors.size, 1.0)}
        super().__init__(predictor, parameters, {"scores": (len(query.knots) + 1, 1.0)} | errors)

    def _parts(self, predictions: Floats, sample: Records) -> list[Floats]:
        errors = []
        if predictions.ndim == 1:
            scores = self._predictor.encoder.standardised(predictions)
            errors = [self._errors.of_predictions(predictions, sample)]
        elif predictions.shape[1] == 2:
            scores = np.diff(np.log(predictions))[:, 0]
        else:
            scores = predictions.max(axis=1)
        return [knot_histogram(scores, self._knots, sample.weights), *errors]


class ByGroup(OfPredictions):
    """A sum for each group, end to end. A row is in one group, so the bound is that of one sum."""

    def __init__(
        self, predictor: Predictor, parameters: Vector, each: OfPredictions, groups: Groups
    ) -> None:
        super().__init__(predictor, parameters)
        self._each, self._groups = each, groups
        self.size, self.bound = each.size * len(groups.names), each.bound

    def of_predictions(self, predictions: Floats, sample: Records) -> Floats:
        groups = np.where(sample.weights > 0, self._groups.of(sample), -1)
        members = (replace(sample, present=groups == n) for n in range(len(self._groups.names)))
        return np.concatenate([self._each.of_predictions(predictions, rows) for rows in members])

"""The encoding: public rules that turn a record into a model's inputs and target."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray
from pydantic import Field, model_validator

from hushfed.task.data.cells import code_count
from hushfed.task.data.records import Records
from hushfed.task.encoding.axes import MAX_PAIRS, Axis, Lookups, Term, check_codes, positions
from hushfed.task.encoding.kept import may_keep
from hushfed.task.errors import InputError
from hushfed.task.study import Study
from hushfed.task.study.keys import MAX_COLUMNS
from hushfed.task.threads import in_threads
from hushfed.task.validation import Document

MAX_FEATURES = 100_000
_CHUNK_VALUES = 1 << 22  # 32 MiB of inputs at a time
# A sparse batch costs about as much as a dense one with this many inputs for each stored value.
_SPARSE_COST = 16


class Scale(Document):
    """A number becomes (value − centre) / spread, clamped at ± `clamp`, then halved.

    It is first clamped to any `declared_range`. Outside any `usual_range`, it also sets a flag.
    """

    centre: float
    spread: Annotated[float, Field(ge=1e-40, le=1e40)]
    clamp: Annotated[float, Field(gt=0, le=4)] = 4.0
    flag_missing: bool = False
    declared_range: tuple[float, float] | None = None
    usual_range: tuple[float, float] | None = None

    @classmethod
    def declared(cls, low: float, high: float) -> "Scale":
        return cls(centre=(low + high) / 2, spread=(high - low) / 4, clamp=2.0)


class Encoding(Document):
    """Declared or learned from releases, so public. A column that is in neither map is unused."""

    numbers: dict[str, Scale] = {}
    categories: dict[str, tuple[int, ...]] = {}  # the codes that get an input of their own
    label: Scale | None = None
    # The additive model has these two, and no maps.
    axes: Annotated[tuple[Axis, ...], Field(max_length=2 * MAX_COLUMNS)] = ()
    terms: Annotated[tuple[Term, ...], Field(max_length=MAX_COLUMNS + MAX_PAIRS)] = ()

    @property
    def known_codes(self) -> dict[str, tuple[int, ...]]:
        """For each column of categories, the codes that the model tells apart, in any model."""
        known = dict(self.categories)
        for axis in self.axes:  # a pair's axis may have fewer than the column's own
            if len(axis.codes) > len(known.get(axis.column, ())):
                known[axis.column] = axis.codes
        return known

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, given: Any) -> Any:
        """Its class weights were used in training, and have no part in predicting."""
        return (
            {k: v for k, v in given.items() if k != "class_weights"}
            if isinstance(given, dict)
            else given
        )


class Encoder:
    """An encoding, laid out for whole batches: numbers, flags, then one-hot categories."""

    def __init__(self, study: Study, encoding: Encoding) -> None:
        self.study, self.encoding = study, encoding
        scales = list(encoding.numbers.values())
        self._numbers = positions(list(encoding.numbers), study.numbers)
        self._centres = np.array([scale.centre for scale in scales])
        self._centres[np.abs(self._centres) < 1e-100] = 0  # or a zero's distance could be subnormal
        self._factors = np.array([0.5 / scale.spread for scale in scales])
        limits, everything = np.array([0.5 * scale.clamp for scale in scales]), (-np.inf, np.inf)
        declared = (
            np.array([scale.declared_range or everything for scale in scales]).reshape(-1, 2).T
        )
        with np.errstate(all="ignore"):
            self._lows, self._highs = np.clip(
                (declared - self._centres) * self._factors, -limits, limits
            )
        self._unusual = np.flatnonzero([scale.usual_range is not None for scale in scales])
        self._usual = np.array([s.usual_range for s in scales if s.usual_range]).reshape(-1, 2).T
        self._flagged = np.flatnonzero([scale.flag_missing for scale in scales])
        self.width = self._filled = len(scales) + len(self._flagged) + len(self._unusual)

        self._categories = positions(list(encoding.categories), study.categories)
        counts = [code_count(study.columns[name]) for name in encoding.categories]
        self._offsets = np.cumsum([0, *counts])[:-1]
        self._slots = np.full(sum(counts), -1)
        for offset, count, codes in zip(
            self._offsets, counts, encoding.categories.values(), strict=True
        ):
            check_codes(codes, count)
            self._slots[offset + np.array(codes, np.intp)] = self.width + np.arange(len(codes))
            self.width += len(codes)
        if study.takes_arrays:
            self.width = study.input_size
        elif self.width > MAX_FEATURES:
            raise InputError(
                f"the columns make over {MAX_FEATURES:,} inputs; list fewer categories"
            )
        if study.regression and encoding.label is None:
            raise ValueError("the encoding has no scale for the label")
        self._stored = self._filled + len(counts)
        # A sparse product's time depends on the codes, which only a trusted coordinator may see.
        allowed = study.trust == "central" and not (study.custom or study.takes_arrays)
        self._sparse = allowed and self.width > max(256, _SPARSE_COST * self._stored)
        self._kept_from: Records | None = None
        self._kept_as: Records
        self._kept: Any
        self.lookups = None
        if study.model == "additive":
            self.lookups = Lookups(study, encoding.axes, encoding.terms)
            self.width = self.lookups.width

    @property
    def chunk_rows(self) -> int:
        """How many rows to encode at once, so that memory does not grow with the sample."""
        if self.lookups:  # its many steps are faster on a chunk that stays in the cache
            rows = _CHUNK_VALUES // 16 // max(self.lookups.stored, self.study.scores, 32)
            return max(256, rows) | 1  # rows a power of two apart would share the cache's lines
        return max(256, _CHUNK_VALUES // max(self.width, 256))

    def kept(self, records: Records) -> Records:
        """What `keeping` gave for these rows, or else the rows themselves."""
        return self._kept_as if self._kept_from is records else records

    def keeping(self, records: Records) -> Records:
        """A table's rows, encoded once for all the rounds that follow, if they are few enough."""
        if self._kept_from is not records:
            self._kept_from, self._kept_as = records, self._keep(records)
        return self._kept_as

    def _keep(self, records: Records) -> Records:
        rows, step, lookups = len(records), self.chunk_rows, self.lookups
        # Arrays and sparse categories are as quick to make as to fetch.
        slow = lookups or not (self.study.takes_arrays or self._sparse)
        size = rows * (12 * lookups.stored if lookups else 8 * self.width)
        if not (rows and slow and may_keep(self, size)):
            return records
        starts = range(0, rows, step)
        with in_threads(lambda n: self.inputs(records.between(n, n + step)), starts) as parts:
            if lookups:
                self._kept = lookups.stacked(parts, rows)
            else:
                self._kept = np.empty((rows, self.width))
                for start, part in zip(starts, parts, strict=True):
                    self._kept[start : start + step] = part
        labels = Records(records.numbers[:, :0], records.codes[:, :0], records.labels)
        return replace(labels, kept_at=np.arange(rows))

    def inputs(self, records: Records) -> Any:
        """An array; for a built-in model on many categories, a SciPy CSR array."""
        if records.kept_at is not None:
            return self._kept[records.kept_at]
        if self.lookups:
            return self.lookups.of(records)
        if records.inputs is not None:
            given = records.inputs
            if self.study.inputs and not self.study.custom:
                given = structured_to_unstructured(given, np.float64)
            return given if self.study.raw_targets else given.reshape(len(given), self.width)
        values = records.numbers.take(self._numbers, 1)
        missing = np.isnan(values)
        flags = [missing[:, self._flagged]] if len(self._flagged) else []
        if len(self._unusual):
            watched = values[:, self._unusual]
            flags.append((watched < self._usual[0]) | (watched > self._usual[1]))
        with np.errstate(over="ignore"):
            values -= self._centres
            values *= self._factors
        np.putmask(values, missing, 0)
        np.minimum(np.maximum(values, self._lows, out=values), self._highs, out=values)
        if records.present is not None:  # round off what would be subnormal in float32
            values += 2.0**-16
            values -= 2.0**-16
        if flags:
            values = np.hstack([values, *flags])
        if self.width == self._filled:
            return values
        slots = self._slots[records.codes.take(self._categories, 1) + self._offsets]
        return self._with_ones(values, slots)

    def _with_ones(self, values: NDArray[np.float64], slots: NDArray[np.intp]) -> Any:
        """Each row's values, then zeros with a 1 at each of its slots that is not −1."""
        rows = len(values)
        if self._sparse:
            from scipy.sparse import csr_array

            places = np.hstack([np.indices(values.shape)[1], np.maximum(slots, 0)])
            stored = np.hstack([values, slots >= 0])
            starts = np.arange(rows + 1) * self._stored
            return csr_array((stored.ravel(), places.ravel(), starts), (rows, self.width))
        # Codes without an input go to one spare value at the very end.
        flat = np.zeros(rows * self.width + 1)
        inputs = flat[:-1].reshape(rows, self.width)
        inputs[:, : self._filled] = values
        flat[np.where(slots < 0, -1, slots + np.arange(rows)[:, None] * self.width)] = 1
        return inputs

    def targets(self, records: Records) -> NDArray[Any]:
        if records.targets is not None:
            return records.targets
        if self.study.classes:
            return records.labels.astype(np.intp)
        return self.standardised(records.labels)

    def standardised(self, labels: NDArray[np.float64]) -> NDArray[np.float64]:
        with np.errstate(over="ignore"):
            return (labels - self.label.centre) / self.label.spread

    def restored(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """A regression model's outputs, in the label's own units."""
        if self.study.raw_targets:
            return outputs
        return outputs * self.label.spread + self.label.centre

    @property
    def label(self) -> Scale:
        return self.encoding.label or Scale(centre=0, spread=1)

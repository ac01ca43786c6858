"""The study: everything about a run that is declared, and therefore public."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from hushfed.dp.accounting.methods import Method
from hushfed.dp.mechanisms.clipping import MAX_CLIP, MIN_CLIP
from hushfed.dp.mechanisms.trust import Trust
from hushfed.task.errors import InputError
from hushfed.task.plugins import is_function_name
from hushfed.task.tables import Kind, category_key, fold
from hushfed.task.validation import Document, explained, suggestion

MAX_COLUMNS = 5000
MAX_CLASSES = 1000
MAX_CATEGORIES = 10_000
MAX_ROUNDS = 1_000_000


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _as_days(value: Any) -> Any:
    """Tables give dates as days since the start of 2000."""
    return value.toordinal() - date(2000, 1, 1).toordinal() if isinstance(value, date) else value


def _no_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


def _repeated(names: Iterable[str | None]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _distinct(values: tuple[str, ...]) -> tuple[str, ...]:
    keys = [category_key(value) for value in values]
    if None in keys:
        raise ValueError(f"{values[keys.index(None)]!r} is read as a missing value")
    if (twice := _repeated(keys)) is not None:
        raise ValueError(f"{twice!r} is listed twice")
    return values


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not 1e-30 < ends[1] - ends[0] < 1e30:
        raise ValueError("must be [lowest, highest], at most 1e30 apart")
    return ends


def _model_name(name: str) -> str:
    if name not in ("linear", "mlp", "custom") and not is_function_name(name):
        raise ValueError(f"must be linear, mlp or module:function, not {name!r:.60}")
    return name


Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]
Value = Annotated[Name, BeforeValidator(_as_text)]
Values = Annotated[tuple[Value, ...], AfterValidator(_distinct)]
Real = Annotated[float, BeforeValidator(_no_truth_value)]
Whole = Annotated[int, BeforeValidator(_no_truth_value)]
Epsilon = Annotated[Real, Field(ge=1e-3, le=1000)]
Delta = Annotated[Real, Field(ge=1e-30, le=0.1)]
End = Annotated[float, BeforeValidator(_as_days)]
Range = Annotated[tuple[End, End], AfterValidator(_rising)]


class Column(Document):
    """How to read a column. A `range` or `categories`, if declared, is not learned from data."""

    kind: Kind
    range: Range | None = None
    categories: Annotated[Values, Field(min_length=1, max_length=MAX_CATEGORIES)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"kind": given}
        if isinstance(given, dict) and "kind" not in given:
            return {"kind": "category" if "categories" in given else "number", **given}
        return given

    @model_validator(mode="after")
    def _fits_kind(self) -> Self:
        if self.kind == "category" and self.range:
            raise ValueError("a category has categories, not a range")
        if self.kind != "category" and self.categories:
            raise ValueError(f"a {self.kind} has a range, not categories")
        return self


class Study(Document):
    """What to learn, from which columns, within which budget. docs/study.md explains each key."""

    format: Literal[1] = 1

    label: Name | None = None
    task: Literal["classification", "regression"] | None = None
    classes: Annotated[Values, Field(min_length=2, max_length=MAX_CLASSES)] | None = None
    label_range: Range | None = None
    unit: Name | None = None
    columns: Annotated[dict[Name, Column], Field(max_length=MAX_COLUMNS)] = {}
    input_shape: Annotated[tuple[Annotated[Whole, Field(gt=0)], ...], Field(max_length=8)] = ()

    epsilon: Epsilon = 1.0
    delta: Delta = 1e-6
    accounting: Method = "pld"
    trust: Trust = "central"
    colluders: Annotated[Whole, Field(ge=0)] = 1

    model: Annotated[Name, AfterValidator(_model_name)] = "linear"
    hidden: Annotated[
        tuple[Annotated[Whole, Field(gt=0, le=8192)], ...], Field(min_length=1, max_length=16)
    ] = (32,)
    class_weights: (
        Literal["balanced"] | dict[Value, Annotated[Real, Field(gt=0, le=1e6)]] | None
    ) = None
    rounds: Annotated[Whole, Field(gt=0, le=MAX_ROUNDS)] = 200
    sampling_rate: Annotated[Real, Field(ge=1e-6, le=1)] = 0.1
    clip: Annotated[Real, Field(ge=MIN_CLIP, le=MAX_CLIP)] | None = None
    adaptive_clipping: bool = False
    clip_quantile: Annotated[Real, Field(gt=0, lt=1)] = 0.5
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Annotated[Real, Field(gt=0, le=1e6)] | None = None
    momentum: Annotated[Real, Field(ge=0, lt=1)] = 0.9
    holdout: Annotated[Real, Field(ge=0, le=0.5)] = 0.1

    min_sites: Annotated[Whole, Field(gt=0)] | None = None
    round_deadline: Annotated[Real, Field(gt=0, le=86_400)] = 60.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [name for name in (self.label, self.unit, *self.columns) if name]
        if (twice := _repeated(map(fold, names))) is not None:
            raise ValueError(f"{twice!r} is named twice among the label, the unit and the columns")
        if self.input_shape and (self.columns or self.unit):
            raise ValueError("input_shape is for arrays, which have no columns and no unit")
        wants_classes = self.classes or self.class_weights or self.task == "classification"
        if wants_classes and (self.label_range or self.task == "regression"):
            raise ValueError("a label has classes and class_weights, or a label_range; not both")
        if self.class_weights and self.custom:
            raise ValueError("class_weights need a built-in model; weight a custom one in its loss")
        if isinstance(self.class_weights, dict) and self.classes:
            known = {category_key(name) for name in self.classes}
            for name in self.class_weights:
                if category_key(name) not in known:
                    raise ValueError(f"class_weights: {name!r} is not among {list(self.classes)}")
        return self

    def replace(self, **changes: Any) -> "Study":
        """A validated copy. A change to `None` is no change."""
        given = {key: value for key, value in changes.items() if value is not None}
        with explained("settings"):
            return Study.model_validate(self.model_dump(exclude_unset=True) | given)

    def without(self, ignored: Sequence[str]) -> "Study":
        known = {fold(name): name for name in self.columns}
        for name in ignored:
            if fold(name) not in known:
                raise InputError(
                    f"the study has no column {name!r}{suggestion(name, self.columns)}"
                )
        left_out = {known[fold(name)] for name in ignored}
        return self.replace(columns={n: c for n, c in self.columns.items() if n not in left_out})

    @property
    def numbers(self) -> dict[str, Column]:
        return {name: c for name, c in self.columns.items() if c.kind != "category"}

    @property
    def categories(self) -> dict[str, Column]:
        return {name: c for name, c in self.columns.items() if c.kind == "category"}

    @property
    def regression(self) -> bool:
        return self.task == "regression" or self.label_range is not None

    @property
    def custom(self) -> bool:
        return self.model not in ("linear", "mlp")

    @property
    def raw_targets(self) -> bool:
        """A custom model on arrays gets its targets, and gives its outputs, unchanged."""
        return bool(self.input_shape) and self.custom

    def complete(self) -> Self:
        """This study, if it declares all that a site needs in order to read its data."""
        if not (self.input_shape or (self.label and self.columns)):
            missing = "columns" if self.label else "label"
        elif not (self.classes or self.regression or self.raw_targets):
            missing = 'classes (or task = "regression")'
        else:
            return self
        raise InputError(f"the study has no {missing}; `hushfed init` writes a complete one")

"""The study: everything about a run that is declared, and therefore public."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from hushfed.dp.accounting.method_names import Method
from hushfed.dp.mechanisms.clipping import MAX_CLIP, MIN_CLIP
from hushfed.dp.mechanisms.trust import Trust
from hushfed.task.errors import InputError
from hushfed.task.given import LONG_NUMBER, is_too_long
from hushfed.task.plugins import is_function_name
from hushfed.task.study.where import Where
from hushfed.task.tables import Kind, category_key, fold
from hushfed.task.validation import Document, explained, suggestion

MAX_COLUMNS = 5000
MAX_CLASSES = 1000
MAX_CATEGORIES = 10_000
MAX_MISSING_CODES = 100
MAX_INPUTS = 100
MAX_ROUNDS = 1_000_000
BUILT_IN = "additive", "linear", "mlp"
_ADDITIVE_ROUNDS, _FEWER_ROUNDS, _PASSES = 60, 40, 12
_COUNT_EPSILON = 0.1  # a count is then within about 70 people
Family = Literal["logistic", "linear", "poisson", "hazard"]
_STEP_KEYS = "optimizer", "learning_rate", "momentum"


def _not_too_long(value: Any) -> Any:
    if is_too_long(value):
        raise ValueError(f"cannot be {LONG_NUMBER}")
    return value


def _as_text(value: Any) -> Any:
    return str(_not_too_long(value)) if isinstance(value, int | float) else value


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _date_as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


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
    if name not in (*BUILT_IN, "custom") and not is_function_name(name):
        raise ValueError(f"must be additive, linear, mlp or module:function, not {name!r:.60}")
    return name


Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]
Value = Annotated[Name, BeforeValidator(_as_text)]
Values = Annotated[tuple[Value, ...], AfterValidator(_distinct)]
MissingCode = Annotated[Value, BeforeValidator(_date_as_text)]
Real = Annotated[float, BeforeValidator(_no_truth_value)]
Whole = Annotated[int, BeforeValidator(_no_truth_value), BeforeValidator(_not_too_long)]
Epsilon = Annotated[Real, Field(ge=1e-3, le=1000)]
Delta = Annotated[Real, Field(ge=1e-30, le=0.1)]
End = Annotated[float, BeforeValidator(_as_days)]
Range = Annotated[tuple[End, End], AfterValidator(_rising)]
Shape = Annotated[tuple[Annotated[Whole, Field(gt=0)], ...], Field(max_length=8)]


class Column(Document):
    """How to read a column. A `range` or `categories`, if declared, is not learned from data.

    A cell that holds one of `missing` is read as an empty one.
    """

    kind: Kind
    range: Range | None = None
    categories: Annotated[Values, Field(min_length=1, max_length=MAX_CATEGORIES)] | None = None
    missing: Annotated[tuple[MissingCode, ...], Field(max_length=MAX_MISSING_CODES)] | None = None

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
        listed = {category_key(value) for value in self.categories or ()}
        for code in self.missing or ():
            if category_key(code) in listed:
                raise ValueError(f"{code!r} is both a category and a code for missing")
        return self


class Input(Document):
    """One of a model's several inputs: one example's `shape`, and the `type` of its values."""

    shape: Shape
    type: Literal["bool", "uint8", "int64", "float32", "float64"]


Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class Scored(Document):
    """The saved run that `evaluate` scores. Hushfed fills it in from the run's folder.

    Attributes:
        run, job, sites: Its id, its job, and the sites that it learned from.
        result, parameters: The hashes of its result, as in its receipts, and of its parameters.
        inputs: How many of the study's columns, from the first, are the model's.
        model: The rest of what predicting takes, as JSON.
        groups: The categories of `by`, if the model reads that column by hash buckets.
    """

    run: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]
    job: Literal["train", "estimate"]
    sites: tuple[Name, ...]
    result: Digest
    parameters: Digest
    inputs: Annotated[int, Field(ge=0, le=MAX_COLUMNS)]
    model: str
    groups: Values = ()


class Study(Document):
    """What to learn, from which columns, within which budget. All of it is public.

    docs/study.md gives each key's default and limits.

    Attributes:
        format: The version of the study's file format.
        title: A few words, shown wherever the run is listed.
        job: What the study wants.
        label: The column to predict.
        task, classes, label_range: Whether the label has classes or is a number, and its values.
        family: The kind of regression that `estimate` fits. By default, it follows from the label.
        time, exposure: The column of follow-up time, whose label is the event; or of exposure.
        by: The column whose categories are the groups of `describe` and `evaluate`.
        scored: For `evaluate`, the saved run. `--run` fills it in.
        where: Conditions that a row must meet to be in the study, by column.
        unit: The column that ties one person's rows together.
        rows_are_people: Says that an id which repeats is not a person's, so no `unit` is needed.
        columns: Each input column's kind, range or categories, and its codes for missing.
        input_shape: For arrays, in place of `columns`: one example's shape.
        inputs: For several inputs, in place of `input_shape`: each one's shape and type, by name.
        read_from_data: Which public names Hushfed read from data, and no person typed.
        screening: Whether a site whose table is coded unlike the others' stops the run.
        epsilon, delta: The whole run's budget.
        accounting: How ε adds up over releases.
        trust, colluders: Who adds the noise, and how many sites may side with the coordinator.
        model, hidden: The model, and the widths of an MLP's layers.
        class_weights: "balanced", or a weight for each class.
        rounds, sampling_rate: How many rounds, and the chance that a unit joins each.
        clip, adaptive_clipping, clip_quantile: The bound on one unit's gradient, and whether it
            tracks a quantile of their norms.
        optimizer, learning_rate, momentum: How the model steps.
        holdout: The chance that a unit is held out for evaluation.
        only_sites: The names of the sites that take part, if not all of them.
        min_sites, round_deadline: How many sites a round needs, and the seconds that they have.

    Raises:
        ValueError: If a key is unknown or out of range, or two keys contradict each other.

    Example:
        >>> study = Study(label="sick", classes=["no", "yes"], columns={"age": {"range": [0, 99]}})
        >>> study.replace(epsilon=3).epsilon, study.columns["age"].kind
        (3.0, 'number')
    """

    format: Literal[1] = 1

    title: Annotated[str, StringConstraints(min_length=1, max_length=200)] | None = None
    job: Name = "train"
    label: Name | None = None
    task: Literal["classification", "regression"] | None = None
    classes: Annotated[Values, Field(min_length=2, max_length=MAX_CLASSES)] | None = None
    label_range: Range | None = None
    family: Family | None = None
    time: Name | None = None
    exposure: Name | None = None
    by: Name | None = None
    scored: Scored | None = None
    unit: Name | None = None
    rows_are_people: bool = False
    columns: Annotated[dict[Name, Column], Field(max_length=MAX_COLUMNS)] = {}
    input_shape: Shape = ()
    inputs: Annotated[dict[Value, Input], Field(max_length=MAX_INPUTS)] = {}
    where: Where = {}  # after the keys that it is checked against
    read_from_data: tuple[Literal["categories", "columns", "label", "sites"], ...] = ()
    screening: Literal["stop", "warn", "off"] = "stop"

    epsilon: Epsilon = 1.0
    delta: Delta = 1e-6
    accounting: Method = "pld"
    trust: Trust | None = None
    colluders: Annotated[Whole, Field(ge=0)] = 1

    model: Annotated[Name, AfterValidator(_model_name)] = "additive"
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
    holdout: Annotated[Real, Field(ge=0, le=0.5)] | Literal["auto"] = "auto"

    only_sites: Annotated[
        tuple[Value, ...], Field(max_length=10_000), BeforeValidator(_one_or_more)
    ] = ()
    min_sites: Annotated[Whole, Field(gt=0)] | None = None
    round_deadline: Annotated[Real, Field(gt=0, le=86_400)] = 60.0

    @model_validator(mode="after")
    def _with_model_s_defaults(self) -> Self:
        """They stay unset, so that `replace` chooses them again."""
        given, fields = self.model_fields_set, Study.model_fields
        steps = [key for key in _STEP_KEYS if getattr(self, key) != fields[key].default]
        if "model" not in given and (steps or self.takes_arrays):
            vars(self)["model"] = "linear"
        if self.model != "additive":
            return self
        if self.takes_arrays:
            raise ValueError("the additive model needs a table; for arrays, use linear or mlp")
        if steps:
            raise ValueError(
                f"the additive model chooses its own steps, so {steps[0]} is for linear, mlp and "
                "custom models"
            )
        usual = {"rounds": _usual_rounds(self), "sampling_rate": usual_sampling_rate(self)}
        vars(self).update({key: value for key, value in usual.items() if key not in given})
        return self

    @model_validator(mode="after")
    def _with_named_columns(self) -> Self:
        """`time`, `exposure` and `by` are columns like any other, and need not be listed twice."""
        for key in ("time", "exposure", "by"):
            name, kind = getattr(self, key), "category" if key == "by" else "number"
            if name is None or (key == "by" and fold(name) == fold(self.label or "")):
                continue
            if (known := self.column_named(name)) is None:
                vars(self)["columns"] = self.columns | {name: Column.model_validate(kind)}
            elif self.columns[known].kind != kind:
                raise ValueError(f"{key} names {name!r}, which must then be a {kind}")
        counts_only = self.job == "describe" and not (self.columns or self.label)
        if counts_only and "epsilon" not in self.model_fields_set:
            vars(self)["epsilon"] = _COUNT_EPSILON
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [name for name in (self.label, self.unit, *self.columns) if name]
        if (twice := _repeated(map(fold, names))) is not None:
            raise ValueError(f"{twice!r} is named twice among the label, the unit and the columns")
        if self.takes_arrays and (self.columns or self.unit):
            key = "inputs" if self.inputs else "input_shape"
            raise ValueError(f"{key} is for arrays, which have no columns and no unit")
        if self.input_shape and self.inputs:
            raise ValueError("input_shape is for one input, and inputs for several; give only one")
        wants_classes = self.classes or self.class_weights or self.task == "classification"
        if self.time and self.exposure:
            raise ValueError("time is for a hazard and exposure for a count; give one of them")
        if wants_classes and (self.exposure or self.family in ("linear", "poisson")):
            raise ValueError(
                f"{self.family or 'poisson'} regression needs a number as its label, so remove "
                "`classes`"
            )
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

    @model_validator(mode="after")
    def _sites_suffice(self) -> Self:
        if (twice := _repeated(self.only_sites)) is not None:
            raise ValueError(f"the site {twice!r} is named twice")
        if 0 < len(self.only_sites) < (self.min_sites or 0):
            raise ValueError(f"min_sites is {self.min_sites}, and fewer sites than that are named")
        return self

    def check_sites(self, known: Collection[str]) -> None:
        """Raise `InputError` if `only_sites` names a site that is not there.

        Args:
            known: The names of the sites that there are.
        """
        for name in self.only_sites:
            if name not in known:
                hint = suggestion(name, known) or f"; the sites are: {', '.join(known) or 'none'}"
                raise InputError(f"there is no site {name!r:.100}{hint:.300}")

    def includes(self, site: str) -> bool:
        """Return whether a site may take part.

        Args:
            site: Its name.
        """
        return not self.only_sites or site in self.only_sites

    def replace(self, **changes: Any) -> "Study":
        """Return a changed copy, or raise `InputError` if that is no valid study.

        Args:
            **changes: New values, by key. A change to `None` is no change.
        """
        given = {key: value for key, value in changes.items() if value is not None}
        kept = self.model_dump(exclude_unset=True)
        # A follow-up time that is no longer one must not stay on as a predictor.
        for key in {"time", "exposure"} & given.keys():
            if (earlier := getattr(self, key)) and fold(earlier) != fold(str(given[key])):
                kept.get("columns", {}).pop(self.column_named(earlier), None)
        with explained("settings"):
            return Study.model_validate(kept | given)

    def column_named(self, name: str | None) -> str | None:
        """Return a column's name as `columns` spells it, or `None` if it is not there.

        Args:
            name: The name, in any case and spacing.
        """
        if not name or name in self.columns:
            return name or None
        key = fold(name)
        return next((known for known in self.columns if fold(known) == key), None)

    def without(self, ignored: Sequence[str]) -> "Study":
        """Return a copy with fewer columns, or raise `InputError` for one that it does not have.

        Args:
            ignored: The columns to leave out.
        """
        known = {fold(name): name for name in self.columns}
        for name in ignored:
            if fold(name) not in known:
                raise InputError(
                    f"the study has no column {name!r}{suggestion(name, self.columns)}"
                )
        left_out = {known[fold(name)] for name in ignored}
        for name in left_out:
            if self.columns[name].missing and fold(name) in map(fold, self.where):
                raise InputError(
                    f"{name!r} cannot be left out, as `where` reads it by its `missing` codes"
                )
        return self.replace(columns={n: c for n, c in self.columns.items() if n not in left_out})

    @property
    def numbers(self) -> dict[str, Column]:
        """The columns that hold numbers or dates."""
        return {name: c for name, c in self.columns.items() if c.kind != "category"}

    @property
    def categories(self) -> dict[str, Column]:
        """The columns that hold categories."""
        return {name: c for name, c in self.columns.items() if c.kind == "category"}

    @property
    def columns_used(self) -> list[str]:
        """Every column whose values can reach a release. The unit's only ties rows together."""
        used = [*self.columns, *([self.label] if self.label and not self.takes_arrays else [])]
        known = set(map(fold, used))
        return used + [name for name in self.where if fold(name) not in known]

    @property
    def held_out_share(self) -> float:
        """The chance that a unit is held out.

        By default none is if the metrics' intervals can allow for all overfitting at little cost:
        a linear or additive model fits few parameters, and up to ε = 2 the privacy itself keeps
        an MLP's overfitting small.
        """
        if self.holdout == "auto":
            bounded = self.model in ("additive", "linear") or (
                self.model == "mlp" and self.epsilon <= 2
            )
            return 0.0 if bounded else 0.1
        return self.holdout

    @property
    def regression(self) -> bool:
        """Whether the label is a number."""
        by_family = self.family in ("linear", "poisson") or self.exposure is not None
        return self.task == "regression" or self.label_range is not None or by_family

    @property
    def scores(self) -> int:
        """How many scores a model gives each row: one for each of over two classes, or else 1."""
        return len(self.classes) if self.classes and len(self.classes) > 2 else 1

    @property
    def custom(self) -> bool:
        """Whether the model is users' own code."""
        return self.model not in BUILT_IN

    @property
    def takes_arrays(self) -> bool:
        """Whether its data is arrays, and not a table."""
        return bool(self.input_shape or self.inputs)

    @property
    def input_size(self) -> int:
        """For arrays, how many values one example's inputs have in all."""
        shapes = [one.shape for one in self.inputs.values()] or [self.input_shape]
        return sum(map(math.prod, shapes))

    @property
    def raw_targets(self) -> bool:
        """A custom model on arrays gets its targets, and gives its outputs, unchanged."""
        return self.takes_arrays and self.custom


def usual_sampling_rate(study: Study) -> float:
    """The additive model's. It has only a few percent more noise than full batches would."""
    if study.accounting == "zcdp":  # which gives sampling no credit
        return 1.0
    return round(min(_PASSES / _usual_rounds(study) * math.sqrt(max(study.epsilon, 1)), 1), 2)


def _usual_rounds(study: Study) -> int:
    """Each costs a round trip. Where the noise is not low, two classes gain nothing from more."""
    fewer = len(study.classes or ()) == 2 and study.epsilon <= 2
    return _FEWER_ROUNDS if fewer else _ADDITIVE_ROUNDS

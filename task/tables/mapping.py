"""A site's mapping: how its own columns and codes become those of a study.

Each cell is mapped by its own text alone, so one row never changes how another is read.
"""

import math
import os
import re
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from hushfed.task.errors import InputError
from hushfed.task.given import shown
from hushfed.task.tables.columns import Cells, DerivedCells, Labelled, Texts
from hushfed.task.tables.keys import fold, normalized, text_key, tidy
from hushfed.task.tables.limits import MAX_COLUMNS
from hushfed.task.tables.numerals import Notation, read_number, unambiguous
from hushfed.task.tables.values import Listed, check_distinct
from hushfed.task.validation import Document, explained, read_toml, suggestion

MAX_VALUES = 100_000
_DECIMAL = r"[0-9]{1,30}(\.[0-9]{1,30})?(e[+-]?[0-9]{1,2})?"
_RATIO = re.compile(f"-?{_DECIMAL}( ?/ ?{_DECIMAL})?")
_AMBIGUOUS = re.compile(r"-?[0-9]+\.[0-9]{3}")
_PLAIN = Notation()


def _exact(ratio: str) -> Fraction:
    above, _, below = ratio.partition("/")
    return Fraction(above.strip()) / Fraction(below.strip() or 1)


def _ratio(text: str) -> str:
    try:
        if _RATIO.fullmatch(text):
            _exact(text)
            return text
    except ZeroDivisionError:
        pass
    raise ValueError(f'must be a number, or a fraction in quotes such as "5/9", not {shown(text)}')


def _named(name: str) -> str:
    if not fold(name):
        raise ValueError("a column's name cannot be blank")
    return tidy(name)


def _undotted(values: Any) -> Any:
    for key, value in values.items() if isinstance(values, dict) else ():
        if isinstance(value, dict):
            raise ValueError(f"put the value that begins with {shown(key)} in quotes: it has a dot")
    return values


def _code(text: str, notation: Notation = _PLAIN) -> str:
    """As categories match, but the spellings of missing stay apart: NA may be a real code."""
    return text_key(text, notation) or normalized(text)


ColumnName = Annotated[str, StringConstraints(max_length=1000), AfterValidator(_named)]
Ratio = Annotated[Listed, AfterValidator(_ratio)]


class ColumnMap(Document):
    """What happens to one of a site's columns.

    A cell among `missing` becomes empty. Any other is recoded by `values`, and if it is then a
    number, it is multiplied by `scale` and `offset` is added.
    """

    name: ColumnName | None = None
    missing: Annotated[tuple[Listed, ...], Field(max_length=MAX_VALUES)] = ()
    values: Annotated[
        dict[Listed, Listed], Field(max_length=MAX_VALUES), BeforeValidator(_undotted)
    ] = {}
    scale: Ratio = "1"
    offset: Ratio = "0"

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_meaning(self) -> Self:
        check_distinct([*self.missing, *self.values], _code)
        if not _exact(self.scale):
            raise ValueError("a scale of 0 would give every row the same value")
        return self

    @property
    def converts(self) -> bool:
        usual = (self.scale, self.offset) == ("1", "0")
        return not usual and (_exact(self.scale) != 1 or _exact(self.offset) != 0)

    @property
    def changes_cells(self) -> bool:
        return bool(self.missing or self.values or self.converts)


class SiteMapping(Document):
    """The content of a `--mapping` file. `columns` goes by the names in the site's own table."""

    columns: Annotated[dict[ColumnName, ColumnMap], Field(max_length=MAX_COLUMNS)] = {}

    @model_validator(mode="before")
    @classmethod
    def _under_columns(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, dict) else ():
            if isinstance(key, str) and key == "columns":
                names = value if isinstance(value, dict) else ()
                check_distinct((name for name in names if isinstance(name, str)), fold)
            elif not suggestion(shown(key), ["columns"]):
                raise ValueError(f"unknown key {shown(key)}; each column goes under [columns.NAME]")
        return given

    @model_validator(mode="after")
    def _one_name_each(self) -> Self:
        taken: dict[str, str] = {}
        renamed = {fold(own) for own in self.columns if fold(self.name_of(own)) != fold(own)}
        for own in self.columns:
            name = self.name_of(own)
            if fold(name) != fold(own) and fold(name) in renamed:
                raise ValueError(
                    f"{own!r} is renamed to {name!r}, which is itself renamed. Renames cannot form "
                    "a chain or a swap: give each column its final name, or change the export"
                )
            if (other := taken.setdefault(fold(name), own)) != own:
                raise ValueError(f"{other!r} and {own!r} would both be named {name!r}")
        return self

    @cached_property
    def _by_own_name(self) -> dict[str, ColumnMap]:
        return {fold(own): column for own, column in self.columns.items()}

    @cached_property
    def _own_names(self) -> dict[str, str]:
        return {fold(column.name): own for own, column in self.columns.items() if column.name}

    def of(self, own: str) -> ColumnMap:
        """The entry for a column of the site's own table, which may be an empty one."""
        return self._by_own_name.get(fold(own), _UNCHANGED) if self.columns else _UNCHANGED

    def name_of(self, own: str) -> str:
        """What studies call a column of the site's own table."""
        return self.of(own).name or own

    def own_name(self, name: str) -> str:
        """What the site's own table calls a study's column."""
        return self._own_names.get(fold(name), name)

    def check_unit(self, unit: str | None) -> None:
        """Recoding ids could split a person in two, or change whom a ledger speaks of."""
        if unit and ((column := self.of(self.own_name(unit))).values or column.converts):
            raise InputError(
                f"the mapping may rename the unit {unit!r}, but not recode or scale it"
            )

    def names(self, table: str, own: Sequence[str]) -> list[str]:
        """A table's names under this mapping, or an `InputError` if it does not fit the table."""
        known = {fold(name): name for name in own}
        for name, column in self.columns.items():
            if fold(name) not in known:
                hint = suggestion(name, own)
                if column.name and fold(column.name) in known:
                    hint = f"; to rename {column.name!r}, put it first and the new name second"
                raise InputError(
                    f"the mapping names {name!r}, but {table} has no such column{hint}"
                )
            if column.name and (new := fold(column.name)) in known and new != fold(name):
                raise InputError(
                    f"the mapping renames {name!r} to {column.name!r}, but {table} already has a "
                    "column of that name"
                )
        return [self.name_of(name) for name in own]


# Not validated, which would build the schemas at every start.
_UNCHANGED, NO_MAPPING = ColumnMap.model_construct(), SiteMapping.model_construct()


def as_mapping(given: Any) -> SiteMapping:
    """A mapping from a TOML file's path, or from the same content as a dict. `None` is none."""
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        hint = (
            '. Put text in quotes, and so too a name with a space or an accent: [columns."Größe"]'
        )
        with explained(str(path)):
            return SiteMapping.model_validate(read_toml(path, "mapping", hint))
    with explained("the mapping"):
        return NO_MAPPING if given is None else SiteMapping.model_validate(given)


class MappedCells(DerivedCells):
    """A column's cells under its entry in a mapping."""

    def __init__(self, cells: Cells, column: ColumnMap, notation: Notation) -> None:
        super().__init__(cells)
        self._notation = notation
        self._recoded = dict.fromkeys(map(_code, column.missing), "") | {
            _code(old): unambiguous(new) if _AMBIGUOUS.fullmatch(new) else new
            for old, new in column.values.items()
        }
        self._line = (_exact(column.scale), _exact(column.offset)) if column.converts else None

    def _derived(self, own: Texts) -> Texts:
        if isinstance(own, Labelled):
            pairs = list(map(self._mapped_pair, own.distinct, own.numbers))
            return Labelled(own.codes, [label for label, _ in pairs], [n for _, n in pairs])
        mapped = Texts.of([self._mapped(text) for text in own.distinct])
        return Texts(mapped.codes[own.codes], mapped.distinct)

    def _mapped_pair(self, label: str, number: str) -> tuple[str, str]:
        """An entry may name a labelled cell by its label or by its code."""
        for text in (label, number):
            if label == number or _code(text, self._notation) in self._recoded:
                return (mapped := self._mapped(text)), mapped
        return label, self._mapped(number)

    def _mapped(self, text: str) -> str:
        if self._recoded:
            text = self._recoded.get(_code(text, self._notation), text)
        if not (self._line and math.isfinite(n := read_number(normalized(text), self._notation))):
            return text
        # Exact, and rounded once: 57 cm is then 0.57 m, as a clean table would have it.
        try:
            return unambiguous(repr(float(Fraction(repr(n)) * self._line[0] + self._line[1])))
        except OverflowError:
            return "inf"

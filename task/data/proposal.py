"""Proposing a site's mapping. It quotes the table, so it is for the site's operator alone.

A line is proposed only where one reading stands out. Anything else is a comment that asks.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from hushfed.task.data.cells import column_numbers, label_column, unrecognised_cells
from hushfed.task.data.check import likely_missing_codes
from hushfed.task.data.codings import ANSWERS
from hushfed.task.data.cohort import Cohort, cohort_of, compared_as
from hushfed.task.errors import InputError
from hushfed.task.study import Column, Study
from hushfed.task.tables import Sample, Table, category_key, fold, read_table
from hushfed.task.tables.id_names import name_words
from hushfed.task.tables.keys import is_blank
from hushfed.task.tables.mapping import SiteMapping
from hushfed.task.validation import near_names

_HEADING = "# A proposed mapping. Read it, answer its questions, save it, and give it as --mapping."
_MOST_VALUES = 30
_MANY_OUTSIDE, _FEW_OUTSIDE = 0.25, 0.02  # shares of a column's values, outside its declared range
_UNITS = {"years", "yrs", "months", "days", "kg", "g", "lb", "lbs", "cm", "mm", "m"}
_UNITS |= {"mg", "dl", "mmol", "umol", "mmhg", "bpm", "pct"}
_FILLERS = {"patient", "pt", "value", "code", "is", "has", "flag"}
_SYNONYMS = {"gender": "sex"}
# By a word in the column's name: two units, and the scale and offset from the first to the second.
_CONVERSIONS = (
    ("weight|mass", "lb", "kg", "0.45359237", "0"),
    ("height|length|waist", "inches", "cm", "2.54", "0"),
    ("height|length|waist", "inches", "m", "0.0254", "0"),
    ("temp", "°F", "°C", "5/9", "-160/9"),
    ("gluc", "mmol/L", "mg/dL", "18.016", "0"),
    ("chol|ldl|hdl", "mmol/L", "mg/dL", "38.67", "0"),
    ("creat", "mg/dL", "µmol/L", "88.42", "0"),
    (r"\bage\b", "years", "months", "12", "0"),
    (r"\bage\b", "years", "days", "365.25", "0"),
)


@dataclass
class _Entry:
    """One column's part of the proposal: settings, each with any remark, and open questions."""

    settings: dict[str, Any]
    remarks: dict[str, str] = field(default_factory=dict)
    questions: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # values that someone must recode


def proposed_mapping(data: Any, study: Study, **spelling: Any) -> str | None:
    """TOML that extends the `mapping` in `spelling`, or `None` if there is nothing to propose."""
    if study.takes_arrays:
        return None
    wanted = [*study.columns_used, *filter(None, [study.unit])]
    for expect in (wanted, []):  # the expected names find a header that is under a title
        with suppress(InputError):
            return _proposal(read_table(data, expect=expect, **spelling), study, wanted)
    return None


def _proposal(table: Table, study: Study, wanted: Sequence[str]) -> str | None:
    given = table.mapping.model_dump(exclude_defaults=True).get("columns", {})
    entries = {own: _Entry(dict(settings)) for own, settings in given.items()}
    before, first_spelt = _toml(entries, []), {fold(own): own for own in reversed(entries)}

    def entry(name: str) -> _Entry:
        own = table.mapping.own_name(name)
        return entries.setdefault(first_spelt.setdefault(fold(own), own), _Entry({}))

    renames, questions = _renames(table, wanted)
    for name, found in renames.items():
        entry(found).settings["name"] = name
        if _UNITS & (set(name_words(name).split()) ^ set(name_words(found).split())):
            entry(found).remarks["name"] = "is it in the study's unit?"
    named = SiteMapping.model_validate({"columns": {o: e.settings for o, e in entries.items()}})
    table = table.with_mapping(named)
    spelt = {fold(name): name for name in table.columns}
    study = study.model_copy(update={"where": {n: c for n, c in study.where.items() if n in table}})
    cohort, unit = cohort_of(table, study), study.unit if (study.unit or "") in table else None
    for name, (column, complete) in _expected(table, study, cohort).items():
        here = entry(spelt[fold(name)])
        if column.categories:
            _recode(here, table, name, column, complete=complete)
        elif column.kind == "number":
            _convert(here, table, name, column, unit, cohort)
    text = _toml(entries, questions)
    return None if text == before else text


def _renames(table: Table, wanted: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """For each column that the table lacks, the spare one that it must be, or else a question."""
    known = set(map(fold, wanted))
    spare = [name for name in table.columns if fold(name) not in known]
    lacking = [name for name in wanted if name not in table]
    alike = {name: [own for own in spare if _same_name(name, own)] for name in lacking}
    claimed = [own for found in alike.values() for own in found]
    renames = {n: f[0] for n, f in alike.items() if len(f) == 1 and claimed.count(f[0]) == 1}
    spare = [own for own in spare if own not in renames.values()]
    questions = []
    for name in (name for name in lacking if name not in renames):
        near = alike[name] or near_names(name, spare)
        options = ", ".join(map(_quoted, (near or spare)[:_MOST_VALUES])) or "none is spare"
        questions += [
            "",
            f"# Which column is the study's {_quoted(name)}? Candidates: {options}",
            f"# [columns.{_quoted(near[0] if len(near) == 1 else '?')}]",
            f"# name = {_quoted(name)}",
        ]
    return renames, questions


def _same_name(name: str, own: str) -> bool:
    """Whether they differ only by a unit, a filler word, a plural or one slip of the pen."""
    one, other = (
        "".join(_SYNONYMS.get(w, w) for w in name_words(n).split() if w not in _UNITS | _FILLERS)
        for n in (name, own)
    )
    if one == other:  # but two units that are both named need a conversion
        return bool(one) and not all(_UNITS & set(name_words(n).split()) for n in (name, own))
    if any(len(word) == 1 for n in (name, own) for word in name_words(n).split()):
        return False  # hepatitis_c is not hepatitis
    short, long = sorted((one, other), key=len)
    # A changed letter or number often makes another measurement: sbp and dbp, dose1 and dose12.
    slips = [long[:i] + long[i + 1 :] for i in range(1, len(long)) if long[i].isalpha()]
    slips += [
        long[:i] + long[i : i + 2][::-1] + long[i + 2 :]
        for i in range(1, len(long) - 1)
        if long[i : i + 2].isalpha()
    ]
    return len(short) >= 5 and short in slips


def _expected(table: Table, study: Study, cohort: Cohort) -> dict[str, tuple[Column, bool]]:
    """How each column that the table has should read, and whether no other category is expected."""
    columns = dict(study.columns)
    if study.label and (study.classes or study.regression):
        columns[study.label] = label_column(study)
    expected = {fold(name): (name, column, True) for name, column in columns.items()}
    for outcome in cohort.outcomes:
        name, column = outcome.column, compared_as(study, outcome.column)
        declared = expected.get(fold(name))
        if column.kind != "category":
            expected.setdefault(fold(name), (name, column, True))
        elif declared and declared[1].categories:
            expected[fold(name)] = *declared[:2], False
        elif outcome.absent:
            listed = column.model_copy(update={"categories": study.where[name].listed})
            expected[fold(name)] = name, listed, False
    return {name: (column, whole) for name, column, whole in expected.values() if name in table}


def _recode(entry: _Entry, table: Table, name: str, column: Column, *, complete: bool) -> None:
    cells = table.categories(name)
    odd = np.unique(cells.codes[unrecognised_cells(table, name, column)]).tolist()
    # What the mapping already gives cannot be recoded again.
    results = set(map(category_key, entry.settings.get("values", {}).values()))
    found = {cells.keys[c]: cells.spellings[c] for c in odd if cells.keys[c] not in results}
    listed = {category_key(value) or "": value for value in column.categories or ()}
    if not found or len(found) > _MOST_VALUES or entry.settings.keys() & {"scale", "offset"}:
        return
    answers = {key: _same_answer(key, set(cells.keys), set(listed)) for key in found}
    short = {key: _shortened(key, listed.keys() - set(cells.keys)) for key in found}
    real = [key for key in found if not (answers[key] or is_blank(key))]
    # One initial proves little, unless every other value is an abbreviation too.
    if len({short[key] for key in real} - {None}) == len(real) > 1:
        answers |= {key: short[key] for key in real}
    if values := {found[key]: listed[to] for key, to in answers.items() if to}:
        entry.settings["values"] = entry.settings.get("values", {}) | values
    unmet = listed.keys() - {*cells.keys, *answers.values()}
    if (unknown := [found[key] for key in found if not answers[key]]) and (complete or unmet):
        entry.unknown = unknown
        options = ", ".join(map(_quoted, list(listed.values())[:_MOST_VALUES]))
        entry.questions.append(f'Which of {options} is each "?" below, if any? Use "" for missing.')


def _same_answer(key: str, held: set[str], listed: set[str]) -> str | None:
    """The one listed key that spells the same answer. 1 is yes only beside 0 alone."""
    for question in ANSWERS:
        numbers = {k for k in held | listed if k.isdigit()}
        for answer, opposite in (question, question[::-1]):
            same = answer & listed
            if key not in answer or len(same) != 1:
                continue
            if key.isdigit() and not ({"0", "1"} <= held and numbers <= {"0", "1"}):
                continue
            if not (min(same).isdigit() and numbers - {"0", "1"}) and opposite & (held | listed):
                return min(same)
    return None


def _shortened(key: str, listed: set[str]) -> str | None:
    pairs = {other: sorted((key, other), key=len) for other in listed}
    found = [o for o, (short, long) in pairs.items() if short.isalpha() and long.startswith(short)]
    return found[0] if len(found) == 1 else None


def _convert(
    entry: _Entry, table: Table, name: str, column: Column, unit: str | None, cohort: Cohort
) -> None:
    values = column_numbers(table, name, column)
    if np.isnan(values).all():
        flag = Column(kind="category", categories=("0", "1"))
        _recode(entry, table, name, flag, complete=False)
        return
    if entry.settings.keys() & {"scale", "offset"}:  # its values are no longer the table's own
        return
    if codes := likely_missing_codes(values, Sample([table], unit).units):
        entry.settings["missing"] = [
            *entry.settings.get("missing", ()),
            *(f"{c:.15g}" for c in codes),
        ]
        entry.remarks["missing"] = "many rows hold this, far from the other values"
    values = values[cohort.rows] if cohort.rows.any() else values  # the range is the cohort's
    values = values[~np.isnan(values) & ~np.isin(values, codes)]
    if not (column.range and len(values)):
        return
    low, high = column.range

    def outside(scale: Fraction, offset: Fraction) -> float:
        with np.errstate(over="ignore"):
            converted = values * float(scale) + float(offset)
        return float(np.mean((converted < low) | (converted > high)))

    if (share := outside(Fraction(1), Fraction(0))) < _MANY_OUTSIDE:
        return
    powers = {f"times {Fraction(10) ** n}": (Fraction(10) ** n, Fraction(0)) for n in range(-3, 4)}
    usual, by_ten = (
        {why: line for why, line in lines.items() if outside(*line) <= _FEW_OUTSIDE}
        for lines in (_usual_conversions(name), powers)
    )
    cause = f"{share:.0%} of the values are outside the study's range, {low:g} to {high:g}"
    if len(fitting := usual or by_ten) == 1:
        ((why, (scale, offset)),) = fitting.items()
        entry.settings |= {"scale": _ratio(scale)} | ({"offset": _ratio(offset)} if offset else {})
        entry.remarks["scale"] = f"{why}, as {cause}"
    else:
        options = "; ".join(
            f"scale = {_quoted(_ratio(s))} ({why})" for why, (s, _) in fitting.items()
        )
        entry.questions.append(f"{cause}. Which unit are they in? {options}".strip())


def _usual_conversions(name: str) -> dict[str, tuple[Fraction, Fraction]]:
    found = {}
    for pattern, one, other, *line in _CONVERSIONS:
        if re.search(pattern, name_words(name)):
            scale, offset = map(Fraction, line)
            found[f"{one} to {other}"] = scale, offset
            found[f"{other} to {one}"] = 1 / scale, -offset / scale
    return found


def _ratio(number: Fraction) -> str:
    """Exactly, in the way that is easiest to read."""
    if Fraction(text := f"{float(number):.10g}") == number:
        return text
    inverse = f"{float(1 / number):.10g}"
    return (
        f"1/{inverse}"
        if 0 < number < 1 and Fraction(inverse) == 1 / number and number.denominator > 10
        else str(number)
    )


def _toml(entries: dict[str, _Entry], questions: list[str]) -> str:
    lines = [_HEADING]
    for own, entry in entries.items():
        if not (entry.settings or entry.questions):
            continue
        lines += ["", f"[columns.{_quoted(own)}]"]
        for key, value in entry.settings.items():
            remark = f"  # {entry.remarks[key]}" if key in entry.remarks else ""
            if key == "missing":
                lines.append(f"missing = [{', '.join(map(_literal, value))}]{remark}")
            elif key != "values":
                lines.append(f"{key} = {(_quoted if key == 'name' else _literal)(value)}{remark}")
        values = entry.settings.get("values", {})
        lines += [f"values.{_quoted(old)} = {_quoted(new)}" for old, new in values.items()]
        lines += [f"# {question}" for question in entry.questions]
        lines += [f'# values.{_quoted(old)} = "?"' for old in entry.unknown]
    return "\n".join(lines + questions) + "\n"


def _literal(text: str) -> str:
    return (
        text if re.fullmatch(r"-?(0|[1-9][0-9]{0,8})(\.[0-9]{0,5}[1-9])?", text) else _quoted(text)
    )


def _quoted(text: str) -> str:
    """A TOML string on one line, with nothing that a terminal would act on."""
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)

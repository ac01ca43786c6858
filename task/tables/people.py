"""Finding the columns that identify people, and whether one person has several rows."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from hushfed.task.tables import id_names
from hushfed.task.tables.columns import Texts
from hushfed.task.tables.keys import fold, is_blank, normalized
from hushfed.task.tables.sample import MANY_UNITS, Sample
from hushfed.task.tables.table import Table

MANY_VALUES = 50  # distinct values that are too many for a list of codes
_FLAG_VALUES = 2

_PREFIX = "([A-Za-z]{1,12}[:/_-]){0,2}"  # as in urn:uuid: or Patient/
_HEX = "[0-9a-fA-F]"
_UUID = f"{_PREFIX}[{{]?({_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}|{_HEX}{{24,}})[}}]?"
_EMAIL = r"[^@ ]+@[^@ ]+\.[A-Za-z]{2,}"
_SHORT_HEX = f"{_PREFIX}{_HEX}{{8,}}"
_BASE_64 = "[A-Za-z0-9+/_-]{20,}={0,2}"
# Looser than those, and short: DuckDB compiles it for each column, and so rules out most unfetched.
_MAYBE_TOKEN = " *([A-Za-z0-9+/_:{}=-]{8,}|[^@ ]+@[^@ ]+) *"

_RUN = re.compile("[0-9]+|[a-z]+|[A-Z]+")
_LIKE_AN_ID = re.compile(r"[^.,]*[0-9][^.,]*(\.0+)?|[A-Z]{1,3}|[a-z]")  # numbered, or initials
_FRACTION = re.compile("-?[0-9]*[.,]0*[1-9][0-9]*")
_STANDS_FOR_NO_ID = re.compile("-1|-9+|9{4,}")


def mostly(examples: Sequence[str], holds: Callable[[str], object]) -> bool:
    """Whether something holds of most of `Sample.examples`, and of many units."""
    found = sum(count for text, count in Counter(examples).items() if holds(text))
    return found >= MANY_UNITS and found > len(examples) / 2


def holds_tokens(sample: Sample, column: str) -> bool:
    """Whether the values are UUIDs, hashes or e-mail addresses."""
    possible = any(table.has_text(column, _MAYBE_TOKEN) for table in sample.tables)
    return possible and mostly(sample.examples(column), _is_token)


def named_as_person_id(sample: Sample, column: str) -> bool:
    """Whether the name says that the column is a person's id, and the values do not deny it."""
    name = id_names.name_words(column)
    if id_names.PERSON_ID.fullmatch(name):
        return True
    person, maybe, role = (
        bool(names.fullmatch(name))
        for names in (id_names.PERSON, id_names.MAYBE_PERSON, id_names.ROLE)
    )
    if not (person or maybe or role):
        return False
    keys = sample.keys(column)
    distinct = len(sample.usual_values(keys.codes, keys.where(lambda key: not is_blank(key))))
    examples = sample.examples(column)
    if distinct <= _FLAG_VALUES or mostly(examples, _FRACTION.fullmatch):
        return False
    return (
        person
        or (role and distinct > MANY_VALUES)
        or (maybe and mostly(examples, _LIKE_AN_ID.fullmatch))
    )


def repeated_id(table: Table, unit: str | None = None) -> str | None:
    """A column that looks like a person's id and has some value in several units, if there is one.

    Without a `unit` column, each row is a unit. Columns whose names say so come first, as the best
    to suggest for the unit.
    """
    found = (_repeated_id(part, unit) for part in (table, *table.each_repeated(unit)))
    return next(filter(None, found), None)


def _repeated_id(table: Table, unit: str | None) -> str | None:
    sample = Sample([table])
    others = [column for column in table.columns if fold(column) != fold(unit or "")]
    for column in others:
        if named_as_person_id(sample, column) and _repeats(table, column, unit)[1]:
            return column
    # With a unit, an episode's id may well be numbered anew for each person.
    return None if unit else next((c for c in others if _hints_at_repeats(sample, c)), None)


def _hints_at_repeats(sample: Sample, column: str) -> bool:
    name, table = id_names.name_words(column), sample.tables[0]
    if id_names.PERSON_ID.fullmatch(name):  # already counted
        return False
    if id_names.FULL_NAME.fullmatch(name):  # namesakes explain a few repeats
        distinct, extra_rows = _repeats(table, column)
        return extra_rows >= distinct > _FLAG_VALUES
    if not id_names.NOT_A_PERSON.fullmatch(name) and holds_tokens(sample, column):
        distinct, extra_rows = _repeats(table, column)
        return extra_rows > 0 and distinct > 1  # one value is the export's own id
    if id_names.EPISODE_ID.fullmatch(name):
        distinct, extra_rows = _repeats(table, column)
        return extra_rows > 0 and distinct > MANY_VALUES
    return False


def _is_token(text: str) -> bool:
    if re.fullmatch(f"{_UUID}|{_EMAIL}", text):
        return True
    # Random text keeps changing between letters and digits, where a code such as AB123456 does not.
    runs = _RUN.findall(text)
    if re.fullmatch(_SHORT_HEX, text):
        return len(runs) >= 4
    unbroken = sum(map(len, runs)) >= 0.9 * len(text.rstrip("="))
    mixed = len(runs) >= 0.35 * len(text) and sum(map(str.isdigit, runs)) >= 2
    return bool(re.fullmatch(_BASE_64, text)) and unbroken and mixed


def _repeats(table: Table, column: str, unit: str | None = None) -> tuple[int, int]:
    """How many ids a column has, and how many units beyond one for each."""
    texts = table.texts(column)
    # Far faster than `Table.identifiers`, and blind only to rare ways to respell an id.
    ids = Texts.of(
        [t.lower().replace(" ", "").removesuffix(".0").lstrip("0") or t[:1] for t in texts.distinct]
    )
    codes = ids.codes[texts.codes]
    if unit:
        units = table.identifiers(unit).codes
        pairs = np.unique((codes.astype(np.int64) << 32 | units)[units >= 0])
        codes = (pairs >> 32).astype(codes.dtype)
    rows = np.bincount(codes, minlength=len(ids.distinct))
    for code in (rows > 1).nonzero()[0]:
        text = normalized(ids.distinct[code])
        below_the_first = text == "0" and "1" not in ids.distinct
        if is_blank(text) or _STANDS_FOR_NO_ID.fullmatch(text) or below_the_first:
            rows[code] = 0
    distinct = int(np.count_nonzero(rows))
    return distinct, int(rows.sum()) - distinct

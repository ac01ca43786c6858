"""When two names, categories or ids are the same, and when a cell is missing."""

import re
import unicodedata
from decimal import Decimal
from numbers import Real

from hushfed.task.tables.numerals import Notation, plain_number, unambiguous

_MISSING = frozenset(
    {"", "?", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "null", "(null)", "<na>", "\\n"}
    | {"#n/a", "#na", "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}
)
# Real answers among categories ("None" for complications, "-" for a test), but not numbers or ids.
_PLACEHOLDERS = frozenset({"none", "nil", "unknown", "missing", ".", "-", "--", "---", "–", "—"})

_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_WORD_GAP = re.compile(r"(?<=[^\W_])[ _-]+(?=[^\W_])")
_NOT_BETWEEN_DIGITS = re.compile(r"(?<!\d) | (?!\d)")
# A space counts only between two letters or two digits: "<= 50 K" is "<=50K", "1 23" not "12 3".
_IGNORED_SPACE = re.compile(r"(?<!\d) (?=\d)|(?<![^\W\d]) (?=[^\W\d])| (?!\w)")
# Codes such as "007" and "12e3" are not taken for numbers.
_NUMERAL = re.compile(r"[+-]?((0|[1-9][0-9]*)([.,][0-9]*)?|[.,][0-9]+)(e[+-][0-9]{1,3})?")
# A measurement as most tables write it.
_DECIMAL = re.compile(r"(?:-?[1-9][0-9]*|0|-0(?=.*[1-9]))\.[0-9]+")
_MIDNIGHT = " 00:00:00"  # which data frames add to dates
_LEADING_ZEROS = re.compile(r"^0+(?=[0-9])")


def tidy(text: str) -> str:
    """The text without invisible marks or surrounding space, and with single spaces inside."""
    return " ".join((text if text.isprintable() else text.translate(_INVISIBLE)).split())


def normalized(text: str) -> str:
    """The tidy text in one case and one Unicode form."""
    if text.isascii():
        return tidy(text.lower())
    return tidy(unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()))


def fold(text: str) -> str:
    """The comparison key of a column name: HeartDisease is heart_disease, but x1_2 is not x12."""
    return _NOT_BETWEEN_DIGITS.sub("", words(text))


def words(name: str) -> str:
    """A name in normalized text, with one space between its words."""
    return _WORD_GAP.sub(" ", normalized(name))


def is_blank(text: str) -> bool:
    """Whether normalized text says that there is no number, date or id."""
    return text in _MISSING or text in _PLACEHOLDERS


def cell_text(value: object) -> str:
    """A Python value as a CSV file would hold it."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if type(value) is int:
        return str(Decimal(value))  # str refuses very long integers
    if type(value) is float or isinstance(value, Real | Decimal):  # the first is much quicker
        return unambiguous(str(value))
    return "" if value is None else str(value)


def category_key(value: object) -> str | None:
    """The comparison key of a cell or of a declared category, or None if it is missing."""
    return text_key(cell_text(value), Notation())


def text_key(text: str, notation: Notation) -> str | None:
    """The key of a cell in a table that writes numbers in this notation."""
    # The same key, several times sooner, unless the point may group thousands.
    if _DECIMAL.fullmatch(text) and not (notation.thousands == text[-4:-3] == "."):
        return text.rstrip("0").rstrip(".")
    return _key(_drop_ignored_spaces(normalized(text).removesuffix(_MIDNIGHT)), notation)


def spelling(text: str, key: str) -> str:
    """How to show a cell with this key, such that `category_key` gives the key back."""
    return key if _NUMERAL.fullmatch(key) else tidy(text)


def _drop_ignored_spaces(text: str) -> str:
    return _IGNORED_SPACE.sub("", text) if " " in text else text


def _key(text: str, notation: Notation) -> str | None:
    if text.endswith(".") and text[-2:-1].isalpha():  # a full stop, as in ">50K."
        text = text[:-1]
    if text in _MISSING:
        return None
    if text.isdigit():
        return text
    plain = plain_number(text, notation) if _NUMERAL.fullmatch(text) else None
    if plain is None:
        return text
    digits = f"{Decimal(plain):f}"  # exact, where a float would merge long ids
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def identifier_key(text: str, notation: Notation) -> str | None:
    """The comparison key of a unit's id, or None if it is missing.

    It errs towards merging: a person split into two units could add twice the clip.
    """
    text = normalized(text).removesuffix(_MIDNIGHT)
    if is_blank(text):
        return None
    return _key(_LEADING_ZEROS.sub("", text.replace(" ", "")), notation)

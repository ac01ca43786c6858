"""Numbers as people write them."""

import math
import re
from dataclasses import dataclass
from typing import Literal

DecimalMark = Literal[".", ","]

_CURRENCY = "(?:[$€£¥₹₩₽₺₪₫₱₦฿]|us\\$|r\\$|usd|eur|gbp|chf|jpy|cad|aud|inr|kr\\.?|zł)"
_WITH_SIGN_AND_UNIT = re.compile(
    rf"(?P<sign>[+-]?) ?(?:{_CURRENCY} ?(?P<inner>[+-]?))?(?P<digits>[0-9.,' ]*[0-9][.,]?)"
    rf"(?P<exponent>e[+-]?[0-9]+)? ?(?:{_CURRENCY}|%)?"
)
_UNGROUPED = re.compile(r"[0-9]*(?:[.,][0-9]*)?")
# Groups of three, or the Indian groups of two before the last three.
_GROUPED = re.compile(
    r"(?P<whole>[1-9][0-9]{0,2}(?P<mark>[.,' ])"
    r"(?:(?:[0-9]{3}(?P=mark))*|(?:[0-9]{2},)+)[0-9]{3})(?P<fraction>(?!(?P=mark))[.,][0-9]*)?"
)
_TYPOGRAPHY = str.maketrans("−–\u2019", "--'")
_BOOLEANS = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True)
class Notation:
    """How to read 1.234 and 1,234, the only spellings that have two meanings."""

    thousands: str = ","  # the mark that groups thousands there, if one does
    trusted: str = ".,"  # the marks whose reading needs no support from other cells
    chosen: bool = False  # by the user


def choose_notation(decimal: DecimalMark | None, separator: str | None = None) -> Notation:
    """The user's choice, or else the default for a file with this separator."""
    if decimal is not None:
        return Notation(other_mark(decimal), chosen=True)
    if separator == ",":
        return Notation()
    if separator is None:
        return Notation(",", trusted=".")
    return Notation("", trusted="," if separator == ";" else ".")


def other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def read_number(text: str, notation: Notation) -> float:
    """The value of normalized text, or NaN."""
    plain = plain_number(text, notation)
    return _BOOLEANS.get(text, math.nan) if plain is None else float(plain)


def plain_number(text: str, notation: Notation) -> str | None:
    """Normalized text respelt as `float` takes it, or None if it is no number."""
    text = text.translate(_TYPOGRAPHY).removeprefix("'")
    if text.startswith("(") and text.endswith(")"):  # an accountant's negative
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    parts = _WITH_SIGN_AND_UNIT.fullmatch(text)
    if parts is None or (parts["sign"] and parts["inner"]):
        return None
    digits, exponent = parts["digits"], parts["exponent"] or ""
    grouped = None if exponent else _GROUPED.fullmatch(digits)
    if _UNGROUPED.fullmatch(digits):
        if grouped and grouped["mark"] == notation.thousands:
            digits = digits.replace(grouped["mark"], "")
    elif grouped:
        digits = re.sub("[^0-9]", "", grouped["whole"]) + (grouped["fraction"] or "")
    else:
        return None
    return (parts["inner"] or parts["sign"]) + digits.replace(",", ".") + exponent


def unambiguous(number: str) -> str:
    """Python's spelling of a number, such that no notation takes its point for thousands."""
    if number[-4:-3] == "." and number[-3:].isdigit():
        return number + "0"
    return number.removesuffix(".0")


# The patterns below mean the same to Python and to DuckDB.


def plain_pattern(notation: Notation) -> str:
    """Numbers that need no respelling, but for a decimal comma."""
    marks = ".,".replace(notation.thousands, "")
    fraction = f"[{marks}][0-9]+|[.,]([0-9]{{1,2}}|[0-9]{{4,}})"
    return f" *-?[0-9]+({fraction})?([eE][+-]?[0-9]{{1,2}})? *"


def ambiguous_pattern(mark: str) -> str:
    """Numbers in which this mark could be the decimal mark or group thousands."""
    return _with_affixes(f"[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}")


def evidence_pattern(mark: str) -> str:
    """Numbers that only a writer with this decimal mark would produce."""
    group = f"[{other_mark(mark)}][0-9]{{3}}"
    return _with_affixes(
        f"(0?|[0-9]{{4,}})[{mark}][0-9]+|[0-9]+[{mark}]([0-9]{{1,2}}|[0-9]{{4,}})"
        f"|[0-9]{{1,3}}({group})+({group}|[{mark}][0-9]+)"
    )


def _with_affixes(digits: str) -> str:
    affix = f"([-+−–()'% \t\u00a0\u202f]|{_CURRENCY})*"
    return f"(?i){affix}({digits}){affix}"

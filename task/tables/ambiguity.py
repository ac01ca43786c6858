"""Local checks that stop a run before a spelling with two meanings is misread.

They look across rows, but only to refuse. They never change how a cell is read.
"""

import math
from collections.abc import Callable

from hushfed.task.errors import InputError
from hushfed.task.tables.columns import Cell, Cells
from hushfed.task.tables.dates import DateOrder, is_date, read_date
from hushfed.task.tables.keys import normalized
from hushfed.task.tables.numerals import Notation, ambiguous_pattern, evidence_pattern, other_mark


def check_numbers(
    place: str, column: Cells, notation: Notation, in_table: Callable[[str], Cell | None]
) -> None:
    """Raise if a number such as 1,234 may be misread.

    `in_table` finds a cell anywhere in the table that shows a mark to be the decimal mark.
    """

    def in_column(mark: str) -> Cell | None:
        return column.find(evidence_pattern(mark))

    for mark in ".,":
        cell = column.find(ambiguous_pattern(mark), holding=mark)
        if cell is None:
            continue
        assumed = other_mark(mark) if mark == notation.thousands else mark
        against = in_column(other_mark(assumed))
        if against:
            if notation.chosen and in_column(assumed):
                continue
        elif notation.chosen or (mark == "." and mark in notation.trusted) or in_column(assumed):
            continue
        else:
            against = in_table(other_mark(assumed))
            if not against and (mark in notation.trusted or in_table(assumed)):
                continue
        reading = "groups thousands" if mark == notation.thousands else "is the decimal mark"
        doubt = (
            f"would be read as if {mark!r} {reading}, but row {against.row} has {against.text!r}"
            if against
            else f"does not show whether {mark!r} is the decimal mark or groups thousands"
        )
        raise InputError(
            f"{place}, row {cell.row}: {cell.text!r} {doubt}. "
            "Name the decimal mark with --decimal . or --decimal , "
            '(in Python, decimal="." or decimal=",").'
        )


def check_dates(place: str, column: Cells, order: DateOrder | None) -> None:
    """Raise if a date such as 01/02/2024 needs an order of day and month, or contradicts it."""
    texts = column.texts()
    for code, text in enumerate(map(normalized, texts.distinct)):
        if text[:4].isdigit():  # the year comes first
            continue
        if not math.isnan(read_date(text, order)):
            # With no order, 01.02.2024 is read day first, which 01.13.2024 puts in doubt.
            if order or "." not in text[:3] or not math.isnan(read_date(text, "dmy")):
                continue
        elif not is_date(text):
            continue
        cell = texts.first(code)
        doubt = (
            f"is no date in the order {order}"
            if order
            else "leaves the order of day and month open"
        )
        raise InputError(
            f"{place}, row {cell.row}: {cell.text!r} {doubt}. "
            "Give --date-order dmy if the day comes first, or --date-order mdy if the month does "
            '(in Python, date_order="dmy" or date_order="mdy").'
        )

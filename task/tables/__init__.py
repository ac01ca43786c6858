"""Tables from files and data frames.

The layout comes from the header and the settings. Given the layout, each cell is read by itself,
so adding a row never changes how another row is read: the sensitivity bound rests on that.
"""

from hushfed.task.tables.dates import DateOrder
from hushfed.task.tables.keys import category_key, fold
from hushfed.task.tables.kinds import EMPTY, LeftOut, infer_kind
from hushfed.task.tables.numerals import DecimalMark
from hushfed.task.tables.people import repeated_id
from hushfed.task.tables.sample import MANY_UNITS, Sample
from hushfed.task.tables.sources import read_table
from hushfed.task.tables.table import Categories, Kind, Table, Unreadable

__all__ = [
    "EMPTY",
    "MANY_UNITS",
    "Categories",
    "DateOrder",
    "DecimalMark",
    "Kind",
    "LeftOut",
    "Sample",
    "Table",
    "Unreadable",
    "category_key",
    "fold",
    "infer_kind",
    "read_table",
    "repeated_id",
]

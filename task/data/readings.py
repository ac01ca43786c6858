"""Readings of a column that take time for each distinct text, and doing those in advance.

A study may read any column in any way, and the time that a site takes over it must not tell how
many distinct texts the column has. So a site does the slow readings when it starts, and keeps them.
A kept reading gives each row what a fresh one would.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from hushfed.task.model import Floats
from hushfed.task.tables import Kind, Table, fold

Kept = dict[str, NDArray[Any]]

MISSING = 0  # in place of a key's digest
# The texts that are left for each study to parse: so many in all, or one in so many rows.
_FEW_TEXTS, _ROWS_PER_TEXT = 20_000, 32


def slow_readings(
    table: Table, columns: Sequence[str] | None, unit: str | None, *, every: bool = False
) -> Kept:
    """What to keep as `Table.kept`, for studies of these `columns`, or else of any.

    With `every` reading kept, a study parses nothing.
    """
    columns = [name for name in columns or table.columns if name in table]
    few = max(_FEW_TEXTS // max(len(columns), 1), len(table) // _ROWS_PER_TEXT)
    kept = {_entry(unit, "unit"): _joined(*read_units(table, unit))} if unit else {}
    for name in columns:
        digests, codes = read_keys(table, name)
        # The tick allows for parsing dates, but not for mapping them first.
        if (all_ways := every or table.is_recoded(name)) or len(digests) > few:
            kept[_entry(name, "category")] = digests[codes]
            if all_ways or table.parsed_as_numbers(name) > few:
                kept[_entry(name, "number")] = _joined(*read_numbers(table, name))
            if all_ways:
                kept[_entry(name, "date")] = _joined(*read_numbers(table, name, "date"))
    return kept


def kept_for(kept: Kept, columns: Iterable[str]) -> Kept:
    """The readings of these columns alone."""
    entries = {_entry(name, way) for name in columns for way in ("unit", *get_args(Kind))}
    return {entry: kept[entry] for entry in entries & kept.keys()}


def read_numbers(
    table: Table, name: str, kind: Literal["number", "date"] = "number"
) -> tuple[Floats, NDArray[np.bool_]]:
    """As `Table.reading`."""
    kept = table.kept.get(_entry(name, kind))
    return table.reading(name, kind) if kept is None else _parted(kept)


def read_keys(table: Table, name: str) -> tuple[NDArray[np.uint64], NDArray[np.integer]]:
    """Some `key_digests`, and where among them each row's category is."""
    if (kept := table.kept.get(_entry(name, "category"))) is not None:
        return kept, np.arange(len(kept))
    keys, codes = table.keys(name)
    return key_digests(keys), codes


def read_units(table: Table, name: str) -> tuple[NDArray[np.int32], NDArray[np.void]]:
    """For each row, its unit's number, which is −1 if it has no id; and a digest of that id."""
    if (kept := table.kept.get(_entry(name, "unit"))) is not None:
        return _parted(kept)
    ids = table.identifiers(name)
    return ids.codes, np.frombuffer(b"".join(map(_digest, [*ids.keys, ""])), "V16")[ids.codes]


def key_digests(keys: Iterable[str | None]) -> NDArray[np.uint64]:
    """64 bits that stand for each category's key."""
    digests = (bytes(16) if key is None else _digest(key) for key in keys)
    return np.frombuffer(b"".join(digests), ">u8")[::2].astype(np.uint64)


def _digest(key: str) -> bytes:
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=16).digest()


def _entry(name: str, way: str) -> str:
    """Whatever the column's name, this can name an array in a NumPy archive."""
    return f"{way}_{_digest(fold(name)).hex()}"


def _joined(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.rec.fromarrays([first, second]))


def _parted(joined: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    return joined["f0"].copy(), joined["f1"].copy()

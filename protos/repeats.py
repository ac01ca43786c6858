"""The parts of a request that need not cross a stream again, as the one before had them too.

A plan, a roster and an encoding are in every request. Over a slow link, with many sites or many
columns, they would take longer than the numbers do. Replies are never shortened.
"""

from collections.abc import Mapping
from typing import NamedTuple

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from hushfed.protos.channel import MAX_QUERY_FRAME, SMALL_BODY_BYTES

_SHORTEST = 100  # characters: naming a shorter text saves little


class _ArrayFields(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    stype: str
    data: bytes


Name = tuple[str, str]  # a record's, and a key's in it
Parts = Mapping[Name, str | _ArrayFields]


def repeatable(content: RecordDict) -> Parts:
    """Its long texts, and each small array that is alone in its record. Both ends keep these."""
    parts: dict[Name, str | _ArrayFields] = {}
    for name, record in content.items():
        alone = len(record) == 1
        for key, value in record.items():
            if isinstance(value, str) and len(value) >= _SHORTEST:
                parts[name, key] = value
            elif alone and isinstance(value, Array) and len(value.data) <= SMALL_BODY_BYTES:
                parts[name, key] = _ArrayFields(value.dtype, value.shape, value.stype, value.data)
    # Or each request could add to all that the one before had.
    return parts if sum(map(_size, parts, parts.values())) <= MAX_QUERY_FRAME else {}


def _size(name: Name, part: str | _ArrayFields) -> int:
    """In bytes, roughly. The sender chooses every field's length."""
    if isinstance(part, str):
        return sum(map(len, name)) + len(part) * (1 if part.isascii() else 4)
    return sum(map(len, (*name, part.dtype, part.stype, part.data))) + 8 * len(part.shape)


def without_repeats(content: RecordDict, earlier: Parts) -> tuple[RecordDict, list[Name]]:
    """The rest of the content, and the names of the parts that `earlier` has just as they are."""
    names = [name for name, part in repeatable(content).items() if earlier.get(name) == part]
    rest = RecordDict(dict(content))
    for name, key in names:
        if isinstance(record := rest.pop(name), ConfigRecord):
            rest[name] = ConfigRecord({own: value for own, value in record.items() if own != key})
    return rest, names


def put_back(content: RecordDict, name: Name, earlier: Parts) -> None:
    """Undo `without_repeats` for one part. Raises `KeyError` if `earlier` has no such part."""
    record, key = name
    if isinstance(part := earlier[name], str):
        content.config_records[record][key] = part
    else:
        content[record] = ArrayRecord({key: Array(*part)})

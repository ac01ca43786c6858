"""Units, the people that the guarantee protects: assigning them, and sampling their rows."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.data.records import Records, RowIndices

_CHUNK_BYTES = 1 << 22


def unit_draws(records: Records, key: bytes) -> NDArray[np.float64]:
    """A number in [0, 1) for each row: a keyed hash of its unit's id, or else of the row.

    Adding a unit changes no other unit's number, which a split by position or by exact share
    would. Equal rows are numbered off first, so that they do not all share one fate; as they are
    interchangeable, one more of them still leaves the others' numbers as they were.
    """
    if records.units is not None:
        units, unit_of_row = np.unique(records.units, return_inverse=True)
        hashes = _hashes(units.tolist(), key)[unit_of_row]
    else:
        hashes = _hashes(_row_bytes(records), key)
        order = hashes.argsort()
        ordered = hashes[order]
        copy_number = (np.arange(len(order)) - ordered.searchsorted(ordered)).astype(np.uint64)
        copies = copy_number.nonzero()[0]
        numbered = np.column_stack([ordered[copies], copy_number[copies]])
        hashes[order[copies]] = _hashes(_as_bytes(numbered), key)
    return (hashes >> np.uint64(11)) * 2.0**-53


class Sampler:
    """Some of a site's units, to sample from."""

    def __init__(self, records: Records, rows: RowIndices) -> None:
        self._rows, self._spans = rows, None
        if records.units is not None:
            units = records.units[rows]
            order = units.argsort(kind="stable")
            _, starts, counts = np.unique(units[order], return_index=True, return_counts=True)
            self._rows, self._spans = rows[order], (starts, counts)

    def sample(self, rate: float, random: SecureRandom, rows_per_unit: int = 1) -> RowIndices:
        """Each unit joins independently with `rate`, and brings at most one of its rows.

        Each row's chance is then 1 / `rows_per_unit`, so that a sum stands for rows and not for
        units. A unit with more rows than that shares one chance among them.
        """
        if self._spans is None:
            return self._rows[random.sample(len(self._rows), rate)]
        starts, counts = self._spans
        units = random.sample(len(starts), rate)
        chosen = random.generator.integers(np.maximum(counts[units], rows_per_unit))
        return np.asarray(self._rows[(starts[units] + chosen)[chosen < counts[units]]])


def _hashes(items: Iterable[bytes], key: bytes) -> NDArray[np.uint64]:
    keyed, digests = hashlib.blake2b(key=key, digest_size=8), bytearray()
    for item in items:
        state = keyed.copy()
        state.update(item)
        digests += state.digest()
    return np.frombuffer(digests, "<u8")


def _row_bytes(records: Records) -> Iterable[bytes]:
    parts = (records.numbers, records.codes, records.labels, records.inputs, records.targets)
    arrays = [array for array in parts if array is not None and array.size]
    step = 1 + _CHUNK_BYTES // (1 + sum(array[:1].nbytes for array in arrays))
    for start in range(0, len(records), step):
        chunks = [np.ascontiguousarray(array[start : start + step]) for array in arrays]
        yield from _as_bytes(np.hstack([c.reshape(len(c), -1).view(np.uint8) for c in chunks]))


def _as_bytes(matrix: NDArray[Any]) -> list[bytes]:
    rows: list[bytes] = matrix.view(f"V{matrix.shape[1] * matrix.itemsize}").ravel().tolist()
    return rows

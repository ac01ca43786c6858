"""A column of text as bytes end to end, so that a large table costs no Python object for each cell.

Rows are compared only to avoid reading the same bytes twice. That changes no cell's text.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.tables.columns import Texts

COMPARED = 64  # bytes; a longer cell is left for Python to compare
_WORD = 8
_BLOCK = 1 << 15  # rows at a time, to stay in the processor's cache
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio (Knuth, TAOCP 6.4)
# For each length, the bits that lie beyond a cell. Set, they are bytes that UTF-8 never has.
_BEYOND = np.triu(np.full((COMPARED + 1, COMPARED), 0xFF, np.uint8)).view(np.uint64)


@dataclass(frozen=True, eq=False)
class Packed:
    """Cell i is the UTF-8 in `content[starts[i] : ends[i]]`. `COMPARED` spare bytes end it."""

    content: bytearray
    starts: NDArray[np.integer]
    ends: NDArray[np.integer]

    @classmethod
    def of(cls, content: bytearray, lengths: NDArray[np.integer]) -> "Packed":
        """Cells that follow each other in `content`, which is taken over."""
        content += bytes(COMPARED)
        kind = np.int32 if len(content) < 2**31 else np.int64
        edges: NDArray[np.integer] = np.zeros(len(lengths) + 1, kind)
        np.cumsum(lengths, dtype=edges.dtype, out=edges[1:])
        return cls(content, edges[:-1], edges[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> "Packed":
        return Packed(self.content, self.starts[rows], self.ends[rows])

    def strings(self) -> list[str]:
        content, spans = self.content, zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [content[start:end].decode() for start, end in spans]

    def holds(self, byte: bytes) -> bool:
        """Whether the byte occurs between the start of the first cell and the end of the last."""
        return bool(len(self)) and self.content.find(byte, self.starts[0], self.ends[-1]) >= 0

    def texts(self) -> Texts:
        """The cells, with their distinct texts in the order in which they first occur."""
        return self.few_texts(len(self)) or Texts.of([])

    def few_texts(self, most: int) -> Texts | None:
        """`texts`, unless more than so many cells would have to be decoded for that."""
        if (earlier := self._earlier(most)) is None:
            return None
        new = (earlier == np.arange(len(self), dtype=np.int32)).nonzero()[0]
        decoded, codes = Texts.of(self[new].strings()), np.empty(len(self), np.int32)
        codes[new] = decoded.codes
        return Texts(codes.take(earlier), decoded.distinct)

    def shapes(self) -> "Packed":
        """The cells with 1 for each digit, except a 0 that no digit precedes: 0.25 is 0.11."""
        content = self.content[: self.ends[-1] + COMPARED]
        characters = np.frombuffer(content, np.uint8)
        digits = characters - np.uint8(ord("0")) < 10
        changed = np.concatenate([[False], digits[:-1]])
        changed[self.starts] = False
        changed |= characters != ord("0")
        changed &= digits
        steps = characters - np.uint8(ord("1"))
        characters -= np.multiply(steps, changed.view(np.uint8), out=steps)
        return Packed(content, self.starts, self.ends)

    def _earlier(self, most: int) -> NDArray[np.int32] | None:
        """For each row, the first that has the same bytes, or else the row itself.

        A hash only proposes that row, and the bytes are then compared. It gives `None` as soon as
        more than `most` rows have none.
        """
        rows, bits = len(self), min(most.bit_length() + 3, 20)
        lengths = self.ends - self.starts
        longest = int(lengths.max(initial=1))
        width = -(-min(longest, COMPARED) // _WORD)
        windows = np.ndarray(
            len(self.content) - width * _WORD + 1, f"V{width * _WORD}", self.content, strides=1
        )
        beyond = np.ascontiguousarray(_BEYOND[:, :width])
        words, earlier = np.empty((rows, width), np.uint64), np.arange(rows, dtype=np.int32)
        first_in_slot, new = np.full(1 << bits, rows, np.int32), 0
        # A short first block, so that a column of distinct texts is given up early.
        for start, end in pairwise([0, *range(min(2 * most + 1, _BLOCK), rows, _BLOCK), rows]):
            block = slice(start, end)
            own, positions = words[block], earlier[block]
            found = windows[self.starts[block].astype(np.intp)].view(np.uint64).reshape(-1, width)
            np.bitwise_or(found, beyond.take(lengths[block], 0, mode="clip"), out=own)
            slots = np.zeros(len(own), np.uint64)
            for word in own.T:
                slots ^= word
                slots *= _MIXER
                slots ^= slots >> 32
            slots *= _MIXER
            slots >>= 64 - bits
            np.minimum.at(first_in_slot, slots.view(np.int64), positions)
            proposed = first_in_slot.take(slots.view(np.int64))
            same = proposed < positions
            if longest >= COMPARED:  # otherwise each cell's end is among its words, or at theirs
                same &= lengths[block] < COMPARED
            for equal in (words.take(proposed, 0) == own).T:
                same &= equal
            np.copyto(positions, proposed, where=same)
            if (new := new + len(same) - int(np.count_nonzero(same))) > most:
                return None
        return earlier

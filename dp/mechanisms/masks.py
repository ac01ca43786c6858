"""Pairwise masks that cancel in the total (Bonawitz et al., CCS 2017), with no recovery.

Nothing is ever unmasked, so a site's reply is uniform to whoever lacks even one honest peer's.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

_FINENESS = 256  # steps in a share's deviation: rounding adds 1/(12 × 256²) to its variance
_TAIL = 40  # deviations that the total's noise never reaches


@dataclass(frozen=True)
class Ring:
    """Multiples of `step`, modulo 2^`bits`."""

    step: float
    bits: int

    @classmethod
    def holding(cls, units: int, bound: float, share: float, noise: float, sites: int) -> "Ring":
        """The smallest that holds `units` bounds plus `noise`, far finer than the least `share`."""
        step = math.ldexp(1.0, math.frexp(share / _FINENESS)[1] - 1)
        largest = (units * bound * 1.001 + _TAIL * noise) / step + sites
        if not largest < 2.0**63:
            raise ValueError("the sites' largest total does not fit in 64 bits at this noise")
        return cls(step, 32 if largest < 2.0**31 else 64)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"<u{self.bits // 8}")

    @np.errstate(invalid="ignore")
    def encode(self, values: NDArray[np.floating]) -> NDArray[Any]:
        """It never clamps or raises, since either would depend on the data."""
        return np.rint(values / self.step).astype(np.int64).astype(self.dtype)

    def decode(self, total: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(total.view(f"<i{self.bits // 8}") * self.step)


@dataclass(frozen=True, repr=False)
class Pair:
    """What this site shares with one peer. `own` and `peer` are the two public keys."""

    secret: bytes
    own: bytes
    peer: bytes


def add_masks(values: NDArray[Any], pairs: Iterable[Pair], context: bytes) -> None:
    """In place. Masks cancel only between sites that agree on `context`. It must never repeat."""
    zeros, buffer = bytes(values.nbytes), bytearray(values.nbytes + 16)
    mask = np.frombuffer(buffer, values.dtype, len(values))
    for pair in pairs:
        info = b"".join([b"hushfed mask", context, *sorted((pair.own, pair.peer))])
        key = HKDF(SHA256(), 32, None, info).derive(pair.secret)
        Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update_into(zeros, buffer)
        (np.add if pair.own < pair.peer else np.subtract)(values, mask, out=values)

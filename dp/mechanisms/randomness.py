"""The one source of noise and samples."""

import os
import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray
from randomgen import AESCounter


class SecureRandom:
    """An AES counter stream, keyed by the operating system.

    A fork or a copy gets a new key, so no two streams ever repeat each other's noise.
    With a `seed` the stream is reproducible, and whatever uses it carries no guarantee.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.seed = seed
        self._rekey()

    def _rekey(self) -> None:
        stream = (
            AESCounter(key=secrets.randbits(128)) if self.seed is None else AESCounter(self.seed)
        )
        self._generator = np.random.Generator(stream)
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return SecureRandom, (self.seed,)

    @property
    def generator(self) -> np.random.Generator:
        """NumPy's distributions on this stream. Fetch it anew each time, for fork safety."""
        if self.seed is None and self._process != os.getpid():
            self._rekey()
        return self._generator

    def spawn(self) -> "SecureRandom":
        """An independent stream, reproducible if this one is."""
        return SecureRandom(None if self.seed is None else int.from_bytes(self.key()))

    def key(self) -> bytes:
        return self.generator.bytes(16)

    def sample(self, population: int, rate: float) -> NDArray[np.intp]:
        """Poisson sampling: each index below `population` joins independently with `rate`."""
        if rate >= 1:
            return np.arange(population)
        # Each index joins if its uniform number is below `rate`. The first byte of that number
        # rules out most, so only the others draw the rest of it.
        generator, limit = self.generator, 256 * rate
        first = generator.bit_generator.random_raw(population // 8 + 1).view(np.uint8)
        near = (first[:population] <= int(limit)).nonzero()[0]
        return near[generator.random(len(near)) < np.float64(limit) - first[near]]

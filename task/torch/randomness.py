"""Dropout masks that nobody can predict."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

# Where the Mersenne Twister's 624 words lie in the generator's state, at 8 bytes each.
_WORDS = slice(24, 24 + 624 * 8)


@contextmanager
def fresh_randomness(device: torch.device) -> Iterator[None]:
    """Key PyTorch's generator from the operating system, and put it back afterwards.

    Masks are drawn in order, so one more record shifts those of all the records after it.
    That is harmless only while the masks are unknown, which `torch.manual_seed(0)` would undo.
    The CPU's generator keeps just 32 bits of a seed, so its state is filled directly.
    """
    cuda = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda, device_type="cuda"):
        torch.default_generator.manual_seed(0)  # drops anything drawn in advance
        state = torch.get_rng_state()
        state.numpy()[_WORDS] = np.frombuffer(secrets.token_bytes(624 * 8), np.uint8)
        torch.set_rng_state(state)
        for index in cuda:
            torch.cuda.default_generators[index].manual_seed(secrets.randbits(64))
        yield

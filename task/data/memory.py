"""Making the allocator reuse the memory of one batch for the next."""

import numpy as np


def keep_freed_memory() -> None:
    """Without this, every batch faults its pages in anew, which can take half of its time.

    Once glibc has freed a block of under 32 MiB, it keeps twice as much for reuse (mallopt(3)).
    """
    np.empty(31 << 20, np.uint8)

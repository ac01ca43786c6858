"""Computing without subnormal floats, which make some processors a hundred times as slow."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


@contextmanager
def flushed_subnormals() -> Iterator[None]:
    """Treat subnormal floats as zero on the CPU, so that no delay shows that a row has them."""
    before = sys.float_info.min / 2 == 0  # PyTorch has no way to read the setting
    _set_flushing(True)
    try:
        yield
    finally:
        _set_flushing(before)


def _set_flushing(on: bool) -> None:
    """PyTorch sets only the calling thread, so each of its OpenMP workers then copies from that."""
    if torch.set_flush_denormal(on) and (library := _openmp()):
        environment = ctypes.create_string_buffer(256)  # more than any platform's fenv_t
        library.fegetenv(environment)
        library.GOMP_parallel(library.fesetenv, environment, torch.get_num_threads(), 0)


@cache
def _openmp() -> ctypes.CDLL | None:
    """The libraries that PyTorch itself is linked with, if they have GNU OpenMP's interface."""
    library = ctypes.CDLL(torch._C.__file__)
    needed = "fegetenv", "fesetenv", "GOMP_parallel"
    return library if all(hasattr(library, name) for name in needed) else None

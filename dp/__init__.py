"""Differential privacy accounting, calibration and noise. It needs no federation.

`accounting` turns events into ε, `mechanisms` makes sums private, and `optimizer` is DP-SGD for one
holder of data. At the top are the events, calibration, and the gate, ledger and cap of a budget.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hushfed.dp.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """On first use, so that `hushfed --help` does not wait for NumPy."""
        return getattr(import_module("hushfed.dp.api"), name)

    def __dir__() -> list[str]:
        return __getattr__("__all__")

"""Federated training with a differential privacy guarantee for each person."""

import os

TYPE_CHECKING = False  # nothing is imported here, as the command cannot yet catch a Ctrl-C

# Flower reads these when it is imported. Hushfed makes no connection that was not asked for.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")

if TYPE_CHECKING:
    from typing import Any

    from hushfed.hub import Hub, connect
    from hushfed.simulation.simulate import simulate
    from hushfed.task.errors import InputError, Refused
    from hushfed.task.models.terms import Term
    from hushfed.task.results.run import Run, load
    from hushfed.task.study import Study

__all__ = ["Hub", "InputError", "Refused", "Run", "Study", "Term", "connect", "load", "simulate"]

# Imported on first use, so that `hushfed --help` and `hushfed.dp` do not pay for Flower.
_HOMES = {
    "Hub": "hushfed.hub",
    "InputError": "hushfed.task.errors",
    "Refused": "hushfed.task.errors",
    "Run": "hushfed.task.results.run",
    "Study": "hushfed.task.study",
    "Term": "hushfed.task.models.terms",
    "connect": "hushfed.hub",
    "load": "hushfed.task.results.run",
    "simulate": "hushfed.simulation.simulate",
}


def __getattr__(name: str) -> "Any":
    if name not in _HOMES:
        raise AttributeError(f"module 'hushfed' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)

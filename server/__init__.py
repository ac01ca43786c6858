"""The coordinator: asks the sites, charges the ledger, adds the noise and runs the job."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hushfed.server.app import server_app
    from hushfed.server.grids.local import LocalGrid
    from hushfed.server.strategy import PrivateStrategy

__all__ = ["LocalGrid", "PrivateStrategy", "server_app"]

_HOMES = {"LocalGrid": "grids.local", "PrivateStrategy": "strategy", "server_app": "app"}


def __getattr__(name: str) -> Any:
    """On first use, so that `hushfed verify` does not wait for Flower."""
    if name not in _HOMES:
        raise AttributeError(f"module 'hushfed.server' has no attribute {name!r}")
    return getattr(import_module(f"hushfed.server.{_HOMES[name]}"), name)

"""The site: samples its units, bounds each one's share, and sends the sum."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hushfed.client.app import client_app
    from hushfed.client.node import open_site
    from hushfed.client.site import Site

__all__ = ["Site", "client_app", "open_site"]

_HOMES = {"Site": "site", "client_app": "app", "open_site": "node"}


def __getattr__(name: str) -> Any:
    """On first use: a simulation needs no state folder, and `hushfed budget` no Flower."""
    if name not in _HOMES:
        raise AttributeError(f"module 'hushfed.client' has no attribute {name!r}")
    return getattr(import_module(f"hushfed.client.{_HOMES[name]}"), name)

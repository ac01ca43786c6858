"""The coordinator: asks the sites, charges the ledger, adds the noise and runs the job."""

from hushfed.server.app import server_app
from hushfed.server.grids.local import LocalGrid
from hushfed.server.strategy import PrivateStrategy

__all__ = ["LocalGrid", "PrivateStrategy", "server_app"]

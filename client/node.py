"""A guarded site for a runtime that is not Hushfed's own, such as a Flower SuperNode."""

import os
import weakref
from pathlib import Path
from typing import Any

from hushfed.client.guard import Guard
from hushfed.client.site import Site
from hushfed.client.source import open_source
from hushfed.client.state.folder import SiteFolder
from hushfed.task.data.arrays import is_arrays, loaded
from hushfed.task.errors import InputError
from hushfed.task.model import Model
from hushfed.task.state import COORDINATOR_FILE, occupied


def open_site(
    state: str | os.PathLike[str],
    data: Any,
    *,
    max_epsilon: float,
    model: Model | None = None,
    **settings: Any,
) -> Site:
    """Open the site that serves `data` within a lifetime cap. Call it anew for each message.

    Args:
        state: A folder for all that must outlast a message. The first call makes it.
        data: A table's path, `(inputs, targets)` or a `Dataset`. Each example is a unit.
        max_epsilon: The cap on all runs together. A later call cannot change it.
        model: The model, for a study whose model is "custom".
        **settings: Other terms, named as the options of `hushfed join`, such as `trust` or `unit`.
            A `mapping` is a TOML file's path, or its content as a dict.

    Returns:
        The site, for `client_app`.

    Raises:
        InputError: If the data or a setting cannot be used.
        Refused: If opening the site would forget what its data has spent.
    """
    table = Path(data).expanduser().resolve() if isinstance(data, str | os.PathLike) else None
    if not (table or is_arrays(data)):
        raise InputError("a site's data is a table's path, or (inputs, targets), or a Dataset")
    if not table and settings.get("unit"):
        raise InputError("arrays have no unit column: each example is a unit")
    folder = SiteFolder(Path(state).expanduser())
    with occupied(folder.path, other_role=COORDINATOR_FILE):
        policy = folder.propose(data=table, max_epsilon=max_epsilon, **settings)
        source = open_source(policy, None if table else loaded(data), custom=model is not None)
        policy = folder.with_columns(policy, source.outline, listed=bool(settings.get("columns")))
        ledger = folder.establish(policy)
        folder.claim()
    key = bytes.fromhex(folder.policy().secret)
    site = Site(source, Guard(folder, ledger), model=model, key=key)
    weakref.finalize(site, ledger.close)
    return site

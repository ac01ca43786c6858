"""The long-running site: read the data, enrol, then serve under the policy."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hushfed.client.app import client_app
from hushfed.client.connection import serve
from hushfed.client.folder import SiteFolder
from hushfed.client.identity import Identity, enrol
from hushfed.client.policy import Guard, Policy
from hushfed.client.site import Site
from hushfed.protos.channel import split_address
from hushfed.protos.keys import load_key
from hushfed.protos.token import Token
from hushfed.task.data.arrays import is_loader, is_npz, loaded
from hushfed.task.data.reader import Source, read_apart
from hushfed.task.data.records import Records
from hushfed.task.data.sources import source_reader
from hushfed.task.errors import InputError
from hushfed.task.state import COORDINATOR_FILE, occupied
from hushfed.task.study import Study

log = logging.getLogger("hushfed.site")


def join(
    state: Path,
    token: str | None,
    *,
    address: str | None = None,
    new_ledger: bool = False,
    on_ready: Callable[[Policy, Identity], None] = lambda *_: None,
    **settings: Any,
) -> None:
    """Serve until stopped or turned away. `settings` are keys of the site's `Policy`."""
    try:
        invite = Token.parse(token) if token else None
        address = address and ":".join(map(str, split_address(address)))
    except ValueError as error:
        raise InputError(str(error)) from None
    if invite and address:
        invite = replace(invite, address=address)
    folder = SiteFolder(state)
    with occupied(folder.path, other_role=COORDINATOR_FILE):
        stored = folder.identity()
        credential = invite or (stored if stored and stored.certificate else None)
        if credential is None:
            raise InputError(f"{folder.path} is not enrolled; give the token from `hushfed invite`")
        policy = folder.propose(**settings)
        read = data_reader(policy)
        with folder.establish(policy, new_ledger=new_ledger) as ledger:
            identity = (
                _enrolled(folder, stored, credential)
                if isinstance(credential, Token)
                else credential
            )
            identity = identity.model_copy(update={"address": address or identity.address})
            identity.check_current()
            folder.claim(new_ledger=new_ledger)
            on_ready(policy, identity)
            guard = Guard(folder.policy, ledger)
            site = Site(
                read,
                guard,
                key=bytes.fromhex(folder.policy().secret),
                identity=load_key(identity.key.encode()),
            )
            serve(client_app(lambda _: site), identity, folder.keep)


def data_reader(policy: Policy, pair: tuple[Any, Any] | None = None) -> Callable[[Study], Records]:
    """Check the policy's data, or else `pair`, now. A table is read again for each new study."""
    if pair is None and policy.data is None:
        raise InputError("name this site's data with --data")
    if pair or is_npz(policy.data) or is_loader(policy.data):
        rows, reader = source_reader(pair or loaded(policy.data))
        _check_size(rows, policy)
        return reader
    source = Source(**policy.model_dump(include={"data", "unit", "decimal", "date_order"}))
    # Taken first, so that an edit made during the check counts as a change.
    checked = _digest(source.data) if source.data.is_file() else b""
    _check_size(read_apart(source)[0], policy)

    def read(study: Study) -> Records:
        # Any change gets the same answer, so the answer says nothing of what the change was.
        if _digest(source.data) != checked:
            raise InputError(f"{source.data} has changed since it was checked; restart `join`")
        rows, records = read_apart(source.model_copy(update={"study": study}))
        if len(records) < rows:
            log.warning("%s rows have no usable label or unit in this study", rows - len(records))
        return records

    return read


def _check_size(rows: int, policy: Policy) -> None:
    log.info("read %s rows of %s", rows, policy.data or "arrays")
    if rows > policy.max_rows:
        raise InputError(
            f"the data has over {policy.max_rows:,} rows. Give a round number above its size as "
            "--max-rows: it is public, and sets the reply clock and the masks' width"
        )


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _enrolled(folder: SiteFolder, stored: Identity | None, token: Token) -> Identity:
    identity = Identity.for_token(token)
    if stored and stored.invite == identity.invite:
        identity = stored
    elif not (stored and stored.certificate):  # a working enrolment stays until it is replaced
        folder.keep(identity)
    if not identity.certificate:
        identity = enrol(identity, token)
        folder.keep(identity)
    return identity

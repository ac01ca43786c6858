"""The long-running site: read the data, enrol, then serve under the policy."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hushfed.client.app import client_app
from hushfed.client.connection import serve
from hushfed.client.guard import Guard
from hushfed.client.proxy import proxy_for
from hushfed.client.publishing import Publisher
from hushfed.client.site import Site
from hushfed.client.source import open_source
from hushfed.client.state.folder import SiteFolder
from hushfed.client.state.identity import Identity, enrol
from hushfed.protos.channel import split_address
from hushfed.protos.keys import load_key
from hushfed.protos.token import Token
from hushfed.task.errors import InputError, Refused
from hushfed.task.state import COORDINATOR_FILE, occupied

log = logging.getLogger("hushfed.site")


def join(
    state: Path,
    token: str | None,
    *,
    address: str | None = None,
    new_ledger: bool = False,
    on_ready: Callable[[SiteFolder, Identity], None] = lambda *_: None,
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
        if proxy := proxy_for(address or credential.address):
            log.info("connecting through %s", proxy)
        policy = folder.propose(**settings)
        source = open_source(policy)
        policy = folder.with_columns(policy, source.outline, listed=bool(settings.get("columns")))
        with folder.establish(policy, new_ledger=new_ledger) as ledger:
            identity = (
                _enrolled(folder, stored, credential)
                if isinstance(credential, Token)
                else credential
            )
            identity = identity.model_copy(update={"address": address or identity.address})
            identity.check_current()
            folder.claim(new_ledger=new_ledger)
            on_ready(folder, identity)
            guard = Guard(folder, ledger)
            site = Site(
                source,
                guard,
                key=bytes.fromhex(folder.policy().secret),
                identity=load_key(identity.key.encode()),
                coordinator=identity.coordinator_fingerprint,
            )

            def welcomed(renewed: Identity, last_receipt: str) -> None:
                folder.keep(renewed)
                guard.check_against(last_receipt, renewed.fingerprint)

            def stop_on_a_fault() -> None:
                if site.fault:
                    raise Refused(
                        "this site has stopped, as it fails without any record: "
                        f"{type(site.fault).__name__}: {site.fault}. Mend that, and start it again"
                    )

            serve(
                client_app(lambda _: site),
                identity,
                terms=lambda: folder.terms().model_dump_json(),
                publisher=Publisher(folder, ledger),
                on_welcome=welcomed,
                after_reply=stop_on_a_fault,
            )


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

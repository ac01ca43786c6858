"""Asking the coordinator for its roster, which `hushfed peers` shows."""

import grpc

from hushfed.client.state.identity import Identity
from hushfed.client.state.peers import Peers
from hushfed.protos.channel import ASK_SECONDS, PROTOCOL
from hushfed.protos.site_pb2 import Hello
from hushfed.protos.site_pb2_grpc import SitesStub
from hushfed.task.errors import InputError, Refused
from hushfed.task.validation import explained


def enrolled_sites(identity: Identity, terms: str) -> Peers:
    """Tell the coordinator this site's terms, and ask which sites it has enrolled."""
    with identity.channel() as channel:
        try:
            found = SitesStub(channel).Roster(
                Hello(protocol=PROTOCOL, terms=terms), timeout=ASK_SECONDS
            )
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise InputError(
                    "the coordinator has no roster to show: upgrade the coordinator"
                ) from None
            raise identity.explained(error) from None
    with explained("the coordinator's roster"):
        peers = Peers(sites=dict(found.fingerprints))
    listed = list(peers.sites.values())
    if peers.sites.get(identity.name) != identity.fingerprint or len(set(listed)) < len(listed):
        raise Refused("the coordinator's roster leaves this site out, or has a site twice")
    return peers

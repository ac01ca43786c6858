"""A site's key and certificate, and how it gets them. The key never leaves the site."""

import time
from datetime import UTC, datetime
from typing import Literal

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import Field

from hushfed.client.proxy import login_refusal, proxy_for, proxy_options
from hushfed.protos.channel import ASK_SECONDS, PROTOCOL, SITE_OPTIONS
from hushfed.protos.keys import certificate_pem, fingerprint, key_pem, load_key, new_key
from hushfed.protos.site_pb2 import EnrolRequest, Welcome
from hushfed.protos.site_pb2_grpc import SitesStub
from hushfed.protos.token import Token
from hushfed.task.errors import InputError, Refused
from hushfed.task.validation import Document

_ENROL_SECONDS = 15  # to wait for a coordinator that is still starting


class Identity(Document):
    """The content of `identity.json`. It has no name or certificate until it is enrolled."""

    format: Literal[1] = 1
    address: str
    authority: str
    invite: str  # the fingerprint of the token that made it
    key: str = Field(repr=False)
    name: str = ""
    certificate: str = ""

    @classmethod
    def for_token(cls, token: Token) -> "Identity":
        return cls(
            address=token.address,
            authority=certificate_pem(token.authority).decode(),
            invite=fingerprint(token.guest.public_key()),
            key=key_pem(new_key()).decode(),
        )

    @property
    def fingerprint(self) -> str:
        return fingerprint(load_key(self.key.encode()).public_key())

    @property
    def coordinator_fingerprint(self) -> str:
        return fingerprint(x509.load_pem_x509_certificate(self.authority.encode()).public_key())

    def channel(self) -> grpc.Channel:
        pems = self.authority, self.key, self.certificate
        return open_channel(self.address, *(pem.encode() for pem in pems))

    def explained(self, error: grpc.RpcError) -> Exception:
        """What to raise when a single call to the coordinator fails."""
        return refusal_in(error) or InputError(
            f"the coordinator does not answer at {self.address}: {error.details()}"
        )

    def check_current(self) -> None:
        if x509.load_pem_x509_certificate(
            self.certificate.encode()
        ).not_valid_after_utc < datetime.now(UTC):
            raise Refused("this site was away until its certificate expired; ask for a new invite")

    def welcomed(self, welcome: Welcome) -> "Identity":
        certificate = x509.load_pem_x509_certificate(welcome.certificate)
        if fingerprint(certificate.public_key()) != self.fingerprint:
            raise ValueError("the certificate is for another key")
        pem = certificate_pem(certificate).decode()
        return self.model_copy(update={"name": welcome.name[:100], "certificate": pem})


def enrol(identity: Identity, token: Token) -> Identity:
    """Safe to repeat with the same identity, should the first answer be lost."""
    if token.guest.not_valid_after_utc < datetime.now(UTC):
        raise Refused("the token has expired; ask for a new invite")
    signing_request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    signed = signing_request.sign(load_key(identity.key.encode()), hashes.SHA256())
    request = EnrolRequest(protocol=PROTOCOL, signing_request=signed.public_bytes(Encoding.DER))
    guest = identity.authority.encode(), key_pem(token.key), certificate_pem(token.guest)
    deadline = time.monotonic() + _ENROL_SECONDS
    with open_channel(token.address, *guest) as channel:
        while True:  # gRPC's own `wait_for_ready` would hide why the connection failed
            try:
                return identity.welcomed(SitesStub(channel).Enrol(request, timeout=ASK_SECONDS))
            except grpc.RpcError as error:
                if refusal := refusal_in(error):
                    raise refusal from None
                if error.code() != grpc.StatusCode.UNAVAILABLE or time.monotonic() > deadline:
                    raise _no_answer(token.address, error) from None
            time.sleep(0.1)


def _no_answer(address: str, error: grpc.RpcError) -> InputError:
    way = f" through {proxy}" if (proxy := proxy_for(address)) else ""
    return InputError(
        f"the coordinator that made this token does not answer at {address}{way}: {error.details()}"
    )


def open_channel(address: str, authority: bytes, key: bytes, certificate: bytes) -> grpc.Channel:
    credentials = grpc.ssl_channel_credentials(authority, key, certificate)
    return grpc.secure_channel(
        f"dns:///{address}", credentials, SITE_OPTIONS + proxy_options(address)
    )


def refusal_in(error: grpc.RpcError) -> Exception | None:
    """What to raise, if trying again cannot help."""
    if error.code() == grpc.StatusCode.PERMISSION_DENIED:
        return Refused(f"the coordinator refused: {error.details()}")
    if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
        return InputError(str(error.details()))
    return login_refusal(str(error.details()))

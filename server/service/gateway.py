"""The sites' port: enrolment and streams, over mutual TLS. A caller is whoever its key says."""

import logging
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from itertools import filterfalse
from typing import Any, cast

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

from hushfed.protos.channel import COORDINATOR_OPTIONS, PROTOCOL, split_address
from hushfed.protos.frames import FrameError
from hushfed.protos.keys import CURVE, certificate_pem, fingerprint, key_pem, new_key
from hushfed.protos.site_pb2 import (
    Budget,
    EnrolledSites,
    EnrolRequest,
    Frame,
    Heard,
    Hello,
    ResultPart,
    ResultRequest,
    Welcome,
)
from hushfed.protos.site_pb2_grpc import SitesServicer, add_SitesServicer_to_server
from hushfed.protos.token import Token
from hushfed.server.grids.network import GrpcGrid, Link
from hushfed.server.service.authority import Authority
from hushfed.server.service.queued_run import QueuedRun
from hushfed.server.service.registry import MAX_SITES, Member, Registry
from hushfed.server.service.terms import LatestReceipts, PublishedBudgets, PublishedTerms
from hushfed.task.errors import InputError, Refused

log = logging.getLogger("hushfed.coordinator")

_DAY = 24 * 3600
_LONGEST_INVITE_HOURS = 24 * 90
_MOST_CALLS = 2 * MAX_SITES + 100


class Gateway(SitesServicer):
    def __init__(self, authority: Authority, registry: Registry, receipts: LatestReceipts) -> None:
        self.terms, self.receipts = PublishedTerms(registry), receipts
        self.authority, self.registry, self.grid = authority, registry, GrpcGrid()
        self.budgets = PublishedBudgets()
        # The queue needs this gateway, so whoever makes both sets this.
        self.find_run: Callable[[str], QueuedRun | None] = lambda _: None
        self._server = grpc.server(
            ThreadPoolExecutor(_MOST_CALLS),
            options=COORDINATOR_OPTIONS,
            maximum_concurrent_rpcs=_MOST_CALLS,
        )
        add_SitesServicer_to_server(self, self._server)
        self._renew_at = 0.0

    def start(self, listen: str) -> int:
        """Returns the port."""
        credentials = grpc.dynamic_ssl_server_credentials(
            self._fresh_certificate(),
            self._renewal,
            require_client_authentication=True,
        )
        try:
            port = self._server.add_secure_port(listen, credentials)
        except RuntimeError:
            raise InputError(
                f"cannot listen on {listen}: it is in use, or not this host's"
            ) from None
        self._server.start()
        return port

    def stop(self) -> None:
        self._server.stop(None).wait()

    def invite(self, name: str, address: str, hours: float) -> str:
        if not 0 < hours <= _LONGEST_INVITE_HOURS:
            raise InputError(f"an invite lasts above 0 and up to {_LONGEST_INVITE_HOURS} hours")
        host, port = split_address(address)
        key = new_key()
        self.registry.invite(name, fingerprint(key.public_key()), 3600 * hours)
        guest = self.authority.for_site(key.public_key(), timedelta(hours=hours))
        log.info("invited %s", name, extra={"site": name})
        return Token(f"{host}:{port}", self.authority.certificate, guest, key).text()

    def revoke(self, name: str) -> None:
        for node in self.registry.revoke(name):
            self.grid.detach(node)
        log.info("revoked %s", name, extra={"site": name})

    def connected(self) -> set[int]:
        """The nodes that have a stream, whether or not they are busy."""
        return {node for node, link in dict(self.grid.links).items() if not link.closed}

    def Enrol(self, request: EnrolRequest, context: grpc.ServicerContext) -> Welcome:
        _check_protocol(request.protocol, context)
        try:
            key = _requested_key(request.signing_request)
            member = self.registry.enrol(fingerprint(_caller(context)), fingerprint(key))
        except Refused as refusal:
            log.warning("refused an enrolment: %s", refusal)
            context.abort(grpc.StatusCode.PERMISSION_DENIED, str(refusal))
        log.info("enrolled %s", member.name, extra={"site": member.name})
        return self._welcome(member, key)

    def Connect(self, incoming: Iterator[Frame], context: grpc.ServicerContext) -> Iterator[Frame]:
        key = _caller(context)
        member = self._member(key, context)
        self._hear(member, hello := next(incoming, Frame()).hello, context)
        self.budgets.note(member.node, hello.budget.text)
        link, site = Link(member.node, context.cancel), {"site": member.name}
        context.add_callback(link.close)
        incoming = filterfalse(partial(self._is_budget, member.node), incoming)
        try:
            self.grid.attach(link)
            self._member(key, context)  # it may have been revoked in the meantime
            log.info("%s connected", member.name, extra=site)
            while context.is_active():
                yield Frame(welcome=self._welcome(member, key))
                yield from _work(link, incoming, until=time.monotonic() + _DAY)
        except FrameError as error:
            log.warning("cut off %s: %s", member.name, error, extra=site)
        except grpc.RpcError:
            pass
        finally:
            link.close()
            log.info("%s disconnected", member.name, extra=site)

    def Roster(self, hello: Hello, context: grpc.ServicerContext) -> EnrolledSites:
        self._hear(self._member(_caller(context), context), hello, context)
        return EnrolledSites(fingerprints={m.name: m.fingerprint for m in self.registry.members()})

    def Publish(self, budget: Budget, context: grpc.ServicerContext) -> Heard:
        node = self._member(_caller(context), context).node
        if node not in self.connected():  # or the Hello of its stream could overwrite this
            context.abort(grpc.StatusCode.UNAVAILABLE, "this site is not connected")
        self.budgets.note(node, budget.text)
        return Heard()

    def Result(self, request: ResultRequest, context: grpc.ServicerContext) -> Iterator[ResultPart]:
        member, run = self._member(_caller(context), context), self.find_run(request.run)
        try:
            # One answer for all three, so that a site cannot learn of runs that left it out.
            if not (run and run.took_part(member.fingerprint)):
                context.abort(
                    grpc.StatusCode.PERMISSION_DENIED,
                    "it has no result of that run for this site: the run is unknown, has no result "
                    "yet, or has no receipt from this site's key",
                )
            for name, content in run.result_parts():
                yield ResultPart(name=name, content=content)
        except (OSError, ValueError):
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "the coordinator's copy is damaged")

    def _is_budget(self, node: int, frame: Frame) -> bool:
        """Take note of a budget, which may come ahead of a reply."""
        if found := frame.HasField("budget"):
            self.budgets.note(node, frame.budget.text)
        return found

    def _hear(self, member: Member, hello: Hello, context: grpc.ServicerContext) -> None:
        _check_protocol(hello.protocol, context)
        self.terms.note(member.node, hello.terms)

    def _member(self, key: CertificatePublicKeyTypes, context: grpc.ServicerContext) -> Member:
        try:
            return self.registry.member(fingerprint(key))
        except Refused as refusal:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, str(refusal))

    def _welcome(self, member: Member, key: CertificatePublicKeyTypes) -> Welcome:
        certificate = certificate_pem(self.authority.for_site(key))
        return Welcome(
            name=member.name, certificate=certificate, receipt=self.receipts.text(member.node)
        )

    def _renewal(self) -> Any:
        """gRPC asks at every handshake, and keeps its certificate on `None`."""
        return self._fresh_certificate() if time.time() > self._renew_at else None

    def _fresh_certificate(self) -> grpc.ServerCertificateConfiguration:
        key, certificate = self.authority.for_server()
        self._renew_at = time.time() + 30 * _DAY
        pair = key_pem(key), certificate_pem(certificate)
        root = certificate_pem(self.authority.certificate)
        return grpc.ssl_server_certificate_configuration([pair], root)


def _work(link: Link, incoming: Iterator[Frame], until: float) -> Iterator[Frame]:
    while not link.closed:
        try:
            delivery = link.deliveries.get(timeout=max(until - time.monotonic(), 0))
        except queue.Empty:
            return
        if delivery:
            yield from delivery.frames
            link.receive(delivery, incoming)
            del delivery  # or an idle site would keep the last model alive
    raise grpc.RpcError


def _caller(context: grpc.ServicerContext) -> CertificatePublicKeyTypes:
    """TLS has checked that our authority issued the certificate, and the caller has its key."""
    (pem,) = cast(list[bytes], context.auth_context()["x509_pem_cert"])
    return x509.load_pem_x509_certificate(pem).public_key()


def _requested_key(signing_request: bytes) -> ec.EllipticCurvePublicKey:
    try:
        request = x509.load_der_x509_csr(signing_request)
        key = request.public_key()
        is_p256 = isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == CURVE.name
        if isinstance(key, ec.EllipticCurvePublicKey) and is_p256 and request.is_signature_valid:
            return key
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    raise Refused("the signing request is not a valid one for a P-256 key")


def _check_protocol(theirs: int, context: grpc.ServicerContext) -> None:
    if theirs != PROTOCOL:
        older = "site" if theirs < PROTOCOL else "coordinator"
        context.abort(
            grpc.StatusCode.FAILED_PRECONDITION,
            f"the site speaks protocol {theirs}, the coordinator {PROTOCOL}: upgrade the {older}",
        )

"""The long-running coordinator: the sites' port, the administration socket, the page, the runs."""

import logging
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc

from hushfed.protos.admin_pb2_grpc import add_AdministrationServicer_to_server
from hushfed.protos.channel import DEFAULT_PORT, MAX_QUERY_FRAME, admin_target, split_address
from hushfed.server.page.app import page_app
from hushfed.server.page.port import open_port, page_names, served
from hushfed.server.service.admin import Administration
from hushfed.server.service.authority import Authority
from hushfed.server.service.gateway import Gateway
from hushfed.server.service.open_files import make_room, shortage
from hushfed.server.service.queue import RunQueue
from hushfed.server.service.registry import MAX_SITES, Registry
from hushfed.server.service.terms import LatestReceipts
from hushfed.task.errors import InputError
from hushfed.task.results.folder import MAX_FILE_BYTES
from hushfed.task.results.report import compile_templates
from hushfed.task.state import COORDINATOR_FILE, SITE_FILE, occupied

log = logging.getLogger("hushfed.coordinator")

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


@dataclass(frozen=True)
class Coordinator:
    gateway: Gateway
    runs: RunQueue
    administration: Administration
    address: str


@contextmanager
def coordinator(
    state: Path,
    listen: str | None,
    address: str | None,
    models: Collection[str] = (),
    page: str | None = "off",
    names: Collection[str] = (),
) -> Iterator[Coordinator]:
    """Serves for as long as the block lasts. Runs go forward only while `runs.work()` is called.

    `page` is where the live page listens: HOST:PORT, "off", or None for the default. It also
    answers to the host `names`.
    """
    names = page_names(names)
    try:
        public = split_address(address) if address else None
        host, port = split_address(listen) if listen else _listen_for(public)
        socket = admin_target(state)
    except ValueError as error:
        raise InputError(str(error)) from None
    with ExitStack() as stack:
        stack.enter_context(occupied(state, other_role=SITE_FILE))
        registry = Registry(state / "sites.json")
        if registry.sites.members and not (state / COORDINATOR_FILE).exists():
            raise InputError(
                f"{state / COORDINATOR_FILE} is missing, and the sites need it: restore it"
            )
        make_room(MAX_SITES)
        if problem := shortage(len(registry.members())):
            log.error("%s", problem)  # it still starts, so that sites can be revoked
        gateway = Gateway(
            Authority(state / COORDINATOR_FILE), registry, LatestReceipts(state / "receipts.json")
        )
        runs = RunQueue(state / "runs", gateway, models)
        gateway.find_run = lambda run: runs.runs.get(run)
        port = gateway.start(f"{host}:{port}")
        stack.callback(gateway.stop)
        public = public or ("localhost" if host in ("0.0.0.0", "[::]") else host, port)
        listen, address = f"{host}:{port}", f"{public[0]}:{public[1]}"

        viewing = open_port(page)
        url = viewing.url if viewing else ""
        administration = Administration(gateway, runs, listen, address, url)
        if viewing:
            app = page_app(administration.overview, runs, [viewing.host, public[0], *names])
            stack.enter_context(served(app, viewing))
        # A submission has a plan, and may have a saved run's parameters.
        options = [("grpc.max_receive_message_length", MAX_QUERY_FRAME + MAX_FILE_BYTES)]
        server = grpc.server(ThreadPoolExecutor(64), options=options)
        add_AdministrationServicer_to_server(administration, server)
        try:
            server.add_insecure_port(socket)
        except RuntimeError:
            raise InputError(
                f"cannot make a Unix socket in {state}, and a coordinator takes its commands "
                "through one. Choose a folder on a local disk with --state, or use the container"
            ) from None
        server.start()
        stack.callback(lambda: server.stop(None).wait())
        log.info("listening on %s; invites name %s", listen, address)
        compile_templates()
        yield Coordinator(gateway, runs, administration, address)


def _listen_for(public: tuple[str, int] | None) -> tuple[str, int]:
    """Only an address for other machines opens the port to them."""
    host, port = public or ("127.0.0.1", DEFAULT_PORT)
    return (host if host in _LOOPBACK else "[::]"), port

"""The live page's port, and the thread that serves it."""

import logging
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import uvicorn
from fastapi import FastAPI

from hushfed.protos.channel import split_address
from hushfed.task.errors import InputError

log = logging.getLogger("hushfed.coordinator")

PAGE_PORT = 7448
_LOOPBACK = "127.0.0.1"
_PARTING_SECONDS = 0.5


@dataclass(frozen=True)
class PagePort:
    listener: socket.socket
    host: str

    @property
    def url(self) -> str:
        host = {"0.0.0.0": _LOOPBACK, "[::]": "[::1]"}.get(self.host, self.host)
        return f"http://{host}:{self.listener.getsockname()[1]}/"


def open_port(address: str | None) -> PagePort | None:
    """An address that was asked for is had or refused. The default never stops a coordinator."""
    if address == "off":
        return None
    if not address:
        return _default()
    try:
        host, port = split_address(address)
    except ValueError:
        host = address
    if host == address:
        raise InputError(f"--page is off or like {_LOOPBACK}:{PAGE_PORT}, not {address!r:.80}")
    try:
        return _bound(host, port)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot serve the page on {address}: {error}") from None


def page_names(given: Iterable[str]) -> list[str]:
    """The hosts in `--page-name`. Each is spelled out: a wildcard would allow DNS rebinding."""
    try:
        return [split_address(name)[0] for name in given]
    except ValueError as error:
        raise InputError(f"--page-name takes one host's name: {error}") from None


def _default() -> PagePort | None:
    with suppress(OSError):
        return _bound(_LOOPBACK, PAGE_PORT)
    try:
        other = _bound(_LOOPBACK, 0)
    except OSError as error:
        log.warning("there is no page, as loopback cannot be used: %s", error)
        return None
    log.warning("port %d is taken, so the page takes another", PAGE_PORT)
    return other


def _bound(host: str, port: int) -> PagePort:
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    return PagePort(socket.create_server((host.strip("[]"), port), family=family), host)


@contextmanager
def served(app: FastAPI, port: PagePort) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",  # the app logs its own failures, in the coordinator's format
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([port.listener],), daemon=True)
    thread.start()
    log.info("the page is at %s", port.url)
    try:
        yield
    finally:
        server.force_exit = server.should_exit = True  # no viewer is waited for
        thread.join(_PARTING_SECONDS)

"""The HTTP proxy, if any, through which a site reaches its coordinator.

gRPC makes the tunnel. Left to itself it reads only lower-case variables, and silently goes round
a proxy whose URL it does not understand.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import quote_from_bytes, unquote_to_bytes, urlsplit

from hushfed.protos.channel import Options, split_address
from hushfed.task.errors import InputError

# In each list, the first that is set counts, even if it is empty.
_PROXY_VARIABLES = "grpc_proxy", "https_proxy", "HTTPS_PROXY", "http_proxy"
_EXCEPTION_VARIABLES = "no_grpc_proxy", "no_proxy", "NO_PROXY"
_LOOPBACK = "localhost", "127.0.0.0/8", "::1"
_URL_FORM = "http://USER:PASSWORD@HOST:PORT"


@dataclass(frozen=True)
class Proxy:
    """A proxy, and the variable that names it. As text it shows no user name or password."""

    variable: str
    address: str
    login: str = field(repr=False)

    def __str__(self) -> str:
        return f"the proxy at {self.address} (from {self.variable})"


def proxy_for(address: str) -> Proxy | None:
    """The proxy that the environment names for a coordinator's address, or None to go direct.

    Raises:
        InputError: If its URL cannot be used.
    """
    host, port = split_address(address)
    variable, url = _first_set(_PROXY_VARIABLES)
    exceptions = _first_set(_EXCEPTION_VARIABLES)[1].replace(",", " ").split()
    if not url or any(_covers(entry.removesuffix(f":{port}"), host) for entry in exceptions):
        return None
    proxy = _parsed(variable, url)
    if _is_loopback(host) and not (proxy and _is_loopback(split_address(proxy.address)[0])):
        return None  # a proxy on another machine would call itself
    if proxy is None:
        raise InputError(
            f"{variable} must be like http://HOST:PORT or {_URL_FORM}, with any / ? or # in the "
            f"password as %2F, %3F or %23. To use no proxy, list {host} in no_proxy"
        )
    return proxy


def proxy_options(address: str) -> Options:
    """The settings that make a channel to this address take `proxy_for`'s way."""
    if proxy := proxy_for(address):
        login = proxy.login and f"{proxy.login}@"
        return [("grpc.http_proxy", f"http://{login}{proxy.address}")]
    return [("grpc.enable_http_proxy", 0)]


def login_refusal(details: str) -> InputError | None:
    """The error for a proxy's status 407, given gRPC's account of a failed connection.

    It is final: trying a wrong password again and again would lock its account.
    """
    if "HTTP proxy returned response code 407" not in details:
        return None
    return InputError(
        "the proxy needs a user name and password, or did not accept these (status 407). Set "
        f"{_first_set(_PROXY_VARIABLES)[0]} to {_URL_FORM}. Only Basic authentication works"
    )


def _first_set(variables: tuple[str, ...]) -> tuple[str, str]:
    name = next((name for name in variables if name in os.environ), variables[0])
    return name, os.environ.get(name, "").strip()


def _parsed(variable: str, url: str) -> Proxy | None:
    with suppress(ValueError):  # its text may quote the password
        parts = urlsplit(url if "://" in url else f"http://{url}")
        login, _, address = parts.netloc.rpartition("@")
        extra = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme == "http" and not extra:
            address = f"{split_address(address)[0]}:{parts.port or 80}"
            return Proxy(variable, address, quote_from_bytes(unquote_to_bytes(login), ":"))
    return None


def _is_loopback(host: str) -> bool:
    return any(_covers(entry, host) for entry in _LOOPBACK)


def _covers(entry: str, host: str) -> bool:
    """Whether `entry` is `*`, the host, a domain above it, or a network that holds it."""
    with suppress(ValueError):
        return ip_address(host.strip("[]")) in ip_network(entry.strip("[]"), strict=False)
    return entry == "*" or f".{host}".lower().endswith(f".{entry.lstrip('*.')}".lower())

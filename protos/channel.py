"""Settings that both ends of a site's connection share."""

import os
import re
from pathlib import Path
from urllib.parse import quote

PROTOCOL = 2
DEFAULT_PORT = 7447
# Sites check this name against their own coordinator's authority, so its address may change.
COORDINATOR_NAME = "coordinator.hushfed.invalid"
CONNECT_SECONDS = 30  # a proxy may take 20 to open its tunnel, and TLS comes after that
ASK_SECONDS = CONNECT_SECONDS + 15  # for a call that must first connect

# A small body goes whole in its header's frame, to save time. A large one follows it in chunks,
# which are short because a few copies of one are in memory for every site at once.
SMALL_BODY_BYTES = 512 << 10
CHUNK_BYTES = 256 << 10
MAX_QUERY_FRAME = 32 << 20  # a query's header holds the plan and the encoding
MAX_REPLY_FRAME = SMALL_BODY_BYTES + (64 << 10)

_LONGEST_SOCKET_PATH = 103

Options = list[tuple[str, int | str]]

# A ping waits behind all that was sent before it. A fixed window bounds that, whatever the size of
# the message or of the buffers on the path, so a slow link answers in time. A silent one is given
# up after the timeout and at most two intervals.
_KEEPALIVE: Options = [
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", SMALL_BODY_BYTES),
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 40_000),
    ("grpc.http2.ping_timeout_ms", 40_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]

SITE_OPTIONS: Options = [
    *_KEEPALIVE,
    ("grpc.max_receive_message_length", MAX_QUERY_FRAME),
    ("grpc.ssl_target_name_override", COORDINATOR_NAME),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.min_reconnect_backoff_ms", 1000 * CONNECT_SECONDS),  # despite its name, a timeout
]

COORDINATOR_OPTIONS: Options = [
    *_KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.max_receive_message_length", MAX_REPLY_FRAME),
    ("grpc.max_concurrent_streams", 4),
    ("grpc.so_reuseport", 0),  # or a second coordinator could share the port unnoticed
    # No compression: it could inflate a frame, and a size would tell of the content.
    ("grpc.compression_enabled_algorithms_bitset", 1),
]


def split_address(address: str) -> tuple[str, int]:
    """The host and port of `HOST[:PORT]`, or a `ValueError`."""
    found = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]{1,253})(?::(\d{1,5}))?", address, re.ASCII)
    if not found or int(found[2] or 0) > 65535:
        raise ValueError(f"{address!r:.80} is not an address like hub.example.org:{DEFAULT_PORT}")
    return found[1], int(found[2] or DEFAULT_PORT)


def admin_target(state: Path) -> str:
    path = os.fsencode(state.resolve() / "admin.sock")
    if len(path) > _LONGEST_SOCKET_PATH:
        raise ValueError(f"the path of {state} is too long to hold a socket; choose a shorter one")
    return f"unix:{quote(path)}"

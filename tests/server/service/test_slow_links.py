"""A site behind a 500 kbit/s link. The link and the pings' timers both run `SPEED` times faster."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from harness.cluster import Cluster
from harness.slow_link import SlowLink

from hushfed.client import connection
from hushfed.client.state import identity as site_end
from hushfed.protos.flower import COORDINATOR_NODE, FIRST_SITE_NODE, received
from hushfed.protos.token import Token
from hushfed.protos.vectors import pack, unpack
from hushfed.server.service import gateway
from hushfed.server.service.coordinator import coordinator

SPEED = int(os.environ.get("HUSHFED_LINK_SPEED", "16"))
STALL = 10  # real seconds that a busy machine may add; an unscaled timer would add far more
MEGABYTE = 125_000  # of float64


class Lost(Exception):
    pass


def faster(options):
    return [(k, v // SPEED if "_ms" in k and "backoff" not in k else v) for k, v in options]


def resize(message, _):
    """Replies with as many numbers as the query's first one says."""
    size = int(unpack(message.content["numbers"])[0])
    return Message(RecordDict({"numbers": pack(np.arange(size, dtype=float))}), reply_to=message)


@pytest.fixture
def linked(tmp_path_factory, monkeypatch):
    """The coordinator, the link, and a future for the time at which the site finds it lost."""

    def give_up(*_):
        raise Lost

    def site():
        with suppress(Lost):
            connection.serve(app, identity.model_copy(update={"address": link.address}))
        return time.monotonic()

    monkeypatch.setattr(site_end, "SITE_OPTIONS", faster(site_end.SITE_OPTIONS))
    monkeypatch.setattr(gateway, "COORDINATOR_OPTIONS", faster(gateway.COORDINATOR_OPTIONS))
    monkeypatch.setattr(connection.log, "warning", give_up)
    (app := ClientApp()).query()(resize)
    with (
        ThreadPoolExecutor(1) as pool,
        coordinator(tmp_path_factory.mktemp("hub"), "127.0.0.1:0", None) as hub,
        SlowLink(hub.address, 500_000 * SPEED) as link,
    ):
        token = Token.parse(hub.gateway.invite("north", hub.address, 1))
        identity = site_end.enrol(site_end.Identity.for_token(token), token)
        lost = pool.submit(site)
        Cluster.until(hub.gateway.connected)
        yield hub, link, lost
        link.dead = False
        hub.gateway.stop()


def ask(hub, sent, wanted):
    content = RecordDict({"numbers": pack(np.full(sent, float(wanted)))})
    query = received(content, "query", "", COORDINATOR_NODE, FIRST_SITE_NODE)
    return list(hub.gateway.grid.send_and_receive([query], timeout=600 / SPEED))


@pytest.mark.long(after=1)
@pytest.mark.parametrize(
    ("sent", "wanted"),
    [(1, MEGABYTE), (MEGABYTE, 1), (1, 4 * MEGABYTE), (4 * MEGABYTE, 1)],
    ids=["1 MB reply", "1 MB query", "4 MB reply", "4 MB query"],  # 4 MB take over a minute
)
def test_a_large_message_arrives(linked, sent, wanted):
    hub, _, lost = linked
    (reply,) = ask(hub, sent, wanted)
    assert np.array_equal(unpack(reply.content["numbers"]), np.arange(wanted))
    assert not lost.done()


@pytest.mark.long(after=1)
@pytest.mark.parametrize("busy", [False, True], ids=["idle", "in mid-reply"])
def test_a_dead_link_is_noticed_at_both_ends_within_a_minute(linked, busy):
    hub, link, lost = linked
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(ask, hub, 1, 4 * MEGABYTE if busy else 1)
        if not busy:
            asked.result()
        time.sleep(12 / SPEED)
        link.dead, cut = True, time.monotonic()
        Cluster.until(lambda: not hub.gateway.connected())
        seconds = [SPEED * (at - cut) for at in (time.monotonic(), lost.result(120))]
        print(f"noticed after {seconds} seconds")
        assert max(seconds) < 60 + STALL * SPEED
        assert len(asked.result()) == (0 if busy else 1)
    for timers in map(dict, (site_end.SITE_OPTIONS, gateway.COORDINATOR_OPTIONS)):
        timeout = max(timers["grpc.keepalive_timeout_ms"], timers["grpc.http2.ping_timeout_ms"])
        assert SPEED * (2 * timers["grpc.keepalive_time_ms"] + timeout) < 60_000

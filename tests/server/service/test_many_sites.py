"""A coordinator whose soft limit on open files is the usual 1,024."""

import asyncio

import grpc
import pytest
from harness.cluster import HUB
from harness.viewer import get
from support import hushfed

from hushfed.protos.channel import PROTOCOL, SITE_OPTIONS
from hushfed.protos.flower import FIRST_SITE_NODE
from hushfed.protos.keys import certificate_pem, fingerprint, key_pem, new_key
from hushfed.protos.site_pb2 import Frame, Hello
from hushfed.protos.site_pb2_grpc import SitesStub
from hushfed.server.service.authority import Authority
from hushfed.server.service.open_files import make_room
from hushfed.server.service.registry import MAX_SITES, Member, SiteList
from hushfed.task.state import COORDINATOR_FILE, write_document

resource = pytest.importorskip("resource")


def enrolled(cluster, count):
    """Each site's credentials. Enrolling them one by one would take most of the test's time."""
    (state := cluster.root / HUB).mkdir()
    authority, keys = Authority(state / COORDINATOR_FILE), [new_key() for _ in range(count)]
    members = [
        Member(name=f"s{n}", node=FIRST_SITE_NODE + n, fingerprint=fingerprint(key), guest="")
        for n, key in enumerate(key.public_key() for key in keys)
    ]
    write_document(state / "sites.json", SiteList(members=members))
    root = certificate_pem(authority.certificate)
    return [
        grpc.ssl_channel_credentials(
            root, key_pem(key), certificate_pem(authority.for_site(key.public_key()))
        )
        for key in keys
    ]


def start(cluster, limit):
    cluster.prefixes[HUB] = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh"]
    cluster.start()


@pytest.mark.long
def test_a_thousand_sites_connect_and_leave_files_to_spare(cluster):
    if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048:
        pytest.skip("the hard limit on open files is below 2,048")
    make_room(MAX_SITES)  # for this end of the connections
    credentials = enrolled(cluster, MAX_SITES)
    start(cluster, "-Sn 1024")

    async def connect(channel, turns):
        async with turns:
            call = SitesStub(channel).Connect()
            await call.write(Frame(hello=Hello(protocol=PROTOCOL)))
            assert (await call.read()).welcome.name
            return call

    async def crowd():
        # Some sites connect again, while their older connections are still open.
        everyone = [*credentials, *credentials[:50]]
        channels = [grpc.aio.secure_channel(cluster.address, c, SITE_OPTIONS) for c in everyone]
        turns = asyncio.Semaphore(20)
        try:
            calls = await asyncio.gather(*(connect(channel, turns) for channel in channels))
            now = await asyncio.to_thread(cluster.overview)
            page = await asyncio.to_thread(get, now.page)
            return len(calls), now.connected, page.text
        finally:
            await asyncio.gather(*(channel.close() for channel in channels))

    calls, connected, page = asyncio.run(crowd())
    assert (calls, connected) == (1050, 1000)
    assert "1,000 of 1,000" in page


def test_a_hard_limit_that_is_too_low_is_named(cluster):
    enrolled(cluster, 70)
    start(cluster, "-n 128")
    assert "70 sites need 134 open files, and the system allows" in cluster.log(HUB)
    done = hushfed("invite", "another", "--state", cluster.root / HUB, expect=2)
    assert "the coordinator 128. Raise its hard limit" in done.stderr

"""A site behind a real proxy. The proxy and the coordinator are both on loopback."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.proxy import Proxy
from support import hushfed

from hushfed.client.connection import serve
from hushfed.client.enrolled import enrolled_sites
from hushfed.client.proxy import proxy_for
from hushfed.client.state import identity as site_end
from hushfed.protos.token import Token
from hushfed.server.service.coordinator import coordinator
from hushfed.task.errors import InputError
from hushfed.task.protocol.roster import SiteTerms

LOGIN, IN_URL = "WARD\\nurse:p@ss/w:rd", "WARD%5Cnurse:p@ss%2Fw:rd"
TERMS = SiteTerms().model_dump_json()


class Connected(Exception):
    pass


@pytest.fixture(autouse=True)
def no_other_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def hub(tmp_path_factory):
    with coordinator(tmp_path_factory.mktemp("hub"), "127.0.0.1:0", None) as running:
        yield running


def enrolled(hub, name="north"):
    token = Token.parse(hub.gateway.invite(name, hub.address, 1))
    return site_end.enrol(site_end.Identity.for_token(token), token)


def connect(identity):
    def welcomed(*_):
        raise Connected

    with pytest.raises(Connected):
        serve(None, identity, on_welcome=welcomed)


def test_a_study_runs_through_a_proxy_that_needs_a_password(cluster, monkeypatch):
    cluster.start()
    with Proxy(cluster.address, login=LOGIN) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://{IN_URL}@{proxy.address}")
        cluster.start("north")
        cluster.reaches(cluster.submit(rounds=3), "finished")
    assert set(proxy.asked) == {cluster.address}
    assert len(proxy.greetings) >= 2, "to enrol, and to serve"
    assert all(b"coordinator.hushfed.invalid" in hello for hello in proxy.greetings)
    assert f"the proxy at {proxy.address} (from HTTPS_PROXY)" in cluster.log("north")
    assert "nurse" not in cluster.log("north")


@pytest.mark.parametrize(
    ("variables", "used"),
    [
        ({"https_proxy": "http://{}/"}, True),
        ({"HTTPS_PROXY": "{}"}, True),
        ({"http_proxy": "http://{}"}, True),
        ({"HTTPS_PROXY": "http://{}", "NO_PROXY": "example.org, 10.0.0.0/8"}, True),
        ({"HTTPS_PROXY": "http://{}", "NO_PROXY": "example.org, 127.0.0.1"}, False),
        ({"https_proxy": "http://{}", "NO_PROXY": "*"}, False),
        ({"HTTPS_PROXY": "http://{}", "no_proxy": "127.0.0.0/8"}, False),
        ({"HTTPS_PROXY": "http://{}", "https_proxy": ""}, False),
    ],
)
def test_which_variables_count(hub, monkeypatch, variables, used):
    with Proxy(hub.address) as proxy:
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(proxy.address))
        connect(enrolled(hub))
    assert proxy.asked == [hub.address] * 2 * used


@pytest.mark.parametrize(
    ("address", "exceptions", "used"),
    [
        ("hub.example.org", "example.org", False),
        ("hub.example.org", ".EXAMPLE.org", False),
        ("hub.example.org", "*.example.org", False),
        ("hub.example.org", "hub.example.org:7447", False),
        ("hub.example.org", "hub.example.org:443,ample.org", True),
        ("[2001:db8::1]:443", "2001:db8::/32", False),
        ("localhost", "", False),
        ("127.0.0.1", "", False),
        ("[::1]", "", False),
    ],
)
def test_which_addresses_are_exceptions(monkeypatch, address, exceptions, used):
    """Nothing is dialled."""
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example.org:3128")
    monkeypatch.setenv("NO_PROXY", exceptions)
    assert bool(proxy_for(address)) == used


@pytest.mark.parametrize(
    "url",
    ["socks5://a:secret@proxy:1", "https://proxy", "http://a:secret/x@proxy", "http://[secret"],
)
def test_a_proxy_that_cannot_be_used_is_not_gone_round(monkeypatch, url):
    monkeypatch.setenv("HTTPS_PROXY", url)
    with pytest.raises(InputError, match="HTTPS_PROXY must be like http://") as error:
        proxy_for("hub.example.org")
    assert "secret" not in str(error.value)


def test_a_wrong_password_is_reported_and_tried_once(hub, monkeypatch, tmp_path):
    identity = enrolled(hub)
    (tmp_path / "a.csv").write_text("x,y\n1,no\n2,yes\n", "utf-8")
    token = hub.gateway.invite("coast", hub.address, 1)
    with Proxy(hub.address, login=LOGIN) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://nurse:guess@{proxy.address}")
        terms = "--data", "a.csv", "--max-epsilon", 1, "--state", "site"
        said = hushfed("join", token, *terms, cwd=tmp_path, expect=2).stderr
        with pytest.raises(InputError, match="status 407"):
            serve(None, identity)
        with pytest.raises(InputError, match="status 407"):
            enrolled_sites(identity, TERMS)
    assert "(status 407). Set HTTPS_PROXY" in said
    assert "guess" not in said
    assert len(proxy.asked) == 3


def test_another_refusal_names_the_proxy_and_its_status(hub, monkeypatch):
    monkeypatch.setattr(site_end, "_ENROL_SECONDS", 0.2)
    with Proxy(hub.address, status=403) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        with pytest.raises(InputError, match=f"through the proxy at {proxy.address}.* 403"):
            enrolled(hub)


@pytest.mark.long
def test_a_proxy_may_take_20_seconds(hub, monkeypatch):
    identity, started = enrolled(hub), time.monotonic()
    with Proxy(hub.address, delay=20) as proxy, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        serving, enrolling = pool.submit(connect, identity), pool.submit(enrolled, hub, "coast")
        assert "north" in enrolled_sites(identity, TERMS).sites
        assert enrolling.result().name == "coast"
        serving.result()
    assert time.monotonic() - started > 20
    assert len(proxy.asked) == 3, "none gave up and tried again"

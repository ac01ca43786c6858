"""The live page and the metrics of a real coordinator, in Chromium and over plain HTTP."""

import json
import socket
import time
from itertools import product
from urllib.parse import urlsplit

import pytest
from harness.cluster import HUB, Cluster
from harness.viewer import colour, get, row
from prometheus_client.parser import text_string_to_metric_families
from support import hushfed, hushfed_json

from hushfed.protos.admin_pb2 import InviteRequest
from hushfed.server.page import port as page_server
from hushfed.server.service.coordinator import coordinator
from hushfed.task.errors import InputError

MARKUP = '<img src=x onerror="document.title=1"> & \\ {{7+7}}'
LONGEST = "w" * 64


@pytest.fixture(scope="module")
def cluster():
    """Two sites, an invited one, and a finished run."""
    with Cluster() as started:
        started.start("north", MARKUP)
        with started.administration() as hub:
            hub.Invite(InviteRequest(name=LONGEST, hours=1))
        started.url, started.first = (
            started.overview().page,
            started.submit(min_sites=2, title=MARKUP),
        )
        started.reaches(started.first, "finished")
        yield started


@pytest.fixture
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("hub")  # short enough for a socket


def test_it_shows_sites_runs_and_the_report_and_loads_nothing_else(cluster, page, expect):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(cluster.url)

    expect(page.locator("#sites tbody th")).to_have_text([MARKUP, "north", LONGEST])
    expect(page.locator("#sites .state")).to_have_text(["connected", "connected", "invited"])
    expect(page.locator("#run h3")).to_have_text(MARKUP)
    assert page.locator("img").count() == 0
    expect(row(page, "runs", cluster.first)).to_contain_text("10 of 10")

    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    cells = row(page, "runs", cluster.first).locator("th, td").all()
    assert min(cell.bounding_box()["width"] for cell in cells) > 120

    row(page, "runs", cluster.first).get_by_role("link", name="Report").click()
    expect(page.locator("body")).to_contain_text(MARKUP)
    assert get(page.url).text == (cluster.folder(cluster.first) / "result/report.html").read_text()
    assert [url for url in requests if not url.startswith((cluster.url, "data:"))] == []
    assert complaints == []


def test_it_follows_dark_mode_on_screen_and_stays_legible(cluster, page):
    page.goto(cluster.url)
    for media, scheme in product(("screen", "print"), ("light", "dark")):
        page.emulate_media(media=media, color_scheme=scheme)
        paper = luminance(page, ":root", "backgroundColor")
        assert (paper < 0.1) == ((media, scheme) == ("screen", "dark"))
        inks = [(text, "color") for text in ("h1", "#address", "#runs a", "#live")]
        inks += [("#plot text", "fill"), ("#plot .now", "fill"), ("#plot polyline", "stroke")]
        for ink in inks:
            darker, lighter = sorted([paper, luminance(page, *ink)])
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, ink  # WCAG's level AA


def luminance(page, selector, style):
    """As WCAG 2 defines it."""
    levels = [level / 255 for level in colour(page.locator(selector).first, style)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in levels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_the_browser_would_run_no_markup_that_got_in(cluster, page):
    page.goto(cluster.url)
    blocked = page.evaluate(
        """() => new Promise(resolve => {
            document.addEventListener("securitypolicyviolation", e => resolve(e.blockedURI));
            const script = document.createElement("script");
            script.textContent = "window.ran = true";
            document.body.append(script);
            if (window.ran) resolve("it ran");
        })"""
    )
    assert blocked == "inline"


def test_the_metrics_say_what_status_says_and_no_more(cluster):
    status = hushfed_json("status", "--state", cluster.root / HUB)
    families = text_string_to_metric_families(get(status["page"] + "metrics").text)
    found = {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }
    expected = {("hushfed_site_state", site["name"], site["state"]): 1 for site in status["sites"]}
    for run in status["runs"]:
        expected["hushfed_run_state", run["id"], run["state"]] = 1
        for name in ("round", "rounds", "epsilon", "planned_epsilon", "delta"):
            expected[f"hushfed_run_{name}", run["id"]] = run[name]
    assert found == expected
    assert ("hushfed_site_state", MARKUP, "connected") in found


@pytest.mark.parametrize(
    ("host", "status"),
    [(host, 200) for host in ("localhost:9000", "LOCALHOST", "127.0.0.1", "[::1]:7448")]
    + [(host, 421) for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org")]
    + [(host, 421) for host in ("", "localhost:x", "localhost@example.org", "[::1")],
)
def test_a_foreign_host_name_is_refused(cluster, host, status):
    for path in ("", "metrics", f"runs/{cluster.first}/report.html"):
        response = get(cluster.url + path, Host=host)
        assert (response.status, "north" in response.text) == (status, status == 200)


def test_it_is_read_only_and_serves_no_other_file(cluster):
    for method in ("POST", "PUT", "DELETE", "PATCH", "OPTIONS"):
        assert get(cluster.url, method).status == 405
    others = ["docs", "redoc", "openapi.json", "?run=none", "runs/../report.html"]
    others += [f"runs/{cluster.first}/{name}" for name in ("model.safetensors", "../plan.json")]
    for path in others:
        response = get(cluster.url + path)
        assert response.status == 404
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_a_stalled_viewer_does_not_hold_up_a_stop():
    with Cluster() as cluster:
        cluster.start()
        url = cluster.overview().page
        assert urlsplit(url).hostname == "127.0.0.1"
        assert url in cluster.log(HUB)
        assert url in hushfed("status", "--state", cluster.root / HUB).stdout
        address = "127.0.0.1", urlsplit(url).port
        with socket.create_connection(address) as stalled, socket.create_connection(address) as bad:
            stalled.sendall(b"GET / HTTP/1.1\r\nHost: local")
            bad.sendall(b"nonsense\r\n\r\n")
            assert b" 400 " in bad.recv(100)
            began = time.monotonic()
            cluster.processes[HUB].terminate()
            assert cluster.exit_code(HUB) == 0
            assert time.monotonic() - began < 10  # the grace that Docker gives by default
        levels = {json.loads(line)["level"] for line in cluster.log(HUB).splitlines()}
        assert levels <= {"info", "warning"}


def test_only_the_default_port_gives_way(state, monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = holder.getsockname()[1]
        monkeypatch.setattr(page_server, "PAGE_PORT", taken)
        with coordinator(state, "127.0.0.1:0", None, page=None) as hub:
            url = hub.administration.overview().page
            assert urlsplit(url).port != taken
            assert get(url).status == 200
        assert f"port {taken} is taken" in caplog.text
        with (
            pytest.raises(InputError, match=f"cannot serve the page on 127.0.0.1:{taken}"),
            coordinator(state, "127.0.0.1:0", None, page=f"127.0.0.1:{taken}"),
        ):
            pass
    with coordinator(state, "127.0.0.1:0", "hub.example.org", page=None) as hub:
        assert hub.administration.overview().page == f"http://127.0.0.1:{taken}/"
        assert get(f"http://127.0.0.1:{taken}/", Host=f"hub.example.org:{taken}").status == 200


def test_it_answers_to_a_name_that_it_was_given_and_to_none_like_it(state):
    with coordinator(state, "127.0.0.1:0", None, page="127.0.0.1:0", names=["Hub:80"]) as hub:
        url = hub.administration.overview().page + "metrics"
        hosts = "hub:7448", "hub.example.org", "a.hub", "coordinator"
        assert [get(url, Host=host).status for host in hosts] == [200, 421, 421, 421]
    for name in ("*", "*.example.org", "a,b", ""):
        with pytest.raises(InputError, match="--page-name takes one host"):
            page_server.page_names([name])


def test_the_page_can_be_turned_off():
    psutil = pytest.importorskip("psutil")
    with Cluster() as cluster:
        cluster.spawn(HUB, "coordinator", "--listen", cluster.address, "--page", "off")
        assert cluster.overview().page == ""
        sockets = psutil.Process(cluster.processes[HUB].pid).net_connections("tcp")
        assert [found.laddr.port for found in sockets] == [
            int(cluster.overview().listen.split(":")[1])
        ]


@pytest.mark.parametrize("address", ["0", "7448", "localhost", ":7448", "127.0.0.1:70000", "on"])
def test_a_bad_address_is_named(address):
    with pytest.raises(InputError, match=f"--page is off or like .*, not '{address}'"):
        page_server.open_port(address)

"""What a coordinator shows of its sites: their budgets, and how many there are."""

import re
import time

import grpc
import pytest
from harness.cluster import HUB
from harness.viewer import get
from support import hushfed, hushfed_json, study

from hushfed.protos.admin_pb2 import InviteRequest, SiteName
from hushfed.protos.channel import admin_target
from hushfed.server.service.coordinator import coordinator
from hushfed.task.study.file import study_toml


def at(cluster, name, *arguments, run=hushfed_json, **keywords):
    return run(*arguments, "--state", cluster.root / name, cwd=cluster.root, **keywords)


def shown(cluster, key):
    return {site["name"]: site[key] for site in at(cluster, HUB, "sites", "study.toml")["sites"]}


def test_the_budgets_shown_are_current_and_are_the_sites_own_verdicts(cluster):
    caps = {"ample": 3, "exact": 1, "small": 0.5, "quiet": 3}
    cluster.start(*caps, cap=caps)
    cluster.kill("quiet")
    cluster.spawn("quiet", "join", "--no-publish-budget")
    cluster.until(lambda: cluster.log("quiet").count("connected to") == 2)
    (cluster.root / "study.toml").write_text(study_toml(study()))
    expected = {"ample": "yes", "exact": "alone", "small": "no", "quiet": None}
    assert shown(cluster, "fits") == expected
    planned = at(cluster, HUB, "plan", "study.toml")["site_budgets"]
    assert {site["name"]: site["fits"] for site in planned} == expected
    for command in ("sites", "plan"):
        table = at(cluster, HUB, command, "study.toml", run=hushfed).stdout
        assert re.search("exact +connected +100% +yes, as its only run", table)
        assert re.search("quiet +connected +not published +unknown", table)

    done = at(cluster, HUB, "train", "study.toml", run=hushfed)
    assert "Expect a refusal from small:" in done.stderr
    assert "will use all of exact's budget" in done.stderr
    left = {s.name: s.share_left for s in cluster.overview().sites if s.HasField("share_left")}
    assert {name for name in caps if cluster.entries(name)} == {"ample", "exact", "quiet"}
    assert left == {name: pytest.approx(at(cluster, name, "budget")["share_left"]) for name in left}
    assert (0 < left["ample"] < 1, left["exact"], left["small"]) == (True, 0, 1)
    assert shown(cluster, "fits") == expected | {"exact": "no"}

    raised = at(cluster, "exact", "budget", "--max-epsilon", 4)["share_left"]
    cluster.until(lambda: shown(cluster, "fits")["exact"] == "yes")
    assert shown(cluster, "share_left")["exact"] == pytest.approx(raised)

    cluster.kill("ample")
    cluster.until(lambda: "ample" not in cluster.connected())
    assert shown(cluster, "share_left")["ample"] is None
    cluster.restart("quiet")
    cluster.restart(HUB)
    cluster.until(lambda: cluster.connected() == {"exact", "small", "quiet"})
    assert shown(cluster, "fits") == expected | {"exact": "yes", "ample": None}

    cluster.kill(HUB)
    began = time.monotonic()
    done = at(cluster, HUB, "plan", "study.toml", "--json", run=hushfed)
    assert time.monotonic() - began < 8
    assert "No coordinator is running" in done.stderr
    assert '"site_budgets": null' in done.stdout


def check_views(cluster, states, connected, enrolled):
    status = at(cluster, HUB, "status")
    page, metrics = (get(status["page"] + path).text for path in ("", "metrics"))
    for listing in (status, at(cluster, HUB, "sites")):
        assert {site["name"]: site["state"] for site in listing["sites"]} == states
    assert dict(re.findall(r'<bdi>(\w+)</bdi></th><td><span class="state (\w+)', page)) == states
    assert dict(re.findall(r'hushfed_site_state{site="(\w+)",state="(\w+)', metrics)) == states
    assert f"Sites connected</dt><dd>{connected} of {enrolled}<" in page
    said = at(cluster, HUB, "status", run=hushfed).stdout
    assert f": {connected} of {enrolled} sites connected" in said
    invited = "invited" in states.values()
    assert ("1 yet to enrol" in said, "Yet to enrol</dt><dd>1<" in page) == (invited, invited)
    return said, page


@pytest.mark.long
def test_every_view_counts_the_sites_alike_and_prints_one_epsilon(cluster):
    cluster.start("a", "b", "c")
    at(cluster, HUB, "revoke", "c")
    both = {"a": "connected", "b": "connected"}
    check_views(cluster, both | {"c": "revoked"}, 2, 2)
    token = at(cluster, HUB, "invite", "c")["token"]
    check_views(cluster, both | {"c": "invited"}, 2, 2)
    assert cluster.exit_code("c") == 3
    cluster.spawn("c", "join", token)
    cluster.until(lambda: "c" in cluster.connected())
    cluster.kill("b")
    cluster.until(lambda: "b" not in cluster.connected())

    cluster.hold("a", 8)
    run = cluster.submit(rounds=20, epsilon=0.7777, min_sites=2)
    cluster.until(lambda: cluster.made("a") == 8)
    said, page = check_views(cluster, {"a": "connected", "b": "offline", "c": "connected"}, 2, 3)
    spent, planned = re.search(
        rf"{run}\n  running, round \d+ of 20, ε spent (\S+) of (\S+)", said
    ).groups()
    assert 0 <= float(spent) - cluster.status(run).epsilon < 1e-4
    assert page.count(f">{spent} of {planned}<") == 2


@pytest.mark.parametrize(("method", "kind"), [("Invite", InviteRequest), ("Revoke", SiteName)])
def test_a_name_that_is_not_utf_8_is_turned_away(tmp_path_factory, method, kind):
    state = tmp_path_factory.mktemp("hub")
    garbled = kind(name="caf?").SerializeToString().replace(b"?", b"\xe9")
    with (
        coordinator(state, "127.0.0.1:0", None) as hub,
        grpc.insecure_channel(admin_target(state)) as channel,
    ):
        with pytest.raises(ValueError, match="printable"):
            hub.gateway.invite("caf\udce9", hub.address, 1)
        with pytest.raises(ValueError, match=r"no site named 'caf\\udce9'"):
            hub.gateway.revoke("caf\udce9")
        with pytest.raises(grpc.RpcError):
            channel.unary_unary(f"/hushfed.v1.Administration/{method}")(garbled)
        assert not hub.administration.overview().sites

"""A link that goes silent, between two network namespaces that reach nothing else."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from harness.cluster import HUB
from support import attempts_before_rounds, study

# Loopback addresses, which only these two namespaces route over their link.
ADDRESSES = {HUB: "127.9.0.1", "north": "127.9.0.2"}


def ip(words, *more):
    subprocess.run(["ip", *words.split(), *more], check=True, capture_output=True, text=True)


@pytest.fixture
def namespaces():
    if not shutil.which("ip") or os.geteuid():
        pytest.skip("network namespaces need root and iproute2's `ip`")
    names = {name: f"hushfed-{os.getpid()}-{name}" for name in ADDRESSES}
    with ExitStack() as stack:
        try:
            for space in names.values():
                ip(f"netns add {space}")
                stack.callback(ip, f"netns delete {space}")
            ip(f"-n {names[HUB]} link add wire type veth peer name wire netns {names['north']}")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces here: {error.stderr}")
        for name, space in names.items():
            ip(f"netns exec {space} sh -c", "echo 1 >/proc/sys/net/ipv4/conf/wire/route_localnet")
            ip(f"-n {space} address add {ADDRESSES[name]}/24 dev wire scope global")
            ip(f"-n {space} link set wire up")
        yield names


@pytest.mark.long
def test_a_cut_link_is_noticed_at_both_ends_and_heals(namespaces, cluster):
    cluster.prefixes = {name: ["ip", "netns", "exec", space] for name, space in namespaces.items()}
    cluster.address = f"{ADDRESSES[HUB]}:0"
    cluster.start("north")
    assert "there is no page" in cluster.log(HUB)  # these namespaces have no 127.0.0.1
    cluster.hold("north", held := attempts_before_rounds(study()) + 9)
    run = cluster.submit(rounds=30)
    cluster.until(lambda: cluster.made("north") == held)

    ip(f"-n {namespaces[HUB]} link set wire down")
    cluster.let_go("north")
    cluster.reaches(run, "waiting", saying="north: offline")  # long before the round's deadline
    cluster.until(lambda: "no connection" in cluster.log("north"))
    assert len(cluster.entries(HUB)) == held

    ip(f"-n {namespaces[HUB]} link set wire up")
    cluster.reaches(run, "finished")
    assert [r["absent"] for r in cluster.record(run)["history"] if r["absent"]] == [["north"]]
    assert cluster.entries("north") == cluster.entries(HUB)

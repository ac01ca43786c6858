"""The container files and the workflow are valid, and ask an engine for the right things."""

import re

import pytest
from containers.files import DEMO, REAL, ROOT, SITES, commands, manual_site, project, tool


@pytest.fixture(scope="module")
def real():
    return project(REAL, HUSHFED_ADDRESS="hub.example.org:443", HUSHFED_PORT="443")


@pytest.fixture(scope="module")
def demo():
    return project(DEMO)


@pytest.fixture
def services(real, demo):
    return [*real["services"].items(), *demo["services"].items()]


@pytest.mark.parametrize(
    "command",
    [
        "hadolint Dockerfile",
        "actionlint .github/workflows/ci.yml",
        "shellcheck .ci/run tests/containers/make-base.sh",
    ],
)
def test_a_linter_finds_nothing(command):
    assert tool(*command.split()) == ""


def test_only_the_sites_port_is_open_to_other_machines(real, services):
    assert [
        (name, port.get("host_ip"), port["published"], port["target"])
        for name, service in services
        for port in service.get("ports", ())
    ] == [
        ("coordinator", None, "443", 7447),
        ("coordinator", "127.0.0.1", "7448", 7448),
        ("demo-coordinator", "127.0.0.1", "7449", 7448),
    ]
    coordinator = real["services"]["coordinator"]
    assert coordinator["environment"]["HUSHFED_ADDRESS"] == "hub.example.org:443"
    assert coordinator["restart"] == "unless-stopped"


def test_every_service_is_confined_in_a_way_that_podman_and_selinux_accept(services):
    for name, service in services:
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        powers = service.get("user"), service.get("network_mode")
        assert powers == (("0:7447", "none") if name == "share-studies" else (None, None))
        assert service["logging"]["driver"] == "json-file"
        assert "max-size" in service["logging"]["options"]
        for mount in service["volumes"]:
            assert mount["type"] == "volume" or mount["bind"]["selinux"] == "z"


def test_the_demo_cannot_start_stop_or_delete_the_real_coordinator(real, demo):
    assert (real["name"], demo["name"]) == ("hushfed", "hushfed-demo")
    assert real["services"].keys() == {"coordinator", "share-studies"}
    assert "coordinator" not in demo["services"]
    assert [volume["name"] for volume in real["volumes"].values()] == ["hushfed_state"]
    assert not real["volumes"].keys() & demo["volumes"].keys()


def test_no_site_shares_its_state(demo):
    mounts = [(name, m) for name, service in demo["services"].items() for m in service["volumes"]]
    for site in SITES:
        (state,) = (m["source"] for name, m in mounts if (name, m["target"]) == (site, "/state"))
        assert [name for name, mount in mounts if mount["source"] == state] == [site]


def test_no_site_restarts_for_ever(demo):
    for service in [manual_site(), *(demo["services"][site] for site in SITES)]:
        assert re.fullmatch(r"on-failure:[1-9]", service["restart"])


def test_every_start_in_the_manual_builds_the_image_so_that_an_upgrade_takes_effect():
    pages = ["README.md", *(ROOT / "docs").glob("*.md")]
    starts = [words for page in pages for words in commands(page) if "up" in words]
    assert len(starts) >= 3
    assert [words for words in starts if "--build" not in words] == []

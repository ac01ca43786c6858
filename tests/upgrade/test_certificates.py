"""Certificates pass OpenSSL's strict checks, from a new authority and from one of 0.1.0."""

import shutil
import subprocess

import pytest
from harness.cluster import HUB
from upgrade.deployment import SITES

from hushfed.client.state.folder import SiteFolder
from hushfed.protos.keys import certificate_pem, new_key
from hushfed.server.service.authority import Authority

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")


def verifies(root, pem, *checks):
    command = "openssl", "verify", "-CAfile", root, *checks
    return subprocess.run(command, input=pem, capture_output=True).returncode == 0


def check_what_it_issues(authority, root, *checks):
    site = certificate_pem(authority.for_site(new_key().public_key()))
    server = certificate_pem(authority.for_server()[1])
    name = "-verify_hostname", "coordinator.hushfed.invalid"
    assert verifies(root, site, "-purpose", "sslclient", *checks)
    assert verifies(root, server, "-purpose", "sslserver", *name, *checks)
    assert not verifies(root, site, "-purpose", "sslserver", *checks)


def test_a_new_authority(tmp_path):
    authority = Authority(root := tmp_path / "authority.pem")
    assert verifies(root, certificate_pem(authority.certificate), "-x509_strict", "-check_ss_sig")
    check_what_it_issues(authority, root, "-x509_strict")
    assert Authority(root).certificate == authority.certificate


@pytest.mark.long
def test_an_authority_of_0_1_0_is_renewed_and_its_sites_go_on(old_deployment, tmp_path):
    state, _ = old_deployment
    before, identity = state / HUB / "authority.pem", SiteFolder(state / SITES[0]).identity()
    assert not verifies(before, identity.certificate.encode(), "-x509_strict")

    authority = Authority(root := shutil.copy(before, tmp_path / "authority.pem"))
    check_what_it_issues(authority, root, "-x509_strict")
    assert authority.fingerprint == identity.coordinator_fingerprint
    assert verifies(root, identity.certificate.encode(), "-purpose", "sslclient")
    check_what_it_issues(authority, before)  # the root that enrolled sites hold

"""A site and a coordinator, of which only one has been upgraded."""

import shutil

import pytest
from harness.cluster import HUB
from upgrade.deployment import SITES, Deployment
from upgrade.versions import current


@pytest.mark.long
@pytest.mark.parametrize("enrolled", [True, False], ids=["enrolled", "invited"])
@pytest.mark.parametrize("outdated", ["site", "coordinator"])
def test_the_site_exits_2_and_says_which_to_upgrade(old, old_deployment, outdated, enrolled):
    state, name = old_deployment[0], SITES[0]
    site, hub = (old, current) if outdated == "site" else (current, old)
    with Deployment(hub) as cluster:
        shutil.copytree(state / HUB, cluster.root / HUB)
        cluster.open_hub()
        if enrolled:
            shutil.copytree(state / name, cluster.root / name)
            how = "--address", cluster.address
        else:
            how = cluster.ask("invite", "east")["token"], "--max-epsilon", 5, "--unit", "patient"
        cluster.spawn(name, "join", *how, "--data", state / f"{name}.csv", version=site)
        process = cluster.processes[name]
        cluster.until(lambda: process.poll() is not None or "connected to" in cluster.log(name))
        assert process.poll() == 2
        assert f"upgrade the {outdated}" in cluster.log(name)

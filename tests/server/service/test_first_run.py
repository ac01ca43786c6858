"""Commands given too early, or in the wrong place."""

from harness.cluster import HUB
from support import hushfed


def test_a_run_for_all_sites_is_not_left_for_the_first_to_enrol(cluster):
    cluster.start()
    hushfed("example", "example", cwd=cluster.root)
    train = "train", "example/study.toml", "--state", HUB, "--detach"
    assert "there are no sites" in hushfed(*train, cwd=cluster.root, expect=2).stderr
    assert not cluster.overview().runs
    for name in ("north", "south"):
        hushfed("invite", name, "--state", HUB, cwd=cluster.root)
    run = hushfed(*train, cwd=cluster.root).stdout.strip()
    cluster.reaches(run, "waiting", saying="of the 2 needed")


def test_train_names_the_invited_and_a_site_is_sent_to_the_coordinator(cluster):
    cluster.start("north")
    hushfed("init", "north.csv", "--label", "y", cwd=cluster.root)
    hushfed("invite", "south", "--state", HUB, cwd=cluster.root)
    train = "train", "study.toml", "--detach", "--state"
    assert "not wait for: south" in hushfed(*train, HUB, cwd=cluster.root).stderr
    assert "at the coordinator" in hushfed(*train, "north", cwd=cluster.root, expect=2).stderr

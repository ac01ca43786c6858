"""The real Dockerfile builds, and its image trains a model across containers."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from containers.engine import Buildah, Services, finish, until
from containers.files import DEMO, REAL, ROOT, SITES, commands, manual_site, program, project

import hushfed

pytestmark = pytest.mark.long

USER, GROUP = 1000, 7447
FETCH = """
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
connection.request("GET", sys.argv[2], headers={"Host": sys.argv[3]})
response = connection.getresponse()
print(response.status, response.read().decode(), end="")
"""


@pytest.fixture(scope="module")
def base():
    program("buildah")
    if os.geteuid() or not os.environ.get("HUSHFED_IMAGE_BASE"):
        pytest.skip(
            "needs root, and HUSHFED_IMAGE_BASE from make-base.sh (see docs/architecture.md)"
        )
    return Path(os.environ["HUSHFED_IMAGE_BASE"]).resolve()


@pytest.fixture(scope="module")
def image(base):
    with Buildah(base) as buildah:
        built = buildah.build(f"--volume={base}/wheels:/wheels:ro", ROOT)
        yield built
        buildah.call("rmi", built)


@pytest.fixture
def buildah(base):
    with Buildah(base) as started:
        yield started


def fetch(buildah, port, path, host="localhost"):
    answer = finish(buildah.spawn(sys.executable, "-c", FETCH, port, path, host))
    status, _, text = answer.partition(" ")
    return int(status), text


def test_a_table_or_a_key_in_the_checkout_stays_out_of_the_build(buildah, tmp_path):
    kept = {"pyproject.toml", "task/new/deeper/code.py", "server/page/templates/new/page.html"}
    private = {".env", "token", "patients.csv", "studies/own.py", ".venv/lib/module.py"}
    private |= {"task/tables/patients.csv", "server/hub/authority.pem", "client/.env"}
    for name in kept | private:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    shutil.copy(ROOT / ".dockerignore", tmp_path)
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY . /\n")
    assert buildah.files(buildah.create(buildah.build(tmp_path))[1]) == kept


def test_the_image_has_every_file_of_the_package(buildah, image):
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    expected = set()
    for package in settings["packages"]:
        folder = Path(*package.split("."))
        for pattern in ["*.py", *settings["package-data"].get(package, ())]:
            found = (path for path in (ROOT / folder).glob(pattern) if path.is_file())
            expected |= {str(path.relative_to(ROOT)) for path in found}
    assert {"hushfed/cli/site.py", "hushfed/task/results/templates/report.html"} <= expected
    root = buildah.create(image)[1]
    files = buildah.files(root, "-path", "*/site-packages/hushfed/*", "!", "-name", "*.pyc")
    assert {name.partition("/site-packages/")[2] for name in files} == expected


def test_the_coordinator_starts_where_the_studies_folder_cannot_be_shared(buildah, image, tmp_path):
    services = project(REAL)["services"]
    for mount in services["share-studies"]["volumes"]:
        mount["read_only"] = True
    (tmp_path / "studies").mkdir(mode=0o755)
    hub = Services(buildah, image, tmp_path, services)
    assert "write to studies/" in hub.launch("share-studies").communicate()[1]
    hub.up("coordinator")
    hub.await_health("coordinator")
    assert (tmp_path / "studies").stat().st_gid != GROUP
    assert hub.down().keys() == {"coordinator"}


def test_the_readme_s_commands_train_prometheus_scrapes_and_a_revoked_site_stops(
    buildah, image, tmp_path
):
    hub = Services(buildah, image, tmp_path, project(REAL)["services"] | {"site": manual_site()})
    up, invite, join, copy, train = commands("README.md")
    execute = ["docker", "compose", "exec", "coordinator"]
    assert (up[:3], invite[:4], train[:4]) == (["docker", "compose", "up"], execute, execute)
    assert join[-2:] == hub.services["site"]["command"][-2:]

    assert not hub.healthy("coordinator")
    hub.up("coordinator")
    scraper = start_prometheus(hub)
    hub.await_health("coordinator")
    status = hub.execute("coordinator", "cat", "/proc/self/status")
    assert re.findall(r"(?m)^(?:Uid|Gid|CapEff):\t(\w+)", status) == ["1000", "7447", "0" * 16]

    (token,) = hub.execute("coordinator", *invite[4:]).splitlines()
    hub.execute("coordinator", "hushfed", "example", "example")
    example, tables = tmp_path / "studies/example", tmp_path / "tables"
    tables.mkdir(mode=0o755)
    shutil.copy(example / "north.csv", tables / "patients.csv")
    hub.services["site"]["environment"] = {"HUSHFED_TOKEN": token}
    site = hub.up("site")
    shutil.copy(example / "study.toml", tmp_path)
    finish(buildah.spawn("env", "--chdir", tmp_path, *copy))
    hub.execute("coordinator", *train[4:])

    (folder,) = (tmp_path / "studies/runs").iterdir()
    run = hushfed.load(folder).summary()
    assert run["sites"] == ["st-marys"]
    assert 0.99 < run["observers"]["coordinator"] <= 1
    report = f"/runs/{folder.name}/report.html"
    assert fetch(buildah, 7448, report) == (200, (folder / "report.html").read_text())
    for path in [folder, *folder.iterdir()]:
        assert (path.stat().st_uid, path.stat().st_mode & 0o004) == (USER, 0o004)

    def scraped():
        assert scraper.poll() is None, scraper.stderr.read()
        query = "hushfed_run_state%7Bstate=%22finished%22%7D"
        status, text = fetch(buildah, 9090, f"/api/v1/query?query={query}")
        return status == 200 and json.loads(text)["data"]["result"]

    (series,) = until(scraped)
    assert (series["metric"]["instance"], series["metric"]["run"]) == (
        "coordinator:7448",
        run["run"],
    )
    assert fetch(buildah, 7448, "/metrics", "coordinator.example.org:7448")[0] == 421

    # systemd gives up on the exit status that the manual's unit names, also after a new start.
    unit = (ROOT / "docs/site.md").read_text("utf-8")
    (final,) = re.findall(r"(?m)^RestartPreventExitStatus=(\d+)$", unit)
    hub.execute("coordinator", "hushfed", "revoke", "st-marys")
    finish(site, int(final))
    finish(hub.launch("site"), int(final))

    log = hub.down()["coordinator"]
    assert token not in log
    assert {json.loads(line)["level"] for line in log.splitlines()} <= {"info", "warning"}


def start_prometheus(hub):
    """A container beside the coordinator, with the manual's settings."""
    manual = (ROOT / "docs/containers.md").read_text("utf-8")
    (settings,) = re.findall(r"(?ms)^```yaml\n(scrape_configs:.*?)^```", manual)
    (hub.folder / "prometheus.yml").write_text("global: {scrape_interval: 1s}\n" + settings)
    files = {program("prometheus"): "/prometheus", hub.folder / "prometheus.yml": "/prometheus.yml"}
    hub.services["prometheus"] = {
        "volumes": [{"type": "bind", "source": s, "target": t} for s, t in files.items()]
    }
    options = "--web.listen-address=127.0.0.1:9090", "--storage.tsdb.path=/tmp/series"
    return hub.launch("prometheus", "/prometheus", "--config.file=/prometheus.yml", *options)


def test_the_demo_trains_the_example_and_a_second_start_spends_nothing(buildah, image, tmp_path):
    demo = Services(buildah, image, tmp_path, project(DEMO)["services"])
    first = finish(demo.up("demo"))
    (folder,) = (tmp_path / "studies").iterdir()
    run = hushfed.load(folder).summary()
    assert f"studies/{folder.name}" in first
    assert (sorted(run["sites"]), run["stopped"], run["guarantee"]) == (SITES, None, True)
    assert run["epsilon"] <= 1
    assert run["run"] in fetch(buildah, 7448, "/")[1]
    assert run["metrics"]["private"]["auc"]["value"] > 0.6
    assert demo.down().keys() == {"demo-coordinator", *SITES}

    def all_connected():
        status = json.loads(demo.execute("demo-coordinator", "hushfed", "status", "--json"))
        return status["connected"] == 3 and status

    assert f"studies/{folder.name}" in finish(demo.up("demo"))
    assert [found["id"] for found in until(all_connected)["runs"]] == [run["run"]]
    assert len(json.loads(demo.execute("north", "hushfed", "budget", "--json"))["runs"]) == 1
    assert len(demo.down()) == 4

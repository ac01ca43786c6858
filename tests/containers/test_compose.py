"""The container files are valid, and their commands work as plain processes, with no engine."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sysconfig
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness.cluster import PATIENCE
from harness.viewer import get

import hushfed

ROOT = Path(__file__).parents[2]
SITES = ["central", "coast", "north"]


def tool(name, *arguments, **environment):
    if not shutil.which(name):
        pytest.skip(f"{name} is not on PATH; .ci/run shows how to install it")
    environment["PATH"] = os.environ["PATH"]
    done = subprocess.run(
        [name, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def services(*options, **environment):
    """As Compose itself reads them, without the checkout's own .env."""
    arguments = "--env-file", os.devnull, *options, "config", "--format", "json"
    return json.loads(tool("docker-compose", *arguments, **environment))["services"]


def instruction(name):
    """The words of the Dockerfile's one such instruction."""
    (line,) = re.findall(rf"^{name} (.*)", (ROOT / "Dockerfile").read_text(), re.M)
    return shlex.split(line)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Processes:
    """Runs services, with a folder for each volume and a loopback port for each listener."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.started = folder, stack, {}
        published = free_port()
        self.services = services("--profile", "demo", HUSHFED_PORT=str(published))
        self.ports = {"coordinator": published, "demo-coordinator": free_port()}
        self.pages = {name: free_port() for name in self.ports}
        (folder / "image").mkdir()  # stands for the read-only rest of a container

    def mapped(self, name, text):
        def source(path):
            mounts = {mount["target"]: mount for mount in self.services[name]["volumes"]}
            return str(self.volume(mounts[path[0]]) if path[0] in mounts else self.folder / "image")

        def address(found):
            host = name if found[1] == "0.0.0.0" else found[1]
            ports = {"7447": self.ports, "7448": self.pages}[found[2]]
            return f"127.0.0.1:{ports[host]}"

        text = re.sub(r"(?<![\w/])/(state|studies|data|owner)\b", source, text.replace("$$", "$"))
        return re.sub(r"^(0\.0\.0\.0|[\w-]*coordinator):(744[78])$", address, text)

    def volume(self, mount):
        if Path(mount["source"]).is_file():
            return Path(shutil.copy(mount["source"], self.folder))
        folder = self.folder / Path(mount["source"]).name
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def launch(self, name, command):
        service, image = self.services[name], self.folder / "image"
        settings = dict(pair.split("=") for pair in instruction("ENV"))
        settings |= service.get("environment", {})
        environment = {key: self.mapped(name, value) for key, value in settings.items()}
        workdir = service.get("working_dir", *instruction("WORKDIR"))
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])
        return self.spawn(
            [self.mapped(name, word) for word in command],
            cwd=self.mapped(name, workdir),
            env=environment | {"PATH": path, "HOME": str(image)},
        )

    def spawn(self, command, **settings):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self.stack.enter_context(subprocess.Popen(command, **pipes, **settings))
        self.stack.callback(process.kill)
        return process

    def up(self, name):
        if name in self.started:
            return self.started[name]
        for other, need in self.services[name].get("depends_on", {}).items():
            fresh, process = other not in self.started, self.up(other)
            if need["condition"] == "service_healthy":
                self.await_health(other)
            elif need["condition"] == "service_completed_successfully" and fresh:
                finish(process)
        self.started[name] = self.launch(name, self.services[name]["command"])
        return self.started[name]

    def healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return self.launch(name, command).wait(PATIENCE) == 0

    def await_health(self, name):
        deadline = time.monotonic() + PATIENCE
        while not self.healthy(name):
            assert self.started[name].poll() is None, self.started[name].stderr.read()
            assert time.monotonic() < deadline

    def execute(self, name, command):
        return finish(self.launch(name, command.split()))

    def down(self):
        """Returns the logs of the services that were still running."""
        running = [process for process in self.started.values() if process.poll() is None]
        self.started = {}
        for process in running:
            process.terminate()
        logs = [process.communicate(timeout=10)[1] for process in running]
        assert [process.returncode for process in running] == [0] * len(running), logs
        assert not any((self.folder / "image").iterdir())
        return logs


def finish(process):
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    return output


@pytest.fixture
def compose():
    # pytest's own folders can be too long to hold a socket.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        yield Processes(Path(folder), stack)


def test_the_dockerfile_passes_its_linter():
    assert tool("hadolint", "Dockerfile") == ""


def test_the_workflow_passes_its_linter():
    assert tool("actionlint", ".github/workflows/ci.yml") == ""


def test_only_the_sites_port_is_open_to_other_machines_and_all_is_confined():
    assert services().keys() == {"coordinator", "share-studies"}
    found = services("--profile", "demo", HUSHFED_ADDRESS="hub.example.org:443", HUSHFED_PORT="443")
    coordinator = found["coordinator"]
    assert [
        (name, port.get("host_ip"), port["published"], port["target"])
        for name, service in sorted(found.items())
        for port in service.get("ports", ())
    ] == [
        ("coordinator", None, "443", 7447),
        ("coordinator", "127.0.0.1", "7448", 7448),
        ("demo-coordinator", "127.0.0.1", "7449", 7448),
    ]
    assert coordinator["environment"]["HUSHFED_ADDRESS"] == "hub.example.org:443"
    assert coordinator["restart"] == "unless-stopped"

    user, group = instruction("USER")[0].split(":")
    assert int(user) > 0
    overrides = {name: service["user"] for name, service in found.items() if "user" in service}
    assert overrides == {"share-studies": f"0:{group}"}
    assert found["share-studies"]["network_mode"] == "none"
    assert all(s["read_only"] and s["cap_drop"] == ["ALL"] for s in found.values())


def test_no_site_shares_a_state_volume_and_the_demo_leaves_the_real_one_alone():
    found, users = services("--profile", "demo"), {}
    for name, service in found.items():
        for mount in service["volumes"]:
            users.setdefault(mount["source"], []).append(name)
    for name in ["coordinator", *SITES]:
        (state,) = (mount for mount in found[name]["volumes"] if mount["target"] == "/state")
        assert (state["type"], users[state["source"]]) == ("volume", [name])
    assert not set(users["demo-state"]) & set(SITES)


def test_the_four_commands_train_a_model(compose):
    assert not compose.healthy("coordinator")
    compose.up("coordinator")
    compose.await_health("coordinator")
    studies, site = compose.folder / "studies", compose.folder / "site"
    assert studies.stat().st_mode & 0o070 == 0o070

    compose.execute("coordinator", "hushfed example example")
    shutil.copy(studies / "example/study.toml", studies)
    (token,) = compose.execute("coordinator", "hushfed invite st-marys").splitlines()
    compose.started["site"] = compose.spawn(
        ["hushfed", "join", token, "--data", studies / "example/north.csv", "--max-epsilon", "3"],
        env={"PATH": sysconfig.get_path("scripts"), "HOME": str(site)},
    )
    compose.execute("coordinator", "hushfed train study.toml")

    (folder,) = (studies / "runs").iterdir()
    run = hushfed.load(folder).summary()
    assert run["sites"] == ["st-marys"]
    assert 0.99 < run["observers"]["coordinator"] <= 1
    page = f"http://127.0.0.1:{compose.pages['coordinator']}/runs/{folder.name}/report.html"
    assert get(page, Host="localhost:7448").text == (folder / "report.html").read_text()
    assert all(path.stat().st_mode & 0o004 for path in [folder, *folder.iterdir()])
    for log in compose.down():
        assert token not in log
        assert {json.loads(line)["level"] for line in log.splitlines()} <= {"info", "warning"}


def test_the_demo_trains_the_example_and_a_second_start_spends_nothing(compose):
    first = finish(compose.up("demo"))
    (folder,) = (compose.folder / "studies").iterdir()
    run = hushfed.load(folder).summary()
    assert f"studies/{folder.name}" in first
    assert (sorted(run["sites"]), run["stopped"], run["guarantee"]) == (SITES, None, True)
    assert run["epsilon"] <= 1
    assert run["run"] in get(f"http://127.0.0.1:{compose.pages['demo-coordinator']}/").text
    assert run["metrics"]["private"]["auc"]["value"] > 0.6
    assert len(compose.down()) == 4

    assert f"studies/{folder.name}" in finish(compose.up("demo"))
    deadline, states = time.monotonic() + PATIENCE, []
    while states != ["connected"] * 3:
        assert time.monotonic() < deadline
        status = json.loads(compose.execute("demo-coordinator", "hushfed status --json"))
        states = [site["state"] for site in status["sites"]]
    assert [found["id"] for found in status["runs"]] == [run["run"]]
    assert len(json.loads(compose.execute("north", "hushfed budget --json"))["runs"]) == 1
    assert len(compose.down()) == 4

"""Runs Compose services from the image with Buildah, which needs no daemon and no cgroups.

Each service has its own root file system, and its user, capabilities, environment and mounts. All
share one network namespace that has only loopback, where each is known by its service's name.
"""

import shutil
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from harness.cluster import PATIENCE

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
# Those that engines give by default. They are dropped by name, as Buildah's ALL undoes --cap-add.
_CAPABILITIES = {"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"}
_CAPABILITIES |= {"NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID"}
_CAPABILITIES |= {"SYS_CHROOT"}


def finish(process, code=0, seconds=PATIENCE):
    output, errors = process.communicate(timeout=seconds)
    assert process.returncode == code, output + errors
    return output


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


class Buildah(ExitStack):
    """Its processes, containers, mounts and network all end with the block."""

    def __init__(self, base):
        """`base` is the folder that make-base.sh made."""
        super().__init__()
        holder = self.enter_context(
            subprocess.Popen(
                ["unshare", "--mount", "--net", "sh", "-c", "ip link set lo up && echo up && cat"],
                stdin=subprocess.PIPE,
                **PIPES,
            )
        )
        assert holder.stdout.readline() == "up\n", holder.stderr.read()
        self.inside = "nsenter", f"--target={holder.pid}", "--mount", "--net"
        store = f"--root={base}/store", f"--runroot={base}/run", "--storage-driver=overlay"
        self.buildah = "buildah", *store

    def spawn(self, *command):
        command = [*self.inside, *map(str, command)]
        process = self.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL, **PIPES))
        self.callback(_kill, process)
        return process

    def call(self, *arguments):
        return finish(self.spawn(*self.buildah, *arguments), seconds=2 * PATIENCE).strip()

    def build(self, *arguments):
        """Returns the image's id."""
        options = "--quiet", "--isolation=chroot", "--pull-never"
        return self.call("build", *options, *arguments).splitlines()[-1]

    def create(self, image):
        """Returns a new container's name, and the folder that is its root in this namespace."""
        container = self.call("from", "--pull-never", image)
        self.callback(
            subprocess.run, [*self.inside, *self.buildah, "rm", container], check=True, **PIPES
        )
        return container, self.call("mount", container)

    def files(self, root, *conditions):
        listing = self.spawn("find", root, "-type", "f", *conditions, "-printf", "%P\\n")
        return set(finish(listing).splitlines())


def _kill(process):
    if process.poll() is None:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def _stop(process):
    """Signals the container's command itself, as Buildah would kill it."""
    member = psutil.Process(process.pid)
    while member.cmdline()[0].startswith("buildah"):
        (member,) = member.children()
    member.terminate()


class Services:
    """`services` are as `docker compose config` gives them. Their volumes go in `folder`."""

    def __init__(self, buildah, image, folder, services):
        self.buildah, self.image, self.folder, self.services = buildah, image, folder, services
        self.containers, self.started = {}, {}

    def volume(self, mount, root):
        """As in Docker, a new volume copies what it covers, and a missing folder is root's."""
        path = self.folder / Path(mount["source"]).name
        if path.exists():
            return path
        if mount["type"] == "volume":
            finish(self.buildah.spawn("cp", "--archive", root + mount["target"], path))
        elif Path(mount["source"]).is_file():
            shutil.copy(mount["source"], path)
        else:
            path.mkdir(mode=0o755)
        return path

    def launch(self, name, *command):
        service = self.services[name]
        if name not in self.containers:
            self.containers[name] = self.buildah.create(self.image)
        container, root = self.containers[name]
        options = ["--isolation=chroot", "--network=host", "--no-hosts"]
        hosts = self.folder / "hosts"
        hosts.write_text(f"127.0.0.1 localhost {' '.join(self.services)}\n")
        options.append(f"--volume={hosts}:/etc/hosts:ro")
        for mount in service["volumes"]:
            access = "ro" if mount.get("read_only") else "rw"
            options.append(f"--volume={self.volume(mount, root)}:{mount['target']}:{access}")
        options += [f"--env={key}={text}" for key, text in service.get("environment", {}).items()]
        if service.get("cap_drop") == ["ALL"]:
            dropped = _CAPABILITIES.difference(service.get("cap_add", ()))
            options += [f"--cap-drop=CAP_{capability}" for capability in dropped]
        for key, option in (("user", "--user"), ("working_dir", "--workingdir")):
            options += [option, service[key]] if key in service else []
        words = [word.replace("$$", "$") for word in command or service["command"]]
        return self.buildah.spawn(*self.buildah.buildah, "run", *options, container, "--", *words)

    def execute(self, name, *command):
        return finish(self.launch(name, *command))

    def up(self, name):
        if name not in self.started:
            for other, need in self.services[name].get("depends_on", {}).items():
                fresh, process = other not in self.started, self.up(other)
                if need["condition"] == "service_healthy":
                    self.await_health(other)
                elif need["condition"] == "service_completed_successfully" and fresh:
                    finish(process)
            self.started[name] = self.launch(name)
        return self.started[name]

    def healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return self.launch(name, *command).wait(PATIENCE) == 0

    def await_health(self, name):
        until(lambda: self.healthy(name) or self.started[name].poll() is not None)
        assert self.started[name].poll() is None, self.started[name].stderr.read()

    def down(self):
        """Stops the services that still run, and returns their logs."""
        running = {name: one for name, one in self.started.items() if one.poll() is None}
        self.started = {}
        for process in running.values():
            _stop(process)
        logs = {name: process.communicate(timeout=30)[1] for name, process in running.items()}
        assert {process.returncode for process in running.values()} == {0}, logs
        for name in running:  # Buildah cannot make a root read-only, but none was written to
            root = self.containers[name][1]
            assert self.buildah.files(root, "-uid", "1000", "!", "-path", f"{root}/tmp/*") == set()
        return logs

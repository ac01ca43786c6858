"""A cluster whose processes may be of either version, driven by the command line alone."""

import json
import shutil
import signal
import sys
import time

from harness import launcher
from harness.cluster import HUB, PATIENCE, Cluster
from upgrade.versions import write_patients

SITES = ("north", "south")
ROUNDS = 2000  # of the run that is killed: enough that it cannot end first
STUDY = """
label = "readmitted"
classes = ["no", "yes"]
rounds = 10
round_deadline = 600

[columns]
age = "number"
ward = "category"
"""


class Deployment(Cluster):
    """A process starts as `version`, unless another is named."""

    def __init__(self, version):
        super().__init__()
        self.version = version

    def spawn(self, name, *arguments, version=None):
        out, log = self.root / f"{name}.out", self.root / f"{name}.log"
        command = "-m", "hushfed", *arguments, "--state", name, "--json"
        with out.open("wb") as stdout, log.open("wb") as stderr:
            self.processes[name] = launcher.start(
                command,
                cwd=self.root,
                env=(version or self.version).environment(self.root / f"{name}.home"),
                stdout=stdout,
                stderr=stderr,
            )

    def ready(self, name):
        """What the process prints once it serves."""

        def printed():
            assert self.processes[name].poll() is None, self.log(name)
            return (self.root / f"{name}.out").read_text().endswith("\n")

        self.until(printed)
        return self.printed(name)

    def open_hub(self):
        self.spawn(HUB, "coordinator", "--listen", self.address, "--page", "off")
        self.ready(HUB)
        self.address = self.ask("status")["listen"]

    def ask(self, *arguments, state=HUB):
        return self.version.json(*arguments, "--state", state, cwd=self.root)

    def submit(self, *options):
        return self.ask("train", "study.toml", "--detach", *options)["run"]

    def fingerprints(self):
        """Everyone's, as the coordinator gives them once both sites are connected."""

        def all_there():
            for name in SITES:
                assert self.processes[name].poll() is None, self.log(name)
            status = self.ask("status")
            return [site["state"] for site in status["sites"]] == ["connected"] * 2 and status

        status = self.until(all_there)
        return {HUB: status["fingerprint"]} | {s["name"]: s["fingerprint"] for s in status["sites"]}

    def stop(self):
        for name in self.processes:
            self.kill(name)

    def copy_to(self, folder):
        shutil.copytree(self.root, folder, ignore=shutil.ignore_patterns("*.sock"))


def make_with_0_1_0(old, folder):
    """Leave in `folder`/state a deployment that 0.1.0 was serving when every process was killed."""
    with Deployment(old) as cluster:
        # Not the address of this process's other clusters: the port must stay free for the upgrade.
        if sys.platform == "linux":
            cluster.address = cluster.address.replace(".1:0", ".2:0")
        (cluster.root / "study.toml").write_text(STUDY)
        cluster.open_hub()
        for seed, name in enumerate(SITES):
            write_patients(cluster.root / f"{name}.csv", 1000, seed)
            token = cluster.ask("invite", name)["token"]
            cluster.spawn(name, "join", token, "--data", f"{name}.csv", "--max-epsilon", 5)
        fingerprints = cluster.fingerprints()
        runs = {"finished": cluster.ask("train", "study.toml", "--out", "signed")["run"]}

        paused = cluster.processes[SITES[0]]  # so that the next run waits for the one behind it
        paused.send_signal(signal.SIGSTOP)
        runs |= {"killed": cluster.submit("--rounds", ROUNDS), "queued": cluster.submit()}
        paused.send_signal(signal.SIGCONT)
        checkpoint = cluster.folder(runs["killed"]) / "checkpoint.safetensors"
        deadline = time.monotonic() + PATIENCE
        while len(_history(checkpoint)) < 10:
            assert time.monotonic() < deadline, "the run was never seen in training"
            time.sleep(0.005)
        cluster.stop()
        history = _history(checkpoint)
        assert 10 <= len(history) < ROUNDS, "the run ended before it was killed"
        assert not (cluster.folder(runs["queued"]) / "checkpoint.safetensors").exists()

        cluster.copy_to(folder / "state")  # first, as opening a ledger recovers it from the crash
        return {
            "root": str(cluster.root),
            "address": cluster.address,
            "fingerprints": fingerprints,
            "runs": runs,
            "rounds_saved": len(history),
            "reserved": {name: cluster.entries(name, "reserve") for name in SITES},
            "answered": {name: cluster.entries(name) for name in SITES},
            "budgets": {name: cluster.ask("budget", state=name) for name in SITES},
            "terms": {name: cluster.printed(name) for name in SITES},
        }


def _history(checkpoint):
    """The rounds in a checkpoint of 0.1.0."""
    if not checkpoint.exists():
        return []
    content = checkpoint.read_bytes()  # in one go, as it is replaced all the time
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return json.loads(header["__metadata__"]["standing"])["history"]

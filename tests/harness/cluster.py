"""A coordinator and its sites as real processes, over TLS on loopback."""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from harness import launcher
from support import people, study

from hushfed import administer
from hushfed.protos.admin_pb2 import InviteRequest, Nothing
from hushfed.task.files import replace_file
from hushfed.task.protocol.plan import Plan, make_plan

HUB = "hub"
PATIENCE = 180  # seconds; only a failing test waits this long
ENDINGS = ("finished", "cancelled", "refused", "failed")


class Cluster:
    """Each process has a name, and under `root` a state folder, a log and a witness's tally."""

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="hushfed-"))  # short enough for a socket
        self.processes, self.tokens, self.prefixes, self.jobs = {}, {}, {}, {}
        self.hub_options = ()
        self.read_apart = False  # see witness.py
        # An address of its own, so that no other test takes the port during a restart.
        high, low = divmod(os.getpid() % 65536, 256)
        self.address = f"127.{high}.{low}.1:0" if sys.platform == "linux" else "127.0.0.1:0"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in self.processes:
            self.kill(name)
        for log in sorted(self.root.glob("*.log")):  # pytest shows this on a failure
            print(f"--- {log.name}\n{log.read_text()[-3000:]}")
        shutil.rmtree(self.root)

    def spawn(self, name, *arguments, state=None):
        """Start `hushfed`. Its output is appended to NAME.out and NAME.log."""
        if name in self.processes and self.processes[name].poll() is None:
            raise RuntimeError(f"{name} is still running")
        witness = Path(__file__).with_name("witness.py"), self.root / f"{name}.tally"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HUSHFED_")}
        with (
            (self.root / f"{name}.out").open("ab") as out,
            (self.root / f"{name}.log").open("ab") as log,
        ):
            self.processes[name] = launcher.start(
                [*witness, *arguments, "--state", self.root / (state or name)],
                cwd=self.root,
                env=inherited
                | {
                    "XDG_DATA_HOME": str(self.root / f"{name}.home"),
                    "MORE_JOBS": json.dumps(self.jobs),
                    "READ_APART": "1" if self.read_apart else "",
                },
                stdout=out,
                stderr=log,
                umask=0,  # so that only the product's own care keeps a file private
                prefix=self.prefixes.get(name, ()),
            )

    def start(self, *sites, cap=10, data=None, terms=("--trust", "central")):
        """Start the coordinator, and enrol sites that hold `data[name]` or made-up people."""
        self.restart(HUB)
        self.address = self.overview().listen
        for seed, name in enumerate(sites):
            columns = people(300, seed)
            rows = [columns, *zip(*columns.values(), strict=True)]
            made_up = "".join(",".join(map(str, row)) + "\n" for row in rows)
            (self.root / f"{name}.csv").write_text(data[name] if data else made_up)
            with self.administration() as hub:
                self.tokens[name] = hub.Invite(InviteRequest(name=name, hours=1)).text
            limit = cap[name] if isinstance(cap, dict) else cap
            options = "--data", f"{name}.csv", "--max-epsilon", limit, *terms
            self.spawn(name, "join", self.tokens[name], *options)
        self.until(lambda: self.connected() == set(sites))

    def restart(self, name):
        self.kill(name)
        hub = "coordinator", "--listen", self.address, *self.hub_options
        self.spawn(name, *(hub if name == HUB else ["join"]))

    def kill(self, name):
        if process := self.processes.get(name):
            process.kill()
            process.wait()

    def exit_code(self, name):
        return self.processes[name].wait(PATIENCE)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def printed(self, name):
        return json.loads((self.root / f"{name}.out").read_text())

    def administration(self):
        return administer.administration(self.root / HUB, wait=PATIENCE)

    def overview(self):
        with self.administration() as hub:
            return hub.Describe(Nothing())

    def connected(self):
        return {site.name for site in self.overview().sites if site.state == "connected"}

    def submit(self, **settings):
        """By default the run needs every site, and no round reaches its deadline."""
        plan = make_plan(study(**{"round_deadline": 600} | settings))
        if "min_sites" not in settings:
            declared = plan.study.model_copy(update={"min_sites": None})
            plan = Plan(run=plan.run, study=declared, releases=plan.releases)
        administer.submit(self.root / HUB, plan.model_dump_json())
        return plan.run

    def status(self, run):
        return next(status for status in self.overview().runs if status.id == run)

    def reaches(self, run, *states, saying=""):
        """The run's status, once it is in one of `states`."""

        def there():
            status = self.status(run)
            assert status.state in states or status.state not in ENDINGS, status
            return status.state in states and saying in status.detail and status

        return self.until(there)

    def folder(self, run):
        return self.root / HUB / "runs" / run

    def record(self, run):
        return json.loads((self.folder(run) / "result" / "run.json").read_text())

    def made(self, name):
        """The releases or sums that the witness has seen, over all runs and restarts."""
        tally = self.root / f"{name}.tally"
        return tally.stat().st_size if tally.exists() else 0

    def hold(self, name, at):
        """The process will keep back its result number `at`, in mid-round, until `let_go`."""
        replace_file(self.root / f"{name}.hold", str(at).encode())  # it may be reading the last

    def let_go(self, name):
        (self.root / f"{name}.hold").unlink()

    def entries(self, name, kind="charge"):
        """(run, purpose, attempt) from a resting process's ledgers.

        It reads copies, so that recovery from a crash is left to the product.
        """
        found = []
        for ledger in sorted((self.root / name).rglob("ledger.sqlite")):
            with tempfile.TemporaryDirectory() as scratch:
                with suppress(FileNotFoundError):  # first, as closing moves it into the main file
                    shutil.copy(f"{ledger}-wal", scratch)
                shutil.copy(ledger, scratch)
                with closing(sqlite3.connect(Path(scratch, ledger.name))) as database:
                    query = "SELECT run, purpose, attempt FROM entries WHERE kind = ?"
                    found += database.execute(query, [kind]).fetchall()
        return found

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)
        return value

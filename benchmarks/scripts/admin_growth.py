"""Administration at a coordinator with so many sites, as its ended runs mount: `SITES RUNS...`.

For each number of runs it prints JSON: each task's CPU seconds and peak bytes of Python's memory.
The coordinator is in this process, so both ends of a command count, and neither's start-up does.
"""

import io
import json
import logging
import os
import secrets
import shutil
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import hushfed
from benchmarks.scripts.deployment import Hub
from benchmarks.scripts.processes import HOST, free_port, processes
from hushfed.cli.commands import app
from hushfed.client.state.folder import SiteFolder
from hushfed.client.state.studies import AnsweredRun, now
from hushfed.dp.ledger import Entry
from hushfed.dp.release import scaled
from hushfed.server.service.coordinator import Coordinator, coordinator
from hushfed.server.service.queued_run import SubmittedPlan
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.protocol.receipt import TermsUsed
from hushfed.task.study.file import read_study

ROWS, REPEATS = 100, 2
Task = Callable[[], object]


@dataclass(frozen=True)
class Deployment:
    hub: Hub
    listen: str

    @property
    def site(self) -> SiteFolder:
        """The one that `hushfed join` made. The others share a process."""
        return SiteFolder(self.hub.group.folder / "site")

    @property
    def study(self) -> Path:
        return self.hub.group.folder / "study.toml"

    @contextmanager
    def serving(self) -> Iterator[Coordinator]:
        with coordinator(self.hub.state, self.listen, None, page=f"{HOST}:0") as started:
            yield started

    def enrol_and_train(self, sites: int) -> str:
        """One real run, with every site. Gives its id."""
        group = self.hub.group
        with self.serving() as started, ThreadPoolExecutor(1) as pool:
            (token, table), *others = self.hub.invite(sites, ROWS)
            self.hub.start_in_threads(others, "central")
            terms = "--max-epsilon", 1000, "--trust", "central", "--state", self.site.path
            group.start("hushfed", "join", token, "--data", table, *terms)
            self.hub.wait_for(sites)
            pool.submit(started.runs.work)
            try:
                run = hushfed.connect(self.hub.state).train(self.hub.perceptron(2), rounds=2)
            finally:
                started.runs.stop()
        return run.record.run

    def add_ended_runs(self, like: str, count: int) -> None:
        """What that many default runs leave at the coordinator and the site. No two cost alike."""
        runs = self.hub.state / "runs"
        usual = make_plan(read_study(self.study).replace(model="additive", trust="central"))
        with self.site.ledger() as ledger:
            for _ in range(count):
                releases = scaled(usual.releases, 1 + ledger.head[0] / 1e5)
                plan = Plan(run=secrets.token_hex(8), study=usual.study, releases=tuple(releases))
                (folder := runs / plan.run).mkdir()
                submitted = SubmittedPlan(submitted=time.time(), plan=plan)
                (folder / "plan.json").write_text(submitted.model_dump_json())
                for name in ("outcome.json", "spent.json"):
                    shutil.copy(runs / like / name, folder)
                ledger.append(*_entries(plan))
                terms = TermsUsed(trust="central")
                self.site.studies.keep(AnsweredRun(began=now(), plan=plan, terms=terms))

    def tasks(self, started: Coordinator, run: str) -> dict[str, Task]:
        hub, site = ("--state", self.hub.state), ("--state", self.site.path)
        copy, page = self.hub.group.folder / "copy", started.administration.overview().page
        python, visit = hushfed.connect(self.hub.state), build_opener(ProxyHandler({})).open

        def fetch() -> None:
            shutil.rmtree(copy, ignore_errors=True)
            _command("fetch", run, "--out", copy, *site)

        def invite_and_revoke() -> None:
            _command("invite", "guest", *hub)
            _command("revoke", "guest", *hub)

        return {
            "sites": partial(_command, "sites", *hub),
            "sites STUDY": partial(_command, "sites", self.study, *hub),
            "status": partial(_command, "status", *hub),
            "Hub.runs": python.runs,
            "invite, revoke": invite_and_revoke,
            "train --detach, cancel": lambda: _command("cancel", python.submit(self.study), *hub),
            "the live page": lambda: visit(page).read(),
            "its metrics": lambda: visit(f"{page}metrics").read(),
            "status at a site": partial(_command, "status", *site),
            "budget": partial(_command, "budget", *site),
            "peers": partial(_command, "peers", *site),
            "fetch": fetch,
            "verify": partial(_command, "verify", copy),
            "report": partial(_command, "report", copy),
        }

    def start_coordinator(self) -> None:
        with coordinator(self.hub.state, f"{HOST}:0", None):
            pass

    def start_site(self) -> None:
        """All that `join` does with its state folder. Its table is read in another process."""
        self.site.establish(self.site.propose()).close()
        _command("status", "--state", self.site.path)


def _entries(plan: Plan) -> list[Entry]:
    attempts = [replace(r, count=1) for r in plan.releases for _ in range(r.count)]
    return [
        *(Entry(plan.key, "hold", release) for release in plan.releases),
        *(Entry(plan.key, "charge", release, n) for n, release in enumerate(attempts, 1)),
        *(Entry(plan.key, "free", replace(release, count=0)) for release in plan.releases),
    ]


def _command(*words: object) -> None:
    with redirect_stdout(io.StringIO()):
        if status := app([str(word) for word in words], standalone_mode=False):
            raise RuntimeError(f"hushfed {words[0]} ended with status {status}")


def cost(task: Task) -> tuple[float, int]:
    def seconds() -> float:
        began = time.process_time()
        task()
        return time.process_time() - began

    least = min(seconds() for _ in range(REPEATS))
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return least, peak


def main(sites: int, *ended_runs: int) -> None:
    logging.disable(logging.WARNING)
    with processes() as group:
        os.environ["XDG_DATA_HOME"] = group.environment["XDG_DATA_HOME"]
        hub = Hub(group, group.folder / "hub", os.getpid())
        deployment = Deployment(hub, f"{HOST}:{free_port()}")
        run, made = deployment.enrol_and_train(sites), 1
        group.stop()
        for count in ended_runs:
            deployment.add_ended_runs(run, count - made)
            made = count
            found = {
                "a coordinator's start": cost(deployment.start_coordinator),
                "a site's start": cost(deployment.start_site),
            }
            with deployment.serving() as started:
                found |= {name: cost(task) for name, task in deployment.tasks(started, run).items()}
            print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

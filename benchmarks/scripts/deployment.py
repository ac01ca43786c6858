"""A real coordinator on loopback, with made-up tables for its sites and a study of them."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks.harness import real_table
from benchmarks.scripts.processes import HOST, Processes
from hushfed.administer import administration, overview
from hushfed.client.state.folder import SiteFolder
from hushfed.client.state.peers import Peers
from hushfed.protos.admin_pb2 import InviteRequest, Nothing
from hushfed.task.results.run import Run, load

FEATURES = [f"x{n}" for n in range(20)]
MAX_EPSILON = 10
_SITE_PROCESSES = 2


@dataclass(frozen=True)
class Hub:
    group: Processes
    state: Path
    pid: int

    def invite(self, sites: int, rows: int) -> list[tuple[str, Path]]:
        """Each site's token and table."""
        names = [f"site-{n}" for n in range(sites)]
        with administration(self.state, wait=60) as stub:
            tokens = [stub.Invite(InviteRequest(name=name, hours=1)).text for name in names]
        tables = [self.group.folder / f"{name}.csv" for name in names]
        for seed, table in enumerate(tables):
            inputs = np.random.default_rng(seed).uniform(-1, 1, (rows, len(FEATURES)))
            values = np.column_stack([inputs, inputs.sum(axis=1) > 0])
            np.savetxt(table, values, "%.3g", ",", header=",".join([*FEATURES, "y"]), comments="")
        return list(zip(tokens, tables, strict=True))

    def address(self) -> str:
        with administration(self.state, wait=60) as stub:
            return str(stub.Describe(Nothing()).listen)

    def confirm_roster(self, states: Sequence[Path]) -> None:
        """What `hushfed peers --confirm` does, at the sites that have these state folders."""
        sites = {site["name"]: site["fingerprint"] for site in overview(self.state)["sites"]}
        for state in states:
            SiteFolder(state).keep(Peers(sites=sites))

    def start_in_threads(self, invited: Sequence[tuple[str, Path]], trust: str) -> None:
        """Sites that share processes. Each one's state folder is beside its table."""
        for n in range(_SITE_PROCESSES):
            words = [word for site in invited[n::_SITE_PROCESSES] for word in site]
            self.group.start(sys.executable, "-m", "benchmarks.scripts.many_sites", trust, *words)
        self.wait_for(len(invited))

    def wait_for(self, sites: int) -> None:
        with administration(self.state) as stub:
            self.group.wait_until(
                lambda: sum(s.state == "connected" for s in stub.Describe(Nothing()).sites) == sites
            )

    def perceptron(self, width: int) -> Path:
        """A study of the made-up tables, with about `width`² parameters."""
        study = self.group.folder / "study.toml"
        columns = {name: {"range": [-1, 1]} for name in FEATURES}
        model = {"model": "mlp", "hidden": [width, width]}
        study.write_text(
            tomli_w.dumps({"label": "y", "classes": ["0", "1"], "columns": columns} | model)
        )
        return study

    def study_of(self, adult: Path, job: str) -> Path:
        study = self.group.folder / f"{job}.toml"
        self.group.output("hushfed", "init", adult, "--label=income", "--job", job, "--out", study)
        return study

    def whole_run(self, study: Path, sites: int, trust: str) -> tuple[float, Run]:
        """The seconds that `hushfed train` takes. `trust` is what the sites' terms should give."""
        folder, start = self.group.folder / f"run-{time.monotonic_ns()}", time.perf_counter()
        self.train(study, "--out", folder)
        seconds, result = time.perf_counter() - start, load(folder)
        check_attendance(result, sites, len(result.record.history))
        if result.study.trust != trust or result.record.stopped:
            raise RuntimeError(f"the run's trust was not {trust}, or it stopped early")
        return seconds, result

    def train(self, study: Path, *options: object) -> str:
        """What `hushfed train` prints."""
        return self.group.output("hushfed", "train", study, "--state", self.state, *options)


def start_hub(group: Processes) -> Hub:
    state = group.folder / "hub"
    listen = ("--listen", f"{HOST}:0")
    process = group.start("hushfed", "coordinator", "--state", state, *listen)
    return Hub(group, state, process.pid)


def adult_at(tables: Sequence[Path]) -> Path:
    """Deal Adult's rows out to these files, and return the whole table."""
    adult = real_table("adult-train.csv")
    header, *rows = adult.read_text().splitlines(keepends=True)
    for number, table in enumerate(tables):
        table.write_text("".join([header, *rows[number :: len(tables)]]))
    return adult


def check_attendance(run: Run, sites: int, rounds: int) -> None:
    """A round that left a site out would be quicker and smaller than the one to be measured."""
    full = sum(not past.absent for past in run.record.history)
    if (len(run.record.sites), full) != (sites, rounds):
        raise RuntimeError(f"{len(run.record.sites)} sites had {full} full rounds of {rounds}")

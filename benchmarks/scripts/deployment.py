"""A real coordinator on loopback, with made-up tables for its sites and a study of them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks.harness import real_table
from benchmarks.scripts.processes import HOST, Processes
from hushfed.administer import administration
from hushfed.protos.admin_pb2 import InviteRequest, Nothing
from hushfed.task.results.run import Run

FEATURES = [f"x{n}" for n in range(20)]
MAX_EPSILON = 10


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
        """At the sites that have these state folders."""
        shown = self.group.output("hushfed", "peers", "--json", "--state", states[0])
        for state in states:
            self.group.output(
                "hushfed", "peers", "--confirm", json.loads(shown)["code"], "--state", state
            )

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

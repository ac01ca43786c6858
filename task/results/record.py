"""What every run records of itself, whatever its job."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Literal

from hushfed.dp.release import Release
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.receipt import Receipt
from hushfed.task.study.stored import StoredStudy
from hushfed.task.tables import DateOrder, DecimalMark
from hushfed.task.validation import Document

FORMAT = 2


@dataclass(frozen=True)
class Round:
    number: int
    epsilon: float  # at least what the run had spent by then
    clip: float
    absent: tuple[str, ...] = ()


class RunRecord(Document):
    """The content of `run.json`, less the facts that the job's result adds."""

    format: Literal[1, 2] = 2
    run: str
    plan: str  # its key in the ledgers
    attempts: int
    finished: str
    versions: dict[str, str]
    study: StoredStudy
    epsilon: float  # the plan's, even if the run stopped early
    observers: dict[str, float | None]
    releases: tuple[Release, ...]
    sites: tuple[str, ...]
    history: tuple[Round, ...]
    stopped: str | None = None
    simulated: bool = False
    seeded: bool = False
    # What a simulation was told of its tables. A deployed site keeps its own to itself.
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    coordinator: str | None = None  # the fingerprint that must have signed the seal
    receipts: dict[str, Receipt] = {}

    def planned(self) -> Plan:
        """The plan that the record says was carried out."""
        return Plan(run=self.run, study=self.study, releases=self.releases)


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("hushfed", "flwr", "numpy", "scipy")}

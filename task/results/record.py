"""What every run records of itself, whatever its job."""

from dataclasses import dataclass, field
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

# Why a site's sum is not in an attempt, and why a whole attempt did not count.
LATE = "it did not answer in time"
LINK_LOST = "its reply never came, as when a link drops"
IMPOSSIBLE_SUM = "its sum was larger than its units could give"
IMPOSSIBLE_TOTAL = "the total was larger than the sites' units could give"
NO_ANSWER = "no site answered"
MASKS_LEFT = "a site was missing, so the masks did not cancel"
CUT_SHORT = "the run was cancelled or stopped before the replies were in"
INTERRUPTED = "the coordinator went down before it had saved its progress"


@dataclass(frozen=True)
class PastAttempt:
    """One attempt that was charged. Format 1 has only rounds, and only the first four fields.

    Attributes:
        number: Counted over all rounds, or else within its stage.
        epsilon: At least what the run had spent by then.
        clip: The most that a unit could add, or 0 if a crash lost that.
        absent: The sites whose sums were not received.
        stage: Its stage's name.
        lost: Why it did not count, if it did not.
        faults: What went wrong at each absent site that was asked.
    """

    number: int
    epsilon: float
    clip: float
    absent: tuple[str, ...] = ()
    stage: str = ""
    lost: str = ""
    faults: dict[str, str] = field(default_factory=dict)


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
    history: tuple[PastAttempt, ...]  # the rounds
    other_attempts: tuple[PastAttempt, ...] | None = None  # None where 0.1.0 kept no account
    left_out: dict[str, str] = {}  # why each site that is not in `sites` took no part
    stopped: str | None = None
    simulated: bool = False
    seeded: bool = False
    # What a simulation was told of its tables. A deployed site keeps its own to itself.
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    coordinator: str | None = None  # the fingerprint that must have signed the seal
    receipts: dict[str, Receipt] = {}

    @property
    def counted_rounds(self) -> list[PastAttempt]:
        return [attempt for attempt in self.history if not attempt.lost]

    def planned(self) -> Plan:
        """The plan that the record says was carried out."""
        return Plan(run=self.run, study=self.study, releases=self.releases)


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("hushfed", "flwr", "numpy", "scipy")}

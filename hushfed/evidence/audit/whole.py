"""The whole audit, and how its one chance of a false alarm is divided."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from hushfed.dp.mechanisms.trust import TRUSTS
from hushfed.evidence.audit.faulty_model import failing_records
from hushfed.evidence.audit.guarded import Unanswered, scratch_folder
from hushfed.evidence.audit.outcomes import CanaryFinding, GuardFinding
from hushfed.evidence.audit.refusals import plans_and_rosters
from hushfed.evidence.audit.rounding import moved_by_a_row, presence_of_a_row
from hushfed.evidence.audit.stages import STAGES, audit_stage
from hushfed.evidence.audit.training import audit_training
from hushfed.task.jobs.train.gradients import TRAINING

FALSE_ALARM = 1e-4  # the chance that correct code fails, or that any bound is wrong

Attack = Callable[[Path, float], Iterator[GuardFinding]]
ATTACKS: dict[str, Attack] = {
    "plans and rosters": plans_and_rosters,
    "cancelling weights: bound": moved_by_a_row,
    "cancelling weights: presence": presence_of_a_row,
    "faulty model": failing_records,
}
# An equal share for each stage in each mode, and for each attack on the guards.
ERROR = FALSE_ALARM / (len(TRUSTS) * (1 + len(STAGES)) + len(ATTACKS))


@dataclass(frozen=True)
class AuditReport:
    """`canaries` has, by stage, a finding for each trust mode."""

    canaries: dict[str, list[CanaryFinding]]
    guards: list[GuardFinding]

    @property
    def failed(self) -> list[str]:
        """The names of the checks that failed."""
        stages = ((stage, finding) for stage, found in self.canaries.items() for finding in found)
        return [f"{stage} under {f.trust} trust" for stage, f in stages if not f.passed] + [
            finding.check for finding in self.guards if not finding.passed
        ]


def audit(on_start: Callable[[str], None] = lambda _: None) -> AuditReport:
    """Run every experiment. `on_start` is told what comes next."""
    on_start(f"planting canaries in the stage {TRAINING}")
    canaries = {TRAINING: [audit_training(trust, ERROR) for trust in TRUSTS]}
    for stage in STAGES:
        on_start(f"planting canaries in the stage {stage}")
        canaries[stage] = [audit_stage(stage, trust, ERROR) for trust in TRUSTS]
    on_start("playing a dishonest coordinator")
    return AuditReport(canaries, audit_guards(ATTACKS))


def audit_guards(attacks: Mapping[str, Attack]) -> list[GuardFinding]:
    """Carry out the attacks side by side, as a guarded site spends most of its time waiting."""

    def findings(name: str, scratch: Path) -> Iterator[GuardFinding]:
        try:
            yield from attacks[name](scratch, ERROR)
        except Unanswered as error:
            yield GuardFinding(name, False, str(error))

    with scratch_folder() as scratch, ThreadPoolExecutor(len(attacks)) as pool:
        each = pool.map(lambda name: list(findings(name, scratch)), attacks)
        return [finding for found in each for finding in found]

"""The default run on Adult at a hundred sites that have confirmed their roster, so under masks.

The sites share this machine's cores, so the time is mostly theirs added up. Each has its own key,
connection and ledger.
"""

from collections.abc import Iterator

from benchmarks.harness import Row, Timing
from benchmarks.scripts.deployment import adult_at, start_hub
from benchmarks.scripts.processes import processes

SITES = 100
LEAST_AUC = 0.89  # the run's own estimate. Masks that failed to cancel would give 0.5


def run() -> Iterator[Row]:
    with processes() as group:
        hub = start_hub(group)
        invited = hub.invite(SITES, 1)
        tables = [table for _, table in invited]
        study = hub.study_of(adult_at(tables), "train")
        hub.start_in_threads(invited, "distributed")
        hub.confirm_roster([table.with_suffix("") for table in tables])
        seconds, result = hub.whole_run(study, SITES, "distributed")
    auc = result.metrics["private"]["auc"]["value"]
    yield Row(
        f"`train` on Adult, {SITES} sites on loopback, `distributed`",
        str(Timing(seconds, f"{result.record.attempts} attempts, AUC {auc:.3f}")),
        target=f"finishes, AUC {LEAST_AUC}",
        met=auc >= LEAST_AUC,
    )

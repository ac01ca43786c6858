"""From a run's progress to its `Run`: the record, and the coordinator's signature."""

from datetime import UTC, datetime

from hushfed.dp.gate import Gate
from hushfed.dp.ledger import exported
from hushfed.protos.keys import Key, fingerprint, signed
from hushfed.server.rounds.checkpoint import SavedProgress
from hushfed.task.jobs.result import JobResult
from hushfed.task.protocol.observers import attested_epsilons, observer_epsilons
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.receipt import Signature
from hushfed.task.results.record import RunRecord, versions
from hushfed.task.results.run import Run


def finished_run(
    plan: Plan,
    gate: Gate,
    progress: SavedProgress,
    result: JobResult,
    *,
    stopped: str | None,
    seeded: bool,
    key: Key | None,
) -> Run:
    sites = tuple(progress.sites.values())
    receipts = {progress.sites[node]: progress.receipts[node] for node in sorted(progress.receipts)}
    fewest = min(progress.fewest, plan.study.min_sites or len(sites))
    record = RunRecord(
        run=plan.run,
        plan=plan.key,
        attempts=gate.attempt,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=versions(),
        coordinator=fingerprint(key.public_key()) if key else None,
        receipts=receipts,
        study=plan.study,
        epsilon=gate.planned_epsilon,
        observers=attested_epsilons(plan, sites, receipts, fewest)
        if key
        else observer_epsilons(plan, [len(sites)] * len(sites), fewest),
        releases=plan.releases,
        sites=sites,
        history=progress.history,
        other_attempts=progress.other_attempts,
        left_out=progress.left_out,
        stopped=stopped,
        seeded=seeded,
    )
    run = Run(record, result, exported(gate.entries()))
    return run.signed(lambda statement: Signature(**signed(key, statement))) if key else run

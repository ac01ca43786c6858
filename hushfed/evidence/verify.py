"""Checking a run folder against itself and its signatures."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from hushfed.dp.ledger import Entry, LedgerError, imported
from hushfed.dp.release import epsilon_of
from hushfed.protos.keys import signed_by
from hushfed.server.rounds.receipts import check_receipt
from hushfed.task.errors import InputError
from hushfed.task.jobs.result import JobResult
from hushfed.task.protocol.observers import observer_epsilons
from hushfed.task.protocol.receipt import Seal
from hushfed.task.results.folder import (
    ARRAYS,
    LEDGER,
    RECORD,
    REPORTS,
    STUDY,
    Files,
    hashes,
    opened,
    read_folder,
)
from hushfed.task.results.record import RunRecord, versions
from hushfed.task.results.report import report_files
from hushfed.task.results.report_format_1 import report_files_1

_TOLERANCE = 2e-3  # between two versions of the accountant, each an upper bound


@dataclass
class Findings:
    epsilon: float | None = None  # as recomputed
    coordinator: str | None = None  # the fingerprints of those whose signatures hold
    sites: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verify(folder: Path, signers: Collection[str] = (), *, report: bool = True) -> Findings:
    """`signers` are fingerprints that must be among those who signed."""
    if not (folder / "run.json").exists() and not (folder / "seal.json").exists():
        raise InputError(f"{folder} is not a run folder")
    found = Findings()
    try:
        seal, files = read_folder(folder)
        actual = hashes(files)
        found.problems += [
            f"{name} is not the file that was sealed"
            for name in sorted({RECORD, ARRAYS, LEDGER, STUDY, *seal.hashes} - set(REPORTS))
            if name not in actual or actual[name] != seal.hashes.get(name)
        ]
        record, result = opened(folder, files, None)
        _check_signatures(record, seal, found)
        epsilon = epsilon_of(record.releases, record.study.delta, record.study.accounting)
        found.epsilon = epsilon if math.isfinite(epsilon) else None
        tolerance = 1e-6 if record.versions == versions() else _TOLERANCE
        if not math.isclose(epsilon, record.epsilon, rel_tol=tolerance):
            found.problems.append(f"ε is given as {record.epsilon:g}, but is {epsilon:g}")
        found.problems += _observer_problems(record)
        found.problems += _ledger_problems(record, imported(files.get(LEDGER, b"")))
    except (ValueError, ArithmeticError, OSError, LedgerError) as error:
        found.problems.append(str(error))
    else:
        if report and not found.problems:
            _check_report(record, result, seal, files, found)
    signed = {found.coordinator, *found.sites.values()}
    found.problems += [f"{who} has not signed" for who in signers if who.lower() not in signed]
    return found


def _observer_problems(record: RunRecord) -> Iterator[str]:
    """No observer's ε may be below what it would be with every site in every release."""
    sites = len(record.sites)
    for who, least in observer_epsilons(record.study, record.releases, sites, sites).items():
        given = record.observers.get(who)
        if given is not None and (least is None or given < least * (1 - _TOLERANCE)):
            yield f"ε against the observer {who!r} is given as {given:g}, which is too low"


def _ledger_problems(record: RunRecord, entries: list[Entry]) -> Iterator[str]:
    if len(entries) != record.attempts:
        yield f"the ledger has {len(entries)} entries, and the run made {record.attempts} attempts"
    planned = {replace(release, count=1): release.count for release in record.releases}
    charged = Counter(entry.release for entry in entries)
    for release, count in charged.items():
        if count > planned.get(release, 0):
            yield f"the ledger has {release.purpose} releases that the plan does not"
    if (plan := record.planned()).key != record.plan:
        yield "the study or the releases are not those of the plan that was charged"
    if any(entry.run != record.plan for entry in entries):
        yield "the ledger is another run's"
    if len(record.history) > sum(charged[replace(r, count=1)] for r in plan.round_releases):
        yield "the history has rounds that the ledger does not"


def _check_signatures(record: RunRecord, seal: Seal, found: Findings) -> None:
    if record.seeded:
        found.notes.append("The run was seeded, so it carries no guarantee.")
    if not (record.coordinator or seal.signature or record.receipts):
        found.notes.append("No one signed this run: only its consistency can be checked.")
        return
    try:
        if signed_by(seal.signature, seal.statement()) != record.coordinator:
            raise ValueError("it is by another key")
        found.coordinator = record.coordinator
    except ValueError as error:
        found.problems.append(f"the coordinator's signature fails: {error}")
    for site, receipt in record.receipts.items():
        try:
            check_receipt(receipt, record.plan)
            if receipt.releases != record.releases or receipt.answered > record.attempts:
                raise ValueError("the site spent something else")
            if receipt.fingerprint in (record.coordinator, *found.sites.values()):
                raise ValueError("its key has signed for someone else")
            found.sites[site] = receipt.fingerprint
        except ValueError as error:
            found.problems.append(f"the receipt of {site} fails: {error}")
    found.notes += [
        f"{site} gave no receipt." for site in record.sites if site not in record.receipts
    ]


def fresh_report(record: RunRecord, result: JobResult, seal: Seal, files: Files) -> Files:
    """The report that belongs to a folder's other files."""
    content = {name: digest for name, digest in seal.hashes.items() if name not in REPORTS}
    if record.format == 1:
        return report_files_1(record, result, content, files[RECORD])
    return report_files(record, result, content)


def _check_report(
    record: RunRecord, result: JobResult, seal: Seal, files: Files, found: Findings
) -> None:
    for name, content in fresh_report(record, result, seal, files).items():
        if files.get(name) != content:
            found.problems.append(f"{name} is not this run's report; `hushfed report` rewrites it")

"""Checking a run folder against itself and its signatures. Every file is sealed or made again."""

import math
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from hushfed.dp.ledger import Entry, LedgerError, imported
from hushfed.dp.release import epsilon_of
from hushfed.evidence.findings import Findings
from hushfed.evidence.signatures import check_signatures, check_signers
from hushfed.task.jobs.result import JobResult
from hushfed.task.protocol.observers import attested_epsilons, observer_epsilons
from hushfed.task.protocol.receipt import Seal
from hushfed.task.results.folder import (
    ARRAYS,
    HISTORY,
    LEDGER,
    RECORD,
    REPORTS,
    STUDY,
    Files,
    check_run_folder,
    csv_files,
    hashes,
    opened,
    read_folder,
    stored_result_hash,
)
from hushfed.task.results.record import RunRecord, versions
from hushfed.task.results.report import report_files
from hushfed.task.results.report_format_1 import report_files_1
from hushfed.task.study.stored import StoredStudy

_TOLERANCE = 2e-3  # between two versions of the accountant, each an upper bound
_DECIMAL = re.compile(rb"(\d+\.\d+)")
_COORDINATES = re.compile(rb' points="[\d., ]*"')


def verify(folder: Path, signers: Collection[str] = (), *, report: bool = True) -> Findings:
    """`signers` are fingerprints that must be among those who signed."""
    check_run_folder(folder)
    found, record = Findings(), None
    try:
        seal, files = read_folder(folder)
        actual = hashes(files)
        for name in sorted({RECORD, ARRAYS, LEDGER, STUDY, HISTORY, *seal.hashes} - set(REPORTS)):
            if name not in actual or actual[name] != seal.hashes.get(name):
                found.problem("seal", f"{name} is not the file that was sealed")
        record, result = opened(folder, files, None)
        if record.seeded:
            found.note("seeded", "The run was seeded, so it carries no guarantee.")
        check_signatures(record, seal, stored_result_hash(files), found)
        _check_accounting(record, imported(files.get(LEDGER, b"")), found)
        _check_copies(record, result, files, found)
        if report and not found.problems:
            _check_report(fresh_report(record, result, seal, files), seal, files, found)
        if others := sorted({path.name for path in folder.iterdir()} - files.keys()):
            found.note("other_files", f"Not part of the run, and not checked: {', '.join(others)}.")
    except (ValueError, ArithmeticError, OSError, LedgerError) as error:
        found.problem("damaged", str(error))
    check_signers(signers, record, found)
    return found


def fresh_report(record: RunRecord, result: JobResult, seal: Seal, files: Files) -> Files:
    """The report that belongs to a folder's other files."""
    content = {name: digest for name, digest in seal.hashes.items() if name not in REPORTS}
    if record.format == 1:
        return report_files_1(record, content, files[RECORD])
    return report_files(record, result, content)


def _check_accounting(record: RunRecord, entries: list[Entry], found: Findings) -> None:
    epsilon = record.planned().epsilon()
    found.epsilon = epsilon if math.isfinite(epsilon) else None
    tolerance = 1e-6 if record.versions == versions() else _TOLERANCE
    if not math.isclose(epsilon, record.epsilon, rel_tol=tolerance):
        found.problem("epsilon", f"ε is given as {record.epsilon:g}, but is {epsilon:g}")
    for code, problems in (
        ("observer", _observer_problems(record)),
        ("ledger", _ledger_problems(record, entries)),
        ("history", _history_problems(record, entries)),
    ):
        for problem in problems:
            found.problem(code, problem)


def _observer_problems(record: RunRecord) -> Iterator[str]:
    """No observer's ε may be below what it would be with every site in every release."""
    plan, sites = record.planned(), len(record.sites)
    if record.coordinator and record.format > 1:
        least = attested_epsilons(plan, record.sites, record.receipts, sites)
    else:
        least = observer_epsilons(plan, [sites] * sites, sites)
    # The report takes silence for good news. It can say "no guarantee" only of the coordinator.
    for who in least:
        if who not in record.observers or (record.observers[who] is None and who != "coordinator"):
            yield f"ε against the observer {who!r} is not given"
    for who, given in record.observers.items():
        lowest = least.get(who)
        if given is not None and (lowest is None or given < lowest * (1 - _TOLERANCE)):
            yield f"ε against the observer {who!r} is given as {given:g}, which is too low"


def _ledger_problems(record: RunRecord, entries: list[Entry]) -> Iterator[str]:
    if len(entries) != record.attempts:
        yield f"the ledger has {len(entries)} entries, and the run made {record.attempts} attempts"
    planned = {replace(release, count=1): release.count for release in record.releases}
    for release, count in Counter(entry.release for entry in entries).items():
        if count > planned.get(release, 0):
            yield f"the ledger has {release.purpose} releases that the plan does not"
    if record.planned().key != record.plan:
        yield "the study or the releases are not those of the plan that was charged"
    if any(entry.run != record.plan for entry in entries):
        yield "the ledger is another run's"


def _history_problems(record: RunRecord, entries: list[Entry]) -> Iterator[str]:
    stages = {release.purpose for release in record.planned().round_releases}
    ends = [n for n, entry in enumerate(entries, 1) if entry.release.purpose in stages]
    numbers = [0, *(entry.number for entry in record.history)]
    if numbers != sorted(set(numbers)) or numbers[-1] > len(ends):
        yield "the history has rounds that the ledger does not"
        return
    others = record.other_attempts
    made = Counter(attempt.stage for attempt in (*record.history, *(others or ())))
    if others is not None and made != Counter(entry.release.purpose for entry in entries):
        yield "the history does not account for each of the ledger's attempts"
    if any(not set(a.absent) <= set(record.sites) for a in (*record.history, *(others or ()))):
        yield "the history names a site that is not in the run"
    # Spending only grows, so the last round that shows a figure is the one to check.
    last_rounds = {entry.epsilon: entry.number for entry in record.history}
    for given, number in last_rounds.items():
        spent = Counter(entry.release for entry in entries[: ends[number - 1]])
        releases = [replace(release, count=count) for release, count in spent.items()]
        least = epsilon_of(releases, record.study.delta, record.study.accounting)
        if given < min(least, record.epsilon) * (1 - _TOLERANCE):
            yield f"the history gives ε = {given:g} after round {number}, but it was {least:g}"
            return


def _check_copies(record: RunRecord, result: JobResult, files: Files, found: Findings) -> None:
    """Some files only repeat what `run.json` says."""
    differing = [
        name for name, made in csv_files(record, result).items() if files.get(name) != made
    ]
    try:
        study = TypeAdapter(StoredStudy).validate_python(tomllib.loads(files[STUDY].decode()))
        differing += [] if study.same_as(record.study) else [STUDY]
    except (KeyError, ValueError, RecursionError):
        differing.append(STUDY)
    for name in differing:
        found.problem("contradiction", f"{name} does not say what {RECORD} does")


def _check_report(fresh: Files, seal: Seal, files: Files, found: Findings) -> None:
    for name, digest in hashes({name: files.get(name, b"") for name in fresh}).items():
        untouched = seal.hashes.get(name, digest) == digest
        stored = files.get(name, b"")
        if stored != fresh[name] and not (untouched and _rounded_apart(stored, fresh[name])):
            found.problem(
                "report", f"{name} is not this run's report; `hushfed report` rewrites it"
            )


def _rounded_apart(one: bytes, other: bytes) -> bool:
    """Whether two reports differ only in last digits, as when another NumPy computed one."""

    def parts(report: bytes) -> list[tuple[bytes, float]]:
        """Each piece of text or number, and by how much it may differ in absolute terms."""
        lines = _COORDINATES.findall(report)
        text = _DECIMAL.split(_COORDINATES.sub(b" points", report))
        return [(p, 0.0) for p in text] + [(p, 0.15) for p in _DECIMAL.split(b"".join(lines))]

    ours, theirs = parts(one), parts(other)
    return len(ours) == len(theirs) and all(
        a == b
        or (
            bool(_DECIMAL.fullmatch(a) and _DECIMAL.fullmatch(b))
            and math.isclose(float(a), float(b), rel_tol=_TOLERANCE, abs_tol=slack)
        )
        for (a, slack), (b, _) in zip(ours, theirs, strict=True)
    )

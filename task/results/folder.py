"""A run folder's files, to and from bytes."""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import safetensors.numpy
from pydantic_core import to_json

from hushfed.task.errors import InputError
from hushfed.task.jobs.result import JobResult
from hushfed.task.jobs.table import job_for
from hushfed.task.model import Model
from hushfed.task.plugins import allowed_model
from hushfed.task.protocol.receipt import Seal
from hushfed.task.results.record import FORMAT, RunRecord
from hushfed.task.results.spreadsheet import as_text, write_csv
from hushfed.task.results.turnout import turnout
from hushfed.task.study.file import study_toml
from hushfed.task.validation import explained

MAX_FILE_BYTES = 1 << 30
RECORD, ARRAYS, LEDGER, STUDY, SEAL = (
    "run.json", "model.safetensors", "ledger.jsonl", "study.toml", "seal.json"
)  # fmt: skip
HISTORY, STAGES, REPORTS = "history.csv", "stages.csv", ("report.html", "report.json")

Files = Mapping[str, bytes]


def content_files(record: RunRecord, result: JobResult, ledger: bytes) -> dict[str, bytes]:
    """The files that the report is made from."""
    return {
        RECORD: to_json(
            record.model_dump(mode="json") | result.facts.model_dump(mode="json"), indent=1
        ),
        ARRAYS: safetensors.numpy.save(result.arrays()),
        LEDGER: ledger,
        STUDY: study_toml(record.study).encode(),
    } | csv_files(record, result)


def csv_files(record: RunRecord, result: JobResult) -> dict[str, bytes]:
    return _history_files(record) | {
        f"{name}.csv": _csv(list(rows[0]) if rows else [], (row.values() for row in rows))
        for name, rows in result.tables().items()
    }


def _history_files(record: RunRecord) -> dict[str, bytes]:
    header, sites = ["round", "epsilon", "clip", "sites", "absent"], len(record.sites)
    rounds = [
        [r.number, r.epsilon, r.clip, sites - len(r.absent), "; ".join(r.absent)]
        for r in record.history
    ]
    if record.format == 1:
        return {HISTORY: _csv(header, rounds)}
    for row, attempt in zip(rounds, record.history, strict=True):
        faults = (f"{site}: {why}" for site, why in attempt.faults.items())
        row += [int(not attempt.lost), "; ".join(filter(None, [attempt.lost, *faults]))]
    stages = ((s.stage, s.planned, s.made, s.counted, s.epsilon, s.who) for s in turnout(record))
    return {
        HISTORY: _csv([*header, "counted", "why"], rounds),
        STAGES: _csv(["stage", "planned", "made", "counted", "epsilon", "sites"], stages),
    }


def hashes(files: Files) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def result_hash(result: JobResult) -> str:
    """What a site's final receipt names: the hash of the job's facts and arrays."""
    return _result_hash(
        json.loads(result.facts.model_dump_json()), safetensors.numpy.save(result.arrays())
    )


def stored_result_hash(files: Files) -> str:
    facts = {k: v for k, v in json.loads(files[RECORD]).items() if k not in RunRecord.model_fields}
    return _result_hash(facts, files[ARRAYS])


def _result_hash(facts: object, arrays: bytes) -> str:
    return hashlib.sha256(json.dumps(facts).encode() + b"\n" + arrays).hexdigest()


def looks_like_id(given: object) -> bool:
    """Whether a run's id was given in place of its folder."""
    return bool(re.fullmatch("[0-9a-f]{16}", str(given))) and not Path(str(given)).exists()


def check_run_folder(folder: Path) -> None:
    if looks_like_id(folder):
        raise InputError(f"{folder} is a run's id; give its folder, such as {'runs' / folder}")
    if not ((folder / RECORD).is_file() or (folder / SEAL).is_file()):
        raise InputError(f"{folder} is not a run folder: it has no {RECORD}")


def read_folder(folder: Path) -> tuple[Seal, dict[str, bytes]]:
    """The seal, and those of the run's files that are there. Nothing is checked against it."""
    check_run_folder(folder)
    seal = seal_in({SEAL: _read(folder / SEAL)}, folder)
    present = {path.name for path in folder.iterdir()}
    names = present & {RECORD, ARRAYS, LEDGER, SEAL, *REPORTS, *seal.hashes}
    return seal, {name: _read(folder / name) for name in sorted(names)}


def seal_in(files: Files, folder: Path) -> Seal:
    with _or_damaged(folder / SEAL):
        return Seal.model_validate_json(files[SEAL])


def opened(folder: Path, files: Files, model: Model | str | None) -> tuple[RunRecord, JobResult]:
    """A run folder alone never causes an import: `model` must name its custom model again."""
    with _or_damaged(folder / RECORD):
        content = json.loads(files[RECORD])
        if content["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{folder / RECORD} has format {content['format']}; upgrade Hushfed to read it"
            )
        shared = {key: content.pop(key) for key in RunRecord.model_fields if key in content}
        with explained(str(folder / RECORD)):
            record = RunRecord.model_validate(shared)
    if isinstance(model, str):
        model = allowed_model(record.study.model, [model]) if record.study.custom else None
    with _or_damaged(folder / ARRAYS), explained(str(folder / RECORD)):
        arrays = safetensors.numpy.load(files[ARRAYS])
        return record, job_for(record.study, model).stored_result(content, arrays)


@contextmanager
def _or_damaged(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is missing or damaged: {cause}") from None


def _read(path: Path) -> bytes:
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is missing, or over {MAX_FILE_BYTES >> 30} GiB")
    return path.read_bytes()


def _csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    write_csv(
        text, header, ([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    )
    return text.getvalue().encode()

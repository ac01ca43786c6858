"""A finished run: the model, and the account of what it cost. All of it is safe to publish."""

import hashlib
import io
import json
import os
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from hushfed.dp.release import Release
from hushfed.task.data.arrays import is_pair, loaded
from hushfed.task.data.records import Records, array_records, table_features
from hushfed.task.data.sources import open_table
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.errors import InputError
from hushfed.task.files import write_folder
from hushfed.task.jobs.train.evaluation import Estimate
from hushfed.task.model import Array, Model, Vector
from hushfed.task.models.predictor import Predictor
from hushfed.task.plugins import allowed_model
from hushfed.task.protocol.receipt import Receipt, Seal, Signature
from hushfed.task.results.spreadsheet import as_text, write_csv
from hushfed.task.study import Study
from hushfed.task.study.file import study_toml
from hushfed.task.validation import Document, explained

FORMAT = 1
MAX_FILE_BYTES = 1 << 30
SEALED = ("run.json", "model.safetensors", "ledger.jsonl", "study.toml", "history.csv")


@dataclass(frozen=True)
class Round:
    number: int
    epsilon: float  # at least what the run had spent by then
    clip: float
    absent: tuple[str, ...] = ()


class RunRecord(Document):
    """The content of `run.json`."""

    format: Literal[1] = 1
    run: str
    plan: str  # its key in the ledgers
    attempts: int
    finished: str
    versions: dict[str, str]
    study: Study
    epsilon: float  # the plan's, even if the run stopped early
    observers: dict[str, float | None]
    releases: tuple[Release, ...]
    encoding: Encoding
    sites: tuple[str, ...]
    history: tuple[Round, ...]
    private_metrics: dict[str, Estimate] = {}
    test_metrics: dict[str, float] | None = None
    unlearned: tuple[str, ...] = ()
    faint: bool = False  # the noised count of units could be zero
    stopped: str | None = None
    simulated: bool = False
    seeded: bool = False
    coordinator: str | None = None  # the fingerprint that must have signed the seal
    receipts: dict[str, Receipt] = {}


@dataclass(frozen=True, eq=False)
class Run:
    record: RunRecord = field(repr=False)
    parameters: Vector = field(repr=False)
    custom: Model | None = field(default=None, repr=False)
    ledger: bytes = field(default=b"", repr=False)
    signature: Signature | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        return f"Run(epsilon={self.epsilon:.4g}, delta={self.delta:g}, metrics={self.metrics})"

    @property
    def study(self) -> Study:
        return self.record.study

    @property
    def epsilon(self) -> float:
        """Covers everything that the run learned: encoding, training and evaluation."""
        return self.record.epsilon

    @property
    def delta(self) -> float:
        return self.study.delta

    @property
    def releases(self) -> list[dict[str, Any]]:
        """All that another accountant needs to recompute `epsilon`."""
        return [asdict(release) for release in self.record.releases]

    @property
    def metrics(self) -> dict[str, Any]:
        """`private`: estimates from held-out units. `test`: exact, if public rows were given."""
        record = self.record
        private = {name: asdict(estimate) for name, estimate in record.private_metrics.items()}
        test = {} if record.test_metrics is None else {"test": record.test_metrics}
        return {"private": private} | test

    def summary(self) -> dict[str, Any]:
        record = self.record
        return {
            "run": record.run,
            "epsilon": self.epsilon,
            "delta": self.delta,
            "guarantee": not record.seeded,
            "accounting": self.study.accounting,
            "trust": self.study.trust,
            "observers": record.observers,
            "rounds": len(record.history),
            "sites": list(record.sites),
            "metrics": self.metrics,
            "releases": self.releases,
            "unlearned": list(record.unlearned),
            "faint": record.faint,
            "stopped": record.stopped,
        }

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.study, self.record.encoding, self.custom)

    def predict(self, rows: Any) -> Array:
        """A class or a value for each row: of a file, a data frame, a list of dicts or an array."""
        if self.study.classes:
            return np.asarray(_typed(self.study.classes)[self.probabilities(rows).argmax(axis=1)])
        predict = self.predictor.values if self.study.regression else self.predictor.outputs
        return predict(self.parameters, self._records(rows))

    def probabilities(self, rows: Any) -> NDArray[np.float64]:
        """A column for each of `study.classes`."""
        if not self.study.classes:
            raise InputError("this run's label has no classes, so it has no probabilities")
        return self.predictor.probabilities(self.parameters, self._records(rows))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the run folder, which must be new or empty."""
        write_folder(Path(folder), self.files())

    def files(self) -> dict[str, bytes]:
        files = self._sealed_files()
        seal = self.seal(files)
        return files | {"seal.json": seal.model_dump_json(indent=1).encode()} | self.report(seal)

    def seal(self, files: dict[str, bytes] | None = None) -> Seal:
        hashes = {name: sha256(part) for name, part in (files or self._sealed_files()).items()}
        return Seal(hashes=hashes, signature=self.signature)

    def report(self, seal: Seal) -> dict[str, bytes]:
        from hushfed.task.results.report import (
            report_files,  # predicting need not load the templates
        )

        return report_files(self, seal.hashes)

    def _sealed_files(self) -> dict[str, bytes]:
        history, sites = io.StringIO(), len(self.record.sites)
        write_csv(
            history,
            ["round", "epsilon", "clip", "sites", "absent"],
            (
                (r.number, r.epsilon, r.clip, sites - len(r.absent), as_text("; ".join(r.absent)))
                for r in self.record.history
            ),
        )
        return {
            "run.json": self.record.model_dump_json(indent=1).encode(),
            "model.safetensors": safetensors.numpy.save({"parameters": self.parameters}),
            "ledger.jsonl": self.ledger,
            "study.toml": study_toml(self.study).encode(),
            "history.csv": history.getvalue().encode(),
        }

    def _records(self, rows: Any) -> Records:
        if self.study.input_shape:
            given = loaded(rows)
            return array_records(given[0] if is_pair(given) else given, None, self.study)
        return table_features(open_table(rows, self.study, labelled=False), self.study)


def load(folder: str | os.PathLike[str], *, model: Model | str | None = None) -> Run:
    """Open a run folder. To predict, a custom model is needed again: itself, or its name.

    A run folder alone never causes an import.
    """
    path = Path(folder, "run.json")
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no run.json")
    try:
        content = json.loads(read_part(path))
        if content["format"] != FORMAT:
            raise InputError(f"{path} has format {content['format']}; upgrade Hushfed to read it")
        with explained(str(path)):
            record = RunRecord.model_validate(content)
        parameters = safetensors.numpy.load_file(path.with_name("model.safetensors"))["parameters"]
        if isinstance(model, str):
            model = allowed_model(record.study.model, [model]) if record.study.custom else None
        ledger, seal = path.with_name("ledger.jsonl"), path.with_name("seal.json")
        signature = Seal.model_validate_json(read_part(seal)).signature if seal.exists() else None
        run = Run(
            record, parameters, model, read_part(ledger) if ledger.exists() else b"", signature
        )
        if model or not record.study.custom:
            expected = run.predictor.model.initial_parameters()
            if parameters.shape != expected.shape or not np.isfinite(parameters).all():
                raise ValueError("its weights do not fit its model")
    except InputError:
        raise
    except (
        ValueError, KeyError, TypeError, OSError, RecursionError, safetensors.SafetensorError
    ) as error:  # fmt: skip
        raise InputError(f"the run folder {folder} is damaged: {error}") from None
    return run


def read_part(path: Path) -> bytes:
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is missing, or over {MAX_FILE_BYTES >> 30} GiB")
    return path.read_bytes()


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("hushfed", "flwr", "numpy", "scipy")}


def _typed(classes: tuple[str, ...]) -> Array:
    """Classes that spell integers or truth values come back as such, to compare with labels."""
    if set(classes) == {"False", "True"}:
        return np.array([name == "True" for name in classes])
    try:
        numbers = np.array(classes, np.float64)
    except ValueError:
        return np.array(classes)
    whole = (np.abs(numbers) < 2**53).all() and (numbers == np.rint(numbers)).all()
    return numbers.astype(np.int64) if whole else np.array(classes)

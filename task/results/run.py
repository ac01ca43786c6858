"""A finished run: its result, and the account of what it cost. All of it is safe to publish."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.data.arrays import inputs_to_predict
from hushfed.task.data.check import unreadable_notes
from hushfed.task.data.records import Records, array_records, table_features
from hushfed.task.data.sources import open_table
from hushfed.task.errors import InputError
from hushfed.task.files import write_folder
from hushfed.task.jobs.result import JobResult
from hushfed.task.model import Array, Model, Vector
from hushfed.task.models.predictor import decided
from hushfed.task.models.terms import Names, Term
from hushfed.task.protocol.receipt import Seal, Signature
from hushfed.task.results.brief import brief
from hushfed.task.results.estimator import FittedEstimator
from hushfed.task.results.folder import (
    ARRAYS,
    LEDGER,
    RECORD,
    SEAL,
    Files,
    content_files,
    hashes,
    opened,
    read_folder,
    seal_in,
)
from hushfed.task.results.record import RunRecord
from hushfed.task.results.turnout import run_warnings, turnout
from hushfed.task.study import Study
from hushfed.task.tables import DateOrder, DecimalMark, Table, category_key

log = logging.getLogger("hushfed")
_INTEGER = re.compile("0|-?[1-9][0-9]{0,15}")


@dataclass(frozen=True, eq=False, repr=False)
class Run(FittedEstimator):
    """What a run found, and what that cost. `simulate`, `load` and a hub's `train` return one.

    A notebook shows its summary, and scikit-learn takes it as a fitted estimator.

    Attributes:
        record: What every run records: its id (`record.run`), sites, history and receipts.
        result: What its job found.
        ledger: Its charges, as in `ledger.jsonl`.
        sealed: Its files, once they are signed or if they came from a folder.

    Example:
        >>> import hushfed
        >>> from hushfed.example import example_sites
        >>> sites = example_sites()
        >>> run = hushfed.simulate(sites, label="readmitted", rounds=20)
        >>> round(run.epsilon, 2), run.probabilities(sites["coast"]).shape
        (1.0, (2000, 2))
        >>> run.term("Ward", names=["general", "surgery"]).points[0].count("surgery")
        1
        >>> run.save("first-run")
        >>> hushfed.load("first-run").epsilon == run.epsilon
        True
    """

    record: RunRecord
    result: JobResult
    ledger: bytes = b""
    sealed: Files | None = None

    def __repr__(self) -> str:
        return f"Run(epsilon={self.epsilon:.4g}, delta={self.delta:g}, metrics={self.metrics})"

    def _repr_html_(self) -> str:
        return brief(self.record, self.result).html()

    @property
    def study(self) -> Study:
        """The study as it was run, with whatever was read from the data filled in."""
        return self.record.study

    @property
    def epsilon(self) -> float:
        """The run's ε. It covers every stage, and is the plan's even if the run stopped early."""
        return self.record.epsilon

    @property
    def delta(self) -> float:
        """The δ at which `epsilon` holds."""
        return self.study.delta

    @property
    def releases(self) -> list[dict[str, Any]]:
        """Each stage's noise, rate and count: all that another accountant needs for `epsilon`."""
        return [asdict(release) for release in self.record.releases]

    @property
    def metrics(self) -> dict[str, Any]:
        """`private`: estimates from held-out units. `test`: exact, if public rows were given."""
        return dict(self.result.summary().get("metrics", {}))

    @property
    def parameters(self) -> Vector:
        """The model's weights, as one flat vector."""
        return self.result.parameters

    @property
    def tables(self) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        """The job's tables by name, each a list of rows."""
        return self.result.tables()

    @property
    def statistics(self) -> Sequence[Mapping[str, Any]]:
        """What `describe` found: `column`, `level`, `group`, `statistic`, `value`, `low`, `high`.

        Raises:
            InputError: If the run's job is another.
        """
        return self._table("statistics", "describe")

    @property
    def coefficients(self) -> Sequence[Mapping[str, Any]]:
        """What `estimate` found: `term`, `estimate`, `standard_error`, `low` and `high`.

        They are on the link's scale, in the column's own units, and `None` where the data cannot
        tell.

        Raises:
            InputError: If the run's job is another.
        """
        return self._table("coefficients", "estimate")

    @property
    def importance(self) -> list[dict[str, Any]]:
        """How far each column moves an additive model's score, the furthest first.

        Returns:
            The table `importance`. A row has the `column`; `alone`, its curve's
            `Term.importance`; `in_pairs`, the root of the sum of squares of its pairs'; and
            `importance`, that of both. They are `None` for a column that could not be learned.

        Raises:
            InputError: If the run has no additive model.
        """
        return self.result.terms().importance()

    @property
    def terms(self) -> tuple[Term, ...]:
        """An additive model's curves and pairs, the most important first.

        Raises:
            InputError: If the run has no additive model.
        """
        return self.result.terms().ranked

    @property
    def intercept(self) -> float | NDArray[np.float64]:
        """What the effects of `terms` are added to. With over two classes, there is one for each.

        Raises:
            InputError: If the run has no additive model.
        """
        return copy(self.result.terms().intercept)

    def term(self, column: str, second: str | None = None, *, names: Names | None = None) -> Term:
        """Look up a column's curve, or a pair's table, in an additive model.

        Args:
            column: A column's name, in any case and spacing.
            second: A pair's other column. The term has them in the order given.
            names: Categories that you know a column has, where the study does not declare them.
                Each labels the hash bucket that it falls in, at no cost in ε. For a pair of two
                such columns, a dict of lists by column.

        Returns:
            The term.

        Raises:
            InputError: If the run has no additive model, the model has no such column or pair, or
                `names` has no unnamed categories to label.
        """
        return self.result.terms().find([column] if second is None else [column, second], names)

    @property
    def warnings(self) -> list[dict[str, str]]:
        """Each has a `code` and a `message`. There are none if all went as planned."""
        found = run_warnings(self.record, self.result)
        return [{"code": code, "message": text} for code, text in found.items()]

    def summary(self) -> dict[str, Any]:
        """Return what a command prints of the run with `--json`."""
        record = self.record
        return {
            "run": record.run,
            "job": self.study.job,
            "epsilon": self.epsilon,
            "delta": self.delta,
            "guarantee": not record.seeded,
            "accounting": self.study.accounting,
            "trust": self.study.trust,
            "observers": record.observers,
            "rounds": len(record.counted_rounds),
            "sites": list(record.sites),
            "left_out": record.left_out,
            "stages": [asdict(stage) for stage in turnout(record)],
            "releases": self.releases,
            "stopped": record.stopped,
            "warnings": self.warnings,
            **self.result.summary(),
            **self.tables,
        }

    def predict(
        self,
        rows: Any,
        *,
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        encoding: str | None = None,
    ) -> Array:
        """Predict the label.

        Args:
            rows: A file's path, a data frame, a dict of columns or a list of dicts, with the
                study's columns. For a run on arrays, an array of inputs.
            decimal: The decimal mark of `rows`, "." or ",". By default, the run's.
            date_order: "dmy" or "mdy", for dates such as 01/02/2024. By default, the run's.
            encoding: Of a text file that is not Unicode, such as "cp1252".

        Returns:
            For each row, the likeliest class after any `class_weights`, or the predicted mean.

        Raises:
            InputError: If the rows cannot be read, or the run has no model.
        """
        if self.study.classes:
            chances = self.probabilities(
                rows, decimal=decimal, date_order=date_order, encoding=encoding
            )
            chosen = decided(chances, self.result.decision_weights)
            return np.asarray(self._typed_classes()[chosen])
        return self.result.values(self._records(rows, decimal, date_order, encoding))

    def probabilities(
        self,
        rows: Any,
        *,
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        encoding: str | None = None,
    ) -> NDArray[np.float64]:
        """Predict each class's probability.

        Args:
            rows, decimal, date_order, encoding: As for `predict`.

        Returns:
            A row for each of `rows`, and a column for each of `study.classes`.

        Raises:
            InputError: If the rows cannot be read, or the label has no classes.
        """
        if not self.study.classes:
            raise InputError("this run's label has no classes, so it has no probabilities")
        return self.result.probabilities(self._records(rows, decimal, date_order, encoding))

    def read(
        self,
        rows: Any,
        *,
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        encoding: str | None = None,
    ) -> Table:
        """Open a table as `predict` does, and log the values that the model cannot use.

        Args:
            rows, decimal, date_order, encoding: As for `predict`. A `Table` keeps its own settings.

        Returns:
            The table, which `predict` and `probabilities` take as `rows`.

        Raises:
            InputError: If the rows cannot be read, or the run takes arrays.
        """
        if isinstance(rows, Table):
            decimal, date_order = decimal or rows.decimal, date_order or rows.date_order
        table = open_table(
            rows,
            inputs := self.result.inputs(self.study),
            labelled=False,
            decimal=decimal or self.record.decimal,
            date_order=date_order or self.record.date_order,
            encoding=encoding,
        )
        if not isinstance(rows, Table):  # which had its notes when it was opened
            for note in unreadable_notes(table, inputs, self.result.encoding):
                log.warning("%s", note)
        return table

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the run folder, whole or not at all.

        Args:
            folder: Where. It must be new or empty.

        Raises:
            InputError: If the folder holds anything, or cannot be made.
        """
        write_folder(Path(folder), self.files())

    def files(self) -> Files:
        """Return the run folder's content, by file name."""
        return self.sealed or self._files(lambda _: None)

    def signed(self, sign: Callable[[bytes], Signature]) -> "Run":
        """Return this run with its files fixed and signed.

        Args:
            sign: Gives the coordinator's signature on a statement.
        """
        return replace(self, sealed=self._files(sign))

    def _typed_classes(self) -> Array:
        return _typed(self.study.classes or ())

    def _table(self, name: str, job: str) -> Sequence[Mapping[str, Any]]:
        if name not in (tables := self.tables):
            raise InputError(f"only the job {job} gives {name}, and this run's is {self.study.job}")
        return tables[name]

    def _files(self, sign: Callable[[bytes], Signature | None]) -> Files:
        from hushfed.task.results.report import report_files  # predicting need not load it

        files = content_files(self.record, self.result, self.ledger)
        content = hashes(files)
        report = report_files(self.record, self.result, content)
        seal = Seal(hashes=content | hashes(report))
        seal = seal.model_copy(update={"signature": sign(seal.statement())})
        return files | report | {SEAL: seal.model_dump_json(indent=1).encode()}

    def _records(
        self,
        rows: Any,
        decimal: DecimalMark | None,
        date_order: DateOrder | None,
        encoding: str | None,
    ) -> Records:
        if self.study.takes_arrays:
            return array_records(inputs_to_predict(rows, len(self.study.inputs)), None, self.study)
        return table_features(
            self.read(rows, decimal=decimal, date_order=date_order, encoding=encoding),
            self.result.inputs(self.study),
        )


def load(folder: str | os.PathLike[str], *, model: Model | str | None = None) -> Run:
    """Open a run folder. That alone never imports any code.

    Args:
        folder: What `Run.save`, `hushfed simulate` or `hushfed train` wrote.
        model: To predict with a custom model, that model again: itself, or its `module:function`.

    Returns:
        The run.

    Raises:
        InputError: If the folder is damaged, is from a later version, or its model is not the one
            that was sealed.
    """
    return _sealed_run(*read_folder(Path(folder)), Path(folder), model)


def run_in(files: Files, folder: Path) -> Run:
    """The run that a folder's `files` hold. Errors name them by `folder`."""
    return _sealed_run(seal_in(files, folder), files, folder, None)


def _sealed_run(seal: Seal, files: Files, folder: Path, model: Model | str | None) -> Run:
    record, result = opened(folder, files, model)
    for name, found in hashes({name: files[name] for name in (RECORD, ARRAYS)}).items():
        if found != seal.hashes.get(name):
            raise InputError(f"{folder / name} is damaged: it is not the file that was sealed")
    return Run(record, result, files.get(LEDGER, b""), files)


def _typed(classes: tuple[str, ...]) -> Array:
    """Classes that spell integers or truth values come back as such, to compare with labels.

    A code such as 007 is not the integer 7, so it stays as it was written.
    """
    if set(classes) == {"False", "True"}:
        return np.array([name == "True" for name in classes])
    keys = [category_key(name) or "" for name in classes]
    whole = all(_INTEGER.fullmatch(key) and abs(int(key)) < 2**53 for key in keys)
    return np.array([int(key) for key in keys], np.int64) if whole else np.array(classes)

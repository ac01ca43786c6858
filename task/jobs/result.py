"""What a job found, in the forms that a run folder, a terminal and a report need."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from hushfed.task.data.records import Records
from hushfed.task.encoding.encoder import Encoding
from hushfed.task.errors import InputError
from hushfed.task.jobs.plots import Plot
from hushfed.task.model import Array, Floats, Vector
from hushfed.task.models.predictor import Predictor
from hushfed.task.models.terms import Terms
from hushfed.task.study import Study
from hushfed.task.validation import Document

Arrays = dict[str, NDArray[Any]]
_NO_MODEL = "this run's job gives no model"


@dataclass(frozen=True)
class Section:
    """A further part of a result. The terminal shows only its `gist`.

    Attributes:
        title: Its heading in the report.
        explanation: How to read it.
        header, rows: A table, as in `Display`.
        plots: Small plots, shown side by side.
        notes: What is left out, and anything else that follows the plots.
        gist: One sentence, or nothing.
    """

    title: str
    explanation: str = ""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    plots: Sequence[Plot] = ()
    notes: Sequence[str] = ()
    gist: str = ""


@dataclass(frozen=True)
class Display:
    """A result in words and figures, alike on the terminal and in the report.

    Attributes:
        action: What the run did, to be followed by "across 3 sites".
        title: The heading of the report's section.
        header: The titles of the table's columns.
        rows: The table's rows, as text.
        explanation: How to read the table. Only the report shows it.
        sections: What else there is to show.
    """

    action: str
    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    explanation: str = ""
    sections: Sequence[Section] = ()


class JobResult(ABC):
    """All of it comes from releases, so all of it is public.

    `figures_from` names the stage that its displayed table comes from, so that a reader can be told
    if that stage lacked a site.
    """

    figures_from: str = ""

    @property
    @abstractmethod
    def facts(self) -> Document:
        """What `run.json` holds of it, beside the keys that every run has."""

    @abstractmethod
    def display(self) -> Display:
        """What people are shown."""

    def warnings(self) -> dict[str, str]:
        """What a reader must not miss: a message for each code. Empty if all went as planned."""
        return {}

    def arrays(self) -> Arrays:
        """What `model.safetensors` holds."""
        return {}

    def tables(self) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        """Rows, by name. Each is a CSV file in the run folder, and a key of the run's JSON."""
        return {}

    def summary(self) -> dict[str, Any]:
        """The other keys that it adds to the run's JSON."""
        return {}

    @property
    def parameters(self) -> Vector:
        """The model's weights. Unlike `fitted`, this needs no custom model to be loaded."""
        raise InputError(_NO_MODEL)

    def fitted(self) -> tuple[Predictor, Vector]:
        """The model and its parameters."""
        raise InputError(_NO_MODEL)

    @property
    def about_predictions(self) -> str:
        """What someone who reads its predictions must know, if anything."""
        return ""

    def inputs(self, study: Study) -> Study:
        """The study as it reads the rows to predict."""
        return study

    def values(self, records: Records) -> Array:
        """For each row, the predicted mean, or a custom model's own outputs."""
        predictor, parameters = self.fitted()
        predict = predictor.values if predictor.study.regression else predictor.outputs
        return predict(parameters, records)

    def probabilities(self, records: Records) -> Floats:
        """For each row, each class's."""
        predictor, parameters = self.fitted()
        return predictor.probabilities(parameters, records)

    @property
    def encoding(self) -> Encoding | None:
        """What the model learned of its columns, if it learned any categories."""
        return None

    def terms(self) -> Terms:
        """An additive model's curves and pairs."""
        raise InputError(_NO_MODEL)

    @property
    def decision_weights(self) -> Sequence[float] | None:
        """What each class's probability is multiplied by, to choose among them."""
        return None

    def tested_on(self, rows: Records) -> "JobResult":
        """This result, with exact metrics on rows that are public."""
        raise InputError(f"{_NO_MODEL} to test")

"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from hushfed.dp.accounting.method_names import Method
from hushfed.dp.mechanisms.trust import Trust

Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
StudyFile = Annotated[Path, Argument(metavar="STUDY", help="A study, as `hushfed init` writes.")]
RunFolder = Annotated[Path, Argument(metavar="RUN_DIR", help="A run folder.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="A new folder for the run. [default: runs/<run id>]")
]

Job = Annotated[
    str | None,
    Option(metavar="NAME", help="train, describe, estimate or evaluate. [default: train]"),
]
Label = Annotated[str | None, Option(metavar="COL", help="The outcome: the column to predict.")]
By = Annotated[str | None, Option(metavar="COL", help="describe, evaluate: the groups.")]
SavedRun = Annotated[
    Path | None, Option(metavar="RUN_DIR", help="evaluate: the saved run to score.")
]
Sites = Annotated[
    list[str] | None, Option(metavar="NAME", help="Only this site takes part. Repeatable.")
]
Time = Annotated[
    str | None, Option(metavar="COL", help="Follow-up time. The label is then the event.")
]
Exposure = Annotated[str | None, Option(metavar="COL", help="poisson: each row's exposure.")]
Family = Annotated[
    Literal["logistic", "linear", "poisson", "hazard"] | None,
    Option(case_sensitive=False, help="estimate: the regression. [default: from the label]"),
]
Ignore = Annotated[list[str] | None, Option(metavar="COL", help="Leave a column out. Repeatable.")]
Unit = Annotated[
    str | None, Option(metavar="COL", help="The column that ties one person's rows together.")
]
RowsArePeople = Annotated[
    bool, Option("--rows-are-people", help="Each row is a different person, even if an id repeats.")
]
Task = Annotated[
    Literal["classification", "regression"] | None,
    Option(help="What a numeric label is. [default: classes, if it has 10 whole values or fewer]"),
]
Decimal = Annotated[
    Literal[".", ","] | None, Option(help="The decimal mark, where 1.234 or 1,234 is ambiguous.")
]
DateOrder = Annotated[
    Literal["dmy", "mdy"] | None, Option(help="Day or month first, where 01/02/2024 is ambiguous.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of a text file that is not Unicode, such as cp1252.")
]
Screening = Annotated[
    Literal["stop", "warn", "off"] | None,
    Option(help="If one site's table is coded unlike the others'. warn goes on. [default: stop]"),
]

Model = Annotated[
    str | None,
    Option(metavar="NAME", help="additive, linear, mlp or module:function. [default: additive]"),
]
AllowModel = Annotated[
    list[str] | None, Option(metavar="MODULE:FUNCTION", help="A custom model that may be loaded.")
]
Epsilon = Annotated[float | None, Option(help="The whole run's ε. [default: 1]")]
Delta = Annotated[float | None, Option(help="The whole run's δ. [default: 1e-6]")]
Rounds = Annotated[
    int | None, Option(help="Training rounds. [default: 60, or 200 for other models]")
]
SamplingRate = Annotated[
    float | None,
    Option(help="The chance that a person joins a round. [default: chosen for the model]"),
]
Accounting = Annotated[
    Method | None,
    Option(case_sensitive=False, help="How ε adds up. [default: pld]"),
]
TrustMode = Annotated[
    Trust | None,
    Option(
        case_sensitive=False,
        help="Who adds noise. [default: the least noise that all sites accept]",
    ),
]
MaxEpsilon = Annotated[float | None, Option(help="The cap on ε, over all runs on this data.")]
MaxDelta = Annotated[float | None, Option(help="The cap's δ. [default: 1e-6]")]
State = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        envvar="HUSHFED_STATE",
        help="The state folder. [default: in your data folder]",
    ),
]


def state_folder(given: Path | None) -> Path:
    from hushfed.task import state

    return state.state_folder(given)

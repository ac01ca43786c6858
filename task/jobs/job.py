"""What a job is, and so all that the engine knows of one.

A job has two halves. At a site, each `Stage` turns a query into a `Statistic`: a sum and its
bound. At the coordinator, a `Learner` chooses the queries and takes in the noised answers.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
from pydantic import Field

from hushfed.dp.mechanisms.noise import Noised
from hushfed.task.data.declare import Needs
from hushfed.task.data.records import Records
from hushfed.task.data.sums import Statistic
from hushfed.task.errors import InputError
from hushfed.task.jobs.result import Arrays, Display, JobResult
from hushfed.task.model import Model, Vector
from hushfed.task.study import Study
from hushfed.task.validation import Document

# Three attempts at σ√3, averaged, cost and tell the same as one at σ, but survive losing one.
SHORT_STAGE_ATTEMPTS = 3

# Keys that only some jobs use. Any other job would take the column that one names for a predictor.
JOB_KEYS = {
    "family": "estimate",
    "exposure": "estimate",
    "time": "describe or estimate",
    "by": "describe or evaluate",
    "scored": "evaluate",
}

ROUND_KEYS = "rounds", "sampling_rate"

Units = Literal["all", "not held out", "held out", "labelled or not"]


class Query(Document):
    """The public settings of one attempt. Each stage has a kind of its own.

    A unit that joins brings each of its rows with a chance of at most 1 / `rows_per_unit`, and
    never more than one row. Units join at `thinning` times the stage's rate: that saves work
    where a table is larger than a job needs, and is charged as the full rate.
    """

    # Fields that may change at every attempt, and never change how long a reply takes.
    VARYING: ClassVar[set[str]] = set()

    rows_per_unit: Annotated[int, Field(ge=1, le=10**6)] = 1
    thinning: Annotated[float, Field(ge=1e-6, le=1)] = 1.0


AnyQuery = TypeVar("AnyQuery", bound=Query)


@dataclass(frozen=True)
class Stage(Generic[AnyQuery]):
    """Attempts at one kind of release, all with the same noise.

    Attributes:
        name: Its name in the plan, the ledgers and the report.
        query: The kind of document that asks for one attempt.
        statistic: Gives the sum that a query, and the parameters sent with it, stand for. It
            raises `ValueError` if they do not fit the study.
        share: Its share of the budget, as a part of the sum of 1/σ². The stages with `None`
            divide what is left, and their attempts are the run's rounds.
        attempts: How many it has. One that is lost is used up.
        sampling_rate: The chance that a unit joins an attempt.
        units: Which of a site's units it covers. Only "labelled or not" has the rows whose label
            is unusable, and `Records.unrecognised`.
        by_site: Whether each site's sum is released, with all the noise, in place of their total.
    """

    name: str
    query: type[AnyQuery]
    statistic: Callable[[AnyQuery, Vector | None], Statistic]
    share: float | None
    attempts: int = SHORT_STAGE_ATTEMPTS
    sampling_rate: float = 1.0
    units: Units = "all"
    by_site: bool = False

    @property
    def has_rounds(self) -> bool:
        return self.share is None


@dataclass(frozen=True)
class Question:
    """What a learner asks next. `clip` is for the history, which otherwise shows the bound."""

    query: Query
    parameters: Vector | None = None
    clip: float | None = None


@dataclass(frozen=True)
class Outlook:
    """What a learner may know of a run: its sites, and each stage's noise over its bound."""

    sites: tuple[str, ...]
    noise: Mapping[str, float]


class Learner(ABC):
    """A job's half at the coordinator. It sees only noised values.

    It keeps each release in `releases`, by stage, and is given them again after a crash. A stage
    that is released site by site has a row for each of `outlook.sites`: NaN if it was absent.
    """

    def __init__(self, job: "Job", outlook: Outlook) -> None:
        self.outlook, self._stages = outlook, job.stages
        self.releases: defaultdict[str, list[Noised]] = defaultdict(list)
        self.start: Vector | None = None  # parameters that `Job.check_start` has passed

    @abstractmethod
    def ask(self, stage: str) -> Question | None:
        """The stage's next question, or `None` to end the stage. Asking changes nothing."""

    @abstractmethod
    def result(self) -> JobResult:
        """What is known so far, or an `InputError` if that is nothing."""

    def absorb(self, stage: str, release: Noised) -> None:
        """Take in the answer to the stage's latest question."""
        self.releases[stage].append(release)

    def note_sites(self, stage: str, sites: Collection[str]) -> None:  # noqa: B027
        """Just before `absorb`: whose sums are in that release. `restore` does not repeat it."""

    def forget(self, stage: str, place: int) -> None:
        """Drop one release of a stage that counts all units, as that stage ends: it was false."""
        del self.releases[stage][place]

    def parameters(self) -> Vector | None:
        """The model so far, for Flower's `Result`."""
        return None

    def metrics(self) -> dict[str, float]:
        """Figures about `parameters`, for Flower's `Result`."""
        return {}

    def state(self) -> Arrays:
        """What the checkpoint keeps."""
        return {
            f"{stage}.{index}": np.append(release.total, release.deviation)
            for stage, releases in self.releases.items()
            for index, release in enumerate(releases)
        }

    def restore(self, arrays: Arrays) -> None:
        """Go on from `state`."""
        for stage in self._stages:
            shape = (len(self.outlook.sites), -1) if stage.by_site else (-1,)
            for release in saved_releases(arrays, stage.name):
                self.absorb(stage.name, Noised(release.total.reshape(shape), release.deviation))


def saved_releases(arrays: Arrays, stage: str) -> list[Noised]:
    """One stage's releases in a learner's `state`."""
    saved = takewhile(lambda name: name in arrays, (f"{stage}.{index}" for index in count()))
    return [Noised(arrays[name][:-1], float(arrays[name][-1])) for name in saved]


class Job(ABC):
    """One study's job. Making one raises `InputError` if the study lacks what the job needs.

    `model` is the study's custom model, where there is one and the caller has loaded it.
    """

    needs: ClassVar[Needs] = Needs()
    keys: ClassVar[Collection[str]] = ()  # those of `JOB_KEYS` that it uses
    ignores: ClassVar[Collection[str]] = ()  # keys that it chooses for itself
    needs_start: ClassVar[bool] = False  # whether it must be given parameters, at every start
    stages: Sequence[Stage[Any]]

    def __init__(self, study: Study, model: Model | None = None) -> None:
        self.study, self.model = study, model
        for key, jobs in JOB_KEYS.items():
            if getattr(study, key) and key not in self.keys:
                raise InputError(f"{key} is for the job {jobs}, and this study's is {study.job}")
        unlisted = [name for name, column in study.categories.items() if not column.categories]
        if self.needs.levels and unlisted:
            raise InputError(
                f"list the categories of {', '.join(unlisted):.300} in the study, so that they "
                f"have names; `hushfed init --job {study.job}` lists those that many people share"
            )

    @abstractmethod
    def learner(self, outlook: Outlook) -> Learner:
        """The half that runs at the coordinator."""

    @abstractmethod
    def stored_result(self, facts: dict[str, Any], arrays: Arrays) -> JobResult:
        """The result that a run folder holds, or a `ValueError` if it is damaged."""

    def check(self) -> None:  # noqa: B027
        """Before a plan is made: raise `InputError` for a study that is sure to fail."""

    def rehearse(self, like: Records) -> None:  # noqa: B027
        """At a site, before any charge: try users' code on made-up records of these shapes."""

    def trials(self) -> Mapping[str, Question]:
        """By stage, a harmless question that is about as slow as the real ones.

        A site tries each on made-up records: to see whether it can meet the deadline, and after a
        failure, to tell its own faults from those of a record or a query.
        """
        return {}

    def precision(self, people: int, outlook: Outlook) -> Display:
        """What precision to expect with that many people, for `hushfed plan`."""
        raise InputError(f"the job {self.study.job} cannot say what precision to expect")

    def earlier_result(self, arrays: Arrays) -> JobResult:
        """The result so far in a checkpoint that an earlier release wrote."""
        raise InputError("an earlier version of Hushfed began the run, and it had no result yet")

    def check_given(self, parameters: Vector | None) -> None:
        """As `check_start`, where there may be no parameters."""
        if parameters is not None or self.needs_start:
            self.check_start(np.empty(0) if parameters is None else parameters)

    def check_start(self, parameters: Vector) -> None:
        """Raise `InputError` unless the job can start from these parameters."""
        raise InputError(f"the job {self.study.job} takes no initial parameters")

"""A site's policy: the terms on which it answers."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from hushfed.dp.cap import RenyiFilter
from hushfed.dp.mechanisms.trust import Trust
from hushfed.task.protocol.budget import Order
from hushfed.task.protocol.roster import Fingerprint, MaxRows
from hushfed.task.study.keys import Delta, Epsilon
from hushfed.task.tables import DateOrder, DecimalMark
from hushfed.task.tables.mapping import NO_MAPPING, SiteMapping
from hushfed.task.validation import Document, explained


class Policy(Document):
    """The content of `policy.json`."""

    format: Literal[2] = 2
    max_epsilon: Epsilon
    max_delta: Delta = 1e-6
    order: Order
    first_cap: tuple[float, float] | None = None  # what a service's command line may still say
    unit: str | None = None
    rows_are_people: bool = False
    columns: tuple[str, ...] | None = None  # those that studies may use; None is all of them
    trust: Trust = "distributed"  # the most that it will place in the coordinator
    colluders: Annotated[int, Field(ge=0)] = 1
    min_roster: Annotated[int, Field(ge=1)] = 1
    peers: tuple[Fingerprint, ...] = ()  # pinned one by one, beside any confirmed roster
    ask: bool = False
    publish_budget: bool = True  # whether the coordinator is told how much is left
    max_rows: MaxRows = 100_000
    models: tuple[str, ...] = ()
    data: Path | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None  # of a text file: as given, or as found when it was first read
    mapping: SiteMapping = NO_MAPPING  # `unit` and `columns` use its new names
    secret: str = Field(repr=False)

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, given: Any) -> Any:
        """A site keeps the terms that it had: every column, and each row unless it named a unit."""
        if isinstance(given, dict) and given.get("format") == 1:
            return {"trust": "central"} | given | {"format": 2, "rows_are_people": True}
        return given

    @property
    def own_unit(self) -> str | None:
        """The unit's column as the site's own table names it."""
        return self.unit and self.mapping.own_name(self.unit)

    @property
    def cap(self) -> RenyiFilter:
        return RenyiFilter(self.max_epsilon, self.max_delta, self.order)


def revised(settings: dict[str, Any]) -> Policy:
    with explained("the site's policy"):
        return Policy.model_validate(settings)

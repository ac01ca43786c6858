"""A study's cohort: conditions on single rows."""

from typing import Any

from pydantic import model_validator

from hushfed.task.validation import Document


class Condition(Document):
    """What a row's cell must be. A missing value fails."""

    one_of: tuple[str, ...] | None = None
    at_least: float | None = None
    below: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"one_of": given} if isinstance(given, list | tuple) else given

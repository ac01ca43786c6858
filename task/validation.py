"""Validated, immutable documents, and plain words for what is wrong with one."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from hushfed.task.errors import InputError
from hushfed.task.given import shown

_MOST_PROBLEMS = 5
_BRANCHES = "literal[", "dict[", "function-"  # how pydantic names the members of a union


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                hint = suggestion(key, cls.model_fields) if isinstance(key, str) else ""
                raise ValueError(f"unknown key {shown(key)}{hint}")
        return given

    def same_as(self, other: "Document") -> bool:
        """Compare like `==`, but see the order of a dict's keys, which is the order of columns.

        Args:
            other: The document to compare with.
        """
        return self is other or self.model_dump_json() == other.model_dump_json()


def suggestion(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word.lower()[:100], list(choices), n=1, cutoff=0.4)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


@contextmanager
def explained(source: str) -> Iterator[None]:
    """Turn pydantic's errors into one `InputError` that names `source` and each key at fault."""
    try:
        yield
    except ValidationError as error:
        problems = []
        for problem in error.errors()[:_MOST_PROBLEMS]:
            key = ".".join(
                part for part in map(str, problem["loc"]) if not part.startswith(_BRANCHES)
            )
            text = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
            if problem["type"] == "string_unicode":
                text = "must be UTF-8 text"
            if problem["type"] != "value_error" and isinstance(problem["input"], int | float | str):
                text += f", not {shown(problem['input'])}"
            problems.append(f"{key}: {text}" if key else text)
        raise InputError(f"{source}: " + "; ".join(problems)) from None

"""Validated, immutable documents, and plain words for what is wrong with one."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError, model_validator
from pydantic_core import CoreSchema

from hushfed.task.errors import InputError
from hushfed.task.given import LONG_NUMBER, shown

MAX_TOML_BYTES = 4 << 20
_MOST_PROBLEMS = 5
_MOST_READ = 20_000  # pydantic lists all of its errors or none, at 1 kB each
_NEAR = 0.75  # the share of two names' letters that match: one slip in four
_BRANCHES = "literal[", "dict[", "function-", "[key]"  # pydantic's names for parts of a type
_SHOULD = re.compile(r"^\w+ should")
# The memory that tomllib takes grows as the square of a dotted key's parts.
_DEEP_KEY = re.compile(rb"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){30}""")
_PLAIN_WORDS = {
    "string_unicode": "must be UTF-8 text",
    "tuple_type": "must be a list, in square brackets",
    "dict_type": "must be a table of keys and values",
    "model_type": "must be a table of keys and values",
}


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        _stop_at_first_fault(schema := handler(source))
        return schema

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


def _stop_at_first_fault(schema: object) -> None:
    """In every list. Each error has a copy of the keys above it, so 50 kB could take 400 MB."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "tuple", "set", "frozenset"):
            schema["fail_fast"] = True
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        _stop_at_first_fault(part)


def near_names(word: str, choices: Iterable[str]) -> list[str]:
    """The choices that differ from `word` by a slip, a plural, case or spacing. Nearest first."""
    typed = _letters(word)
    swaps = {typed[:i] + typed[i : i + 2][::-1] + typed[i + 2 :] for i in range(len(typed) - 1)}

    def nearness(choice: str) -> float:
        letters = _letters(choice)
        share = difflib.SequenceMatcher(None, typed, letters).ratio() if typed else 0
        return max(share, _NEAR * (letters in swaps))

    found = {choice: nearness(choice) for choice in choices}
    return sorted((c for c in found if found[c] >= _NEAR), key=lambda choice: -found[choice])


def suggestion(word: str, choices: Iterable[str]) -> str:
    near = near_names(word, choices)
    return f"; did you mean {near[0]!r}?" if near else ""


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:100].casefold())


def read_toml(path: Path, kind: str, hint: str = "") -> dict[str, Any]:
    """A file's content. `kind` is what it should be, and `hint` ends the error if it is no TOML."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TOML_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the {kind} {path}: {error.strerror}") from None
    except ValueError:  # such as a null character
        raise InputError(f"no {kind} can be at the path {str(path)!r:.200}") from None
    if len(content) > MAX_TOML_BYTES:
        raise InputError(f"{path} is over {MAX_TOML_BYTES >> 20} MiB, too large for a {kind}")
    if _DEEP_KEY.search(content):
        raise InputError(f"{path} is not a {kind}: it has a key with 30 dots or more{hint}")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a {kind} in UTF-8 TOML ({error}){hint}") from None
    except ValueError:  # from `int`, which tomllib does not catch
        raise InputError(f"{path} has {LONG_NUMBER}") from None


@contextmanager
def explained(source: str) -> Iterator[None]:
    """Turn pydantic's errors into one `InputError` that names `source` and each key at fault."""
    try:
        yield
    except ValidationError as error:
        if (count := error.error_count()) > _MOST_READ:
            raise InputError(f"{source}: it has {count:,} faults, too many to list") from None
        problems = []
        for problem in error.errors()[:_MOST_PROBLEMS]:
            key = ".".join(
                f"{part:.100}"
                for part in map(str, problem["loc"])
                if not part.startswith(_BRANCHES)
            )
            text = _SHOULD.sub("must", problem["msg"]).removeprefix("Value error, ")
            text = _PLAIN_WORDS.get(problem["type"], text.replace(" after validation", ""))
            if problem["type"] != "value_error" and isinstance(problem["input"], int | float | str):
                text += f", not {shown(problem['input'])}"
            problems.append(f"{key}: {text}" if key else text)
        raise InputError(f"{source}: " + "; ".join(problems)) from None

"""Which runs and sites a viewer has asked for. The page's size must not grow with their number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel, PositiveInt

Row = TypeVar("Row")


class View(BaseModel):
    """The page's query string."""

    run: str = ""  # the run at the top, if not the one under way
    runs: PositiveInt = 1  # which page of runs
    sites: PositiveInt = 1
    state: Literal["", "connected", "offline", "invited", "revoked"] = ""  # of the sites listed

    def link(self, **changes: str | int) -> str:
        query = urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))
        return f"./?{query}" if query else "./"


@dataclass(frozen=True)
class Listing(Generic[Row]):
    """One page of a list. `start` rows come before it, of `total`."""

    rows: Sequence[Row]
    start: int
    total: int
    page: int
    pages: int


def listing(rows: Sequence[Row], page: int, size: int) -> Listing[Row]:
    """A page past the end is the last one, as a list can shrink while it is watched."""
    pages = max(math.ceil(len(rows) / size), 1)
    page = min(page, pages)
    start = (page - 1) * size
    return Listing(rows[start : start + size], start, len(rows), page, pages)

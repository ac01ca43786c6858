"""The sites of one masked attempt, as each of them is told it."""

from functools import cached_property, lru_cache
from typing import Annotated

from pydantic import Field, StringConstraints

from hushfed.dp.mechanisms.masks import Ring
from hushfed.task.validation import Document

MAX_ROWS = 10**9
Hex = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{2})+$", max_length=400)]
MaxRows = Annotated[int, Field(gt=0, le=MAX_ROWS)]


class MaskingKey(Document):
    """A site's masking key for one run, signed by its identity."""

    identity: Hex  # the public key, in DER
    key: Hex  # X25519
    max_rows: MaxRows  # a public bound, never a count
    signature: Hex = "00"

    def statement(self, plan_key: str) -> bytes:
        """What is signed. A plan's key holds its run and its hash."""
        return f"hushfed badge {plan_key} {self.identity} {self.key} {self.max_rows}".encode()


class Roster(Document):
    badges: Annotated[tuple[MaskingKey, ...], Field(min_length=1, max_length=10_000)]
    honest: Annotated[int, Field(ge=1, le=10_000)]

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    def ring(self, noise_multiplier: float, bound: float) -> Ring:
        share = noise_multiplier * bound / self.honest**0.5
        return Ring.holding(self._rows, bound, share, len(self.badges))

    @cached_property
    def _rows(self) -> int:
        return sum(badge.max_rows for badge in self.badges)


@lru_cache(maxsize=2)
def parse_roster(text: str) -> Roster:
    return Roster.model_validate_json(text)

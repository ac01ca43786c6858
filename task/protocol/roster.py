"""The sites of one masked attempt, as each of them is told it."""

from functools import cached_property, lru_cache
from typing import Annotated

from pydantic import Field

from hushfed.dp.mechanisms.masks import Ring
from hushfed.task.protocol.receipt import Hex, Signature
from hushfed.task.validation import Document

MAX_ROWS = 10**9
MaxRows = Annotated[int, Field(gt=0, le=MAX_ROWS)]


class MaskingKey(Document):
    """A site's masking key for one run, signed by its identity."""

    public: Hex  # X25519
    max_rows: MaxRows  # a public bound, never a count
    signature: Signature | None = None

    def statement(self, plan_key: str) -> bytes:
        """What is signed. A plan's key holds its run and its hash."""
        return f"hushfed masking key {plan_key} {self.public} {self.max_rows}".encode()


class Roster(Document):
    keys: Annotated[tuple[MaskingKey, ...], Field(min_length=1, max_length=10_000)]
    honest: Annotated[int, Field(ge=1, le=10_000)]

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    def ring(self, noise_multiplier: float, bound: float) -> Ring:
        share = noise_multiplier * bound / self.honest**0.5
        return Ring.holding(self._rows, bound, share, len(self.keys))

    @cached_property
    def _rows(self) -> int:
        return sum(key.max_rows for key in self.keys)


@lru_cache(maxsize=2)
def parse_roster(text: str) -> Roster:
    return Roster.model_validate_json(text)

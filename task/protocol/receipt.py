"""What is signed: each site's receipt for its spending, and the seal on a run folder."""

import json
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from hushfed.dp.release import Release
from hushfed.task.validation import Document

Hex = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{2})+$", max_length=400)]


class Signature(Document):
    """ECDSA on P-256 with SHA-256. Both fields are DER."""

    key: Hex
    value: Hex


class Receipt(Document):
    """A site's own account, at the time of signing, of a plan that it reserved."""

    plan: Annotated[str, Field(max_length=100)]
    releases: Annotated[tuple[Release, ...], Field(max_length=10)]
    answered: int
    lifetime_epsilon: float
    max_epsilon: float
    max_delta: float
    fingerprint: Hex
    signature: Signature | None = None

    def statement(self) -> bytes:
        return _statement("receipt", self)


class Seal(Document):
    """The content of `seal.json`: the SHA-256 of each of the run folder's other files."""

    format: Literal[1] = 1
    hashes: dict[str, Hex]
    signature: Signature | None = None

    def statement(self) -> bytes:
        return _statement("seal", self)


def _statement(kind: str, document: Document) -> bytes:
    content = document.model_dump(exclude={"signature"})
    return f"hushfed {kind} {json.dumps(content, sort_keys=True)}".encode()

"""What is signed: each site's receipt for its spending, and the seal on a run folder."""

import json
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from hushfed.dp.mechanisms.trust import Trust
from hushfed.dp.release import Release
from hushfed.task.validation import Document

Hex = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{2})+$", max_length=400)]


class Signature(Document):
    """ECDSA on P-256 with SHA-256. Both fields are DER."""

    key: Hex
    value: Hex


class TermsUsed(Document):
    """How a site answered a run. Under masks, `roster` is the hash of the latest roster.

    `honest` is the largest m that it used: it added at least 1/m of the noise's variance itself.
    For the rest it counted on its pinned peers, all but `colluders` of them.
    """

    trust: Trust
    roster: Hex | None = None
    honest: Annotated[int, Field(ge=1)] = 1
    colluders: int | None = None

    def after(self, later: "TermsUsed") -> "TermsUsed":
        """The weakest of the terms in both."""
        allowed = [terms.colluders for terms in (self, later) if terms.colluders is not None]
        return TermsUsed(
            trust=self.trust,
            roster=later.roster or self.roster,
            honest=max(self.honest, later.honest),
            colluders=min(allowed, default=None),
        )


class LedgerHead(Document):
    """How far a site's ledger had got. `ledger` names it."""

    ledger: Hex
    entries: Annotated[int, Field(ge=0, lt=2**63)]
    hash: Annotated[str, Field(max_length=64)]


class Receipt(Document):
    """A site's own account, at the time of signing, of a plan that it admitted.

    A receipt from 0.1.0 has `lifetime_epsilon`, and none of the keys after it.
    """

    plan: Annotated[str, Field(max_length=100)]
    releases: Annotated[tuple[Release, ...], Field(max_length=10)]
    answered: int
    max_epsilon: float
    max_delta: float
    fingerprint: Hex
    signature: Signature | None = None
    lifetime_epsilon: float | None = None
    share_left: Annotated[float, Field(ge=0, le=1)] | None = None
    share_charged: Annotated[float, Field(ge=0, le=1)] | None = None  # for this run
    share_held: Annotated[float, Field(ge=0, le=1)] | None = None  # for the rest of this run
    room_for: int | None = None  # more runs like this one
    terms: TermsUsed | None = None
    head: LedgerHead | None = None
    coordinator: Hex | None = None  # the fingerprint of the one that the site is enrolled with
    result: Hex | None = None  # in a final receipt, the hash of the run's result
    ended: bool | None = None  # true once the site will answer no more of the plan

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
    content = document.model_dump(exclude={"signature"}, exclude_none=True)
    return f"hushfed {kind} {json.dumps(content, sort_keys=True)}".encode()

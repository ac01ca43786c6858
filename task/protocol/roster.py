"""The sites of one masked attempt, and the share of the noise that each of them adds.

A site with the number m adds 1/m of the planned variance. A coordinator can invent sites, so a site
counts only on the shares of peers that its operator has pinned.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from hushfed.dp.mechanisms.masks import Ring
from hushfed.dp.mechanisms.trust import TRUSTS, Trust, total_noise
from hushfed.task.protocol.receipt import Hex, Signature, TermsUsed
from hushfed.task.validation import Document

MAX_ROWS = 10**9
MAX_ROSTER = 10_000
_MOST_CHARACTERS = 600 * MAX_ROSTER  # a signed key and its share take under 500
MaxRows = Annotated[int, Field(gt=0, le=MAX_ROWS)]
Fingerprint = Annotated[
    str,
    StringConstraints(pattern="^[0-9a-f]{64}$"),
    BeforeValidator(lambda text: "".join(str(text).lower().replace(":", "").split())),
]


@lru_cache(maxsize=8)
def _shared(pinned: frozenset[str]) -> frozenset[str]:
    """Sites that confirmed one roster tell the same pins, and a coordinator keeps one copy."""
    return pinned


Pins = Annotated[frozenset[Fingerprint], Field(max_length=MAX_ROSTER), AfterValidator(_shared)]


class SiteTerms(Document):
    """What a site tells a coordinator of its policy. By default, those of a simulated site."""

    trust: Trust = "central"
    pinned: Pins | None = None  # or all
    colluders: Annotated[int, Field(ge=0)] = 0
    min_roster: Annotated[int, Field(ge=1)] = 1

    def check_shares(self, own: int, peers: Mapping[str, int], colluders: int) -> TermsUsed:
        """Raise `ValueError` unless the honest sites' shares make up the whole of the noise.

        `own` and `peers` have each site's m. The colluders, who give their shares away, are taken
        to be the pinned peers that add the most.
        """
        if len(peers) + 1 < self.min_roster:
            raise ValueError(f"the roster has {len(peers) + 1} sites, fewer than {self.min_roster}")
        colluders = max(colluders, self.colluders)
        pinned = sorted(
            m for peer, m in peers.items() if self.pinned is None or peer in self.pinned
        )
        honest = Counter([own, *pinned[colluders:]])
        if sum(Fraction(sites, m) for m, sites in honest.items()) < 1:
            raise ValueError(
                f"this site would add 1/{own} of the noise, and its {len(pinned)} pinned peers, "
                f"less {colluders} that may collude, would not add the rest; see `hushfed peers`"
            )
        return TermsUsed(trust="distributed", honest=own, colluders=colluders if own > 1 else None)


def honest_counts(sites: Mapping[str, SiteTerms], colluders: int) -> dict[str, int]:
    """Each site's m, by fingerprint: as large as it and all that count on it will accept."""
    # Few sites differ in their pins, so each distinct set is gone through once.
    everyone = frozenset(sites)
    among = {
        pinned: everyone if pinned is None else everyone & pinned
        for pinned in {terms.pinned for terms in sites.values()}
    }
    most, least = {}, dict.fromkeys(among, MAX_ROSTER)
    for site, terms in sites.items():
        trusted = len(among[terms.pinned]) + (site not in among[terms.pinned])
        most[site] = m = max(trusted - max(colluders, terms.colluders), 1)
        if m > 1:  # with m = 1 a site's own share is the whole noise, and it counts on no one
            least[terms.pinned] = min(least[terms.pinned], m)
    for pinned, m in least.items():
        most |= {site: min(most[site], m) for site in among[pinned]}
    return most


def least_noise(sites: Mapping[str, SiteTerms], colluders: int) -> Trust:
    """The mode with the least noise that all these sites accept."""
    trust = max((terms.trust for terms in sites.values()), key=TRUSTS.index)
    # If no site can count on another, masks save no noise, and `local` survives a dropout.
    if trust == "distributed" and max(honest_counts(sites, colluders).values()) == 1:
        return "local"
    return trust


class MaskingKey(Document):
    """A site's masking key for one run, signed by its identity."""

    public: Hex  # X25519
    max_rows: MaxRows  # a public bound, never a count
    signature: Signature | None = None

    def statement(self, plan_key: str) -> bytes:
        """What is signed. A plan's key holds its run and its hash."""
        return f"hushfed masking key {plan_key} {self.public} {self.max_rows}".encode()


class Roster(Document):
    """`honest` has the m of each key's site."""

    keys: Annotated[tuple[MaskingKey, ...], Field(min_length=1, max_length=MAX_ROSTER)]
    honest: tuple[Annotated[int, Field(ge=1, le=MAX_ROSTER)], ...]

    @model_validator(mode="after")
    def _one_each(self) -> Self:
        if len(self.honest) != len(self.keys):
            raise ValueError("the roster must give each site's share")
        return self

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @cached_property
    def noise_factor(self) -> float:
        """The noise in the total, over the plan's."""
        return total_noise(self.honest)

    def ring(self, noise_multiplier: float, bound: float) -> Ring:
        rows, largest_m = self._extremes
        noise = noise_multiplier * bound
        shares = noise / math.sqrt(largest_m), noise * self.noise_factor
        return Ring.holding(rows, bound, *shares, len(self.keys))

    @cached_property
    def _extremes(self) -> tuple[int, int]:
        return sum(key.max_rows for key in self.keys), max(self.honest)


@lru_cache(maxsize=2)
def parse_roster(text: str) -> Roster:
    if len(text) > _MOST_CHARACTERS:
        raise ValueError("the roster is too long")
    return Roster.model_validate_json(text)

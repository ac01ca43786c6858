"""A site's state folder. The budget belongs to the data, so it is made hard to start afresh."""

import hashlib
import os
import secrets
from pathlib import Path
from typing import Any, Literal, TypeVar

from filelock import FileLock

from hushfed.client.state.accounts import SiteLedger
from hushfed.client.state.head import HeadFile, LedgerBehind, data_folder, site_id
from hushfed.client.state.identity import Identity
from hushfed.client.state.peers import Peers
from hushfed.client.state.policy import Policy, revised
from hushfed.client.state.size import NoisedSize
from hushfed.client.state.studies import StudyLog
from hushfed.dp.cap import Spent, best_order
from hushfed.dp.ledger import Ledger
from hushfed.task.data.reader import Outline
from hushfed.task.errors import InputError, Refused
from hushfed.task.given import check_text
from hushfed.task.protocol.roster import SiteTerms
from hushfed.task.state import SITE_FILE, read_document, write_document
from hushfed.task.tables import fold
from hushfed.task.tables.mapping import as_mapping
from hushfed.task.validation import Document, suggestion

LEDGER_FILE = "ledger.sqlite"
_FILES = {
    Policy: SITE_FILE,
    Identity: "identity.json",
    Peers: "peers.json",
    NoisedSize: "size.json",
}
Kept = TypeVar("Kept", Identity, Peers, NoisedSize)
_HINT = "--new-ledger starts its budget afresh"


class Claim(Document):
    """Which state folder serves a data path. It is kept in the user's data folder."""

    format: Literal[1] = 1
    data: Path
    state: Path
    site: str  # the same wherever the folder is moved


class SiteFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        check_text("the path of a site's state folder", str(self.path))
        self._policy, self._identity = self.path / SITE_FILE, self.path / _FILES[Identity]
        self.studies = StudyLog(self.path)

    def policy(self) -> Policy:
        if not self._policy.exists():
            raise InputError(f"{self.path} is not a site's state folder")
        return read_document(Policy, self._policy)

    def identity(self) -> Identity | None:
        return self._kept(Identity)

    def enrolment(self) -> Identity:
        self.policy()
        if not ((identity := self.identity()) and identity.certificate):
            raise InputError(f"the site in {self.path} is not enrolled")
        return identity

    def confirmed(self) -> Peers:
        """The roster that the operator last confirmed."""
        return self._kept(Peers) or Peers()

    def size(self) -> NoisedSize | None:
        return self._kept(NoisedSize)

    def terms(self) -> SiteTerms:
        policy = self.policy()
        pinned = frozenset([*policy.peers, *self.confirmed().sites.values()])
        return SiteTerms(
            pinned=pinned, **policy.model_dump(include={"trust", "colluders", "min_roster"})
        )

    def keep(self, document: Identity | Policy | Peers | NoisedSize) -> None:
        write_document(self.path / _FILES[type(document)], document)

    def ledger(self) -> SiteLedger:
        """The ledger, unless it has gone back. Opening it takes no longer as it grows."""
        policy = self.policy()
        head = HeadFile(policy.secret)
        known = head.read()  # first, as a running site may add to both
        ledger = SiteLedger(self.path / LEDGER_FILE, policy.order)
        try:
            head.check(ledger, known)
        except LedgerBehind:
            ledger.close()
            raise
        return ledger

    def spent(self) -> Spent:
        """What a new plan would be judged against: all that is charged, with any hold freed."""
        with self.ledger() as ledger:
            return ledger.balance().charged

    def propose(self, **given: Any) -> Policy:
        """The stored policy with the operator's settings, or a first one. Nothing is written."""
        given = {key: value for key, value in given.items() if value is not None}
        if "mapping" in given:
            given["mapping"] = as_mapping(given["mapping"])
        if not self._policy.exists():
            if "max_epsilon" not in given:
                raise InputError("set this data's lifetime budget with --max-epsilon")
            first = revised(given | {"order": 2, "secret": secrets.token_hex(16)})
            cap = first.max_epsilon, first.max_delta
            return revised(dict(first) | {"order": best_order(*cap), "first_cap": cap})
        stored = self.policy()
        for key, at_first in zip(
            ("max_epsilon", "max_delta"), stored.first_cap or (), strict=False
        ):
            if given.get(key) == at_first:
                del given[key]
        policy = revised(dict(stored) | given)
        if policy.cap != stored.cap:
            raise InputError(
                f"this site's cap is ε = {stored.max_epsilon:g}, δ = {stored.max_delta:g}; "
                "change it with `hushfed budget --max-epsilon`"
            )
        if (
            fold(policy.own_unit or "") != fold(stored.own_unit or "")
            and not self.spent().untouched
        ):
            raise InputError(
                f"the ledger's spending is for the unit {stored.own_unit or 'each row'}, and says "
                "nothing of another. If one person has several such units, treat this data's "
                "budget as spent"
            )
        return policy

    def with_columns(self, policy: Policy, outline: Outline, *, listed: bool) -> Policy:
        """A new site offers all but its identifiers. Columns that are `listed` now must exist.

        The policy also takes the encoding in which the columns were read, and then keeps it.
        """
        policy = policy.model_copy(update={"encoding": outline.encoding or policy.encoding})
        if listed:
            known = {fold(name) for name in outline.columns}
            if unknown := [name for name in policy.columns or () if fold(name) not in known]:
                hint = suggestion(unknown[0], outline.columns)
                raise InputError(f"the data has no column {unknown[0]!r}{hint}")
        elif self._policy.exists():
            return _renamed_offers(self.policy(), policy, outline)
        if policy.columns is not None or self._policy.exists():
            return policy
        hidden = {fold(name) for name in (*outline.identifiers, policy.unit or "")}
        return revised(
            dict(policy) | {"columns": [c for c in outline.columns if fold(c) not in hidden]}
        )

    def establish(self, policy: Policy, *, new_ledger: bool = False) -> SiteLedger:
        """Store the policy and open the ledger, unless that would forget the data's spending."""
        exists = (self.path / LEDGER_FILE).exists()
        if not new_ledger:
            self._check_claim(policy)
            if not exists and (self._policy.exists() or self._identity.exists()):
                raise Refused(f"the ledger in {self.path} is missing: restore it; {_HINT}")
        if self._policy.exists() and new_ledger and not (exists and self._is_current()):
            # Attempt numbers start again, so masks must too.
            policy = policy.model_copy(update={"secret": secrets.token_hex(16)})
            self.keep(policy)
        if not (self._policy.exists() and exists):
            Ledger(self.path / LEDGER_FILE).close()
        self.keep(policy)
        ledger = self.ledger()
        with HeadFile(policy.secret).writing(ledger):
            ledger.carry_forward()
        return ledger

    def claim(self, *, new_ledger: bool = False) -> None:
        """Remember, outside this folder, that it serves its data."""
        if claim := self._claim(policy := self.policy()):
            _file(claim).parent.mkdir(parents=True, exist_ok=True)
            with FileLock(_file(claim).with_suffix(".lock")):
                if not new_ledger:
                    self._check_claim(policy)
                write_document(_file(claim), claim)

    def _check_claim(self, policy: Policy) -> None:
        ours = self._claim(policy)
        if ours and _file(ours).exists() and (earlier := read_document(Claim, _file(ours))) != ours:
            moved = earlier.site == ours.site and not earlier.state.exists()
            if not moved:
                raise Refused(f"{policy.data} has its ledger in {earlier.state}: use that; {_HINT}")

    def _claim(self, policy: Policy) -> Claim | None:
        site = site_id(policy.secret)
        return Claim(data=policy.data, state=self.path, site=site) if policy.data else None

    def _kept(self, kind: type[Kept]) -> Kept | None:
        path = self.path / _FILES[kind]
        return read_document(kind, path) if path.exists() else None

    def _is_current(self) -> bool:
        try:
            self.ledger().close()
        except LedgerBehind:
            return False
        return True


def _renamed_offers(stored: Policy, policy: Policy, outline: Outline) -> Policy:
    """Under a new mapping, a site offers the same columns by their new names.

    A name that has passed to an identifier is no longer offered.
    """
    if policy.columns is None or policy.mapping.same_as(stored.mapping):
        return policy
    hidden, offered = {fold(name) for name in (*outline.identifiers, policy.unit or "")}, []
    for own in map(stored.mapping.own_name, policy.columns):
        name = policy.mapping.name_of(own)
        if fold(policy.mapping.own_name(name)) == fold(own) or fold(name) not in hidden:
            offered.append(name)
    return revised(dict(policy) | {"columns": list(dict.fromkeys(offered))})


def _file(claim: Claim) -> Path:
    name = hashlib.sha256(os.fsencode(claim.data)).hexdigest()
    return data_folder() / "claims" / f"{name}.json"

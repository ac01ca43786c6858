"""A site's state folder. The budget belongs to the data, so it is made hard to start afresh."""

import hashlib
import os
import secrets
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from platformdirs import user_data_path

from hushfed.client.identity import Identity
from hushfed.client.policy import LEDGER_FILE, Policy
from hushfed.dp.cap import best_order
from hushfed.dp.ledger import Ledger
from hushfed.task.errors import InputError, Refused
from hushfed.task.state import SITE_FILE, read_document, write_document
from hushfed.task.tables import fold
from hushfed.task.validation import Document, explained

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
        self._policy, self._identity = self.path / SITE_FILE, self.path / "identity.json"

    def policy(self) -> Policy:
        if not self._policy.exists():
            raise InputError(f"{self.path} is not a site's state folder")
        return read_document(Policy, self._policy)

    def identity(self) -> Identity | None:
        return read_document(Identity, self._identity) if self._identity.exists() else None

    def keep(self, document: Identity | Policy) -> None:
        write_document(self._policy if isinstance(document, Policy) else self._identity, document)

    def ledger(self) -> Ledger:
        return Ledger(self.path / LEDGER_FILE, create=False)

    def propose(self, **given: Any) -> Policy:
        """The stored policy with the operator's settings, or a first one. Nothing is written."""
        given = {key: value for key, value in given.items() if value is not None}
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
        if fold(policy.unit or "") != fold(stored.unit or "") and self._has_spent():
            raise InputError(f"the ledger's spending is for the unit {stored.unit or 'each row'}")
        return policy

    def establish(self, policy: Policy, *, new_ledger: bool = False) -> Ledger:
        """Store the policy and open the ledger, unless that would forget the data's spending."""
        exists = (self.path / LEDGER_FILE).exists()
        if not new_ledger:
            self._check_claim(policy)
            if not exists and (self._policy.exists() or self._identity.exists()):
                raise Refused(f"the ledger in {self.path} is missing: restore it; {_HINT}")
        if not exists and self._policy.exists():  # attempt numbers start again, so masks must too
            policy = policy.model_copy(update={"secret": secrets.token_hex(16)})
            self.keep(policy)
        ledger = Ledger(self.path / LEDGER_FILE, create=not (self._policy.exists() and exists))
        self.keep(policy)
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
        site = hashlib.sha256(policy.secret.encode()).hexdigest()
        return Claim(data=policy.data, state=self.path, site=site) if policy.data else None

    def _has_spent(self) -> bool:
        with self.ledger() as ledger:
            return bool(ledger.entries())


def revised(settings: dict[str, Any]) -> Policy:
    with explained("the site's policy"):
        return Policy.model_validate(settings)


def _file(claim: Claim) -> Path:
    name = hashlib.sha256(os.fsencode(claim.data)).hexdigest()
    return user_data_path("hushfed", appauthor=False) / "claims" / f"{name}.json"

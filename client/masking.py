"""A site's part in `distributed` trust: its masking key, its check of a roster, and its masks."""

import hashlib
import json
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from numpy.typing import NDArray

from hushfed.client.policy import Policy
from hushfed.dp.mechanisms.masks import Pair, Ring, add_masks
from hushfed.protos.keys import Key, derived, signed, signed_by
from hushfed.protos.messages import Request
from hushfed.task.protocol.receipt import Signature
from hushfed.task.protocol.roster import MaskingKey, Roster


class Masker:
    """For one plan. Its key is derived, so a restarted site is the same to its peers."""

    def __init__(self, plan_key: str, identity: Key, secret: bytes, max_rows: int) -> None:
        self.plan_key = plan_key
        self._key = X25519PrivateKey.from_private_bytes(derived(secret, f"masks {plan_key}"))
        self._public = self._key.public_key().public_bytes_raw()
        unsigned = MaskingKey(public=self._public.hex(), max_rows=max_rows)
        signature = Signature(**signed(identity, unsigned.statement(plan_key)))
        self.signed_key = unsigned.model_copy(update={"signature": signature})
        self._fingerprint = signed_by(signature, unsigned.statement(plan_key))
        self._roster: Roster | None = None
        self._pairs: list[Pair] = []
        self._secrets: dict[bytes, bytes] = {}

    def enter(self, roster: Roster, policy: Policy | None) -> None:
        """Raise `ValueError` unless enough of the roster can be counted on for their noise."""
        if self._roster is not None and self._roster.same_as(roster):
            self._roster = roster
            return
        members = [signed_by(key.signature, key.statement(self.plan_key)) for key in roster.keys]
        keys = [bytes.fromhex(key.public) for key in roster.keys]
        if (self._fingerprint, self._public) not in zip(members, keys, strict=True):
            raise ValueError("this site is not in the roster")
        if len(set(members)) < len(members) or len(set(keys)) < len(keys):
            raise ValueError("the roster has an identity or a key twice")
        if policy:
            _check_honest(roster.honest, set(members) - {self._fingerprint}, policy)
        for key in set(keys) - self._secrets.keys() - {self._public}:
            self._secrets[key] = self._key.exchange(X25519PublicKey.from_public_bytes(key))
        self._pairs = [Pair(self._secrets[k], self._public, k) for k in keys if k != self._public]
        self._roster, self._roster_hash = roster, hashlib.sha256(roster.text.encode()).hexdigest()

    def masked(
        self, values: NDArray[Any], request: Request, noise: float, bound: float, ring: Ring
    ) -> NDArray[Any]:
        """Bound to all that the sites must have been told alike. The roster's hash covers m."""
        parameters = b"" if request.parameters is None else request.parameters.data
        query = request.stage, request.query, hashlib.sha256(parameters).hexdigest()
        terms = [self.plan_key, request.attempt, self._roster_hash, query, noise, bound]
        context = hashlib.sha256(json.dumps([*terms, ring.step, ring.bits]).encode()).digest()
        encoded = ring.encode(values)
        add_masks(encoded, self._pairs, context)
        return encoded


def _check_honest(honest: int, peers: set[str], policy: Policy) -> None:
    if len(peers) + 1 < policy.min_roster:
        raise ValueError(f"the roster has {len(peers) + 1} sites, fewer than {policy.min_roster}")
    trusted = 1 + len(peers & set(policy.peers) if policy.peers else peers)
    # With m = 1 this site's own share is the whole noise, and it need count on no one.
    if honest > max(trusted - policy.colluders, 1):
        raise ValueError(
            f"the noise counts on {honest} honest sites; this site trusts {trusted}, "
            f"and allows for {policy.colluders} colluding"
        )

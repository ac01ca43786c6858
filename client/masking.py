"""A site's part in `distributed` trust: its masking key, its check of a roster, and its masks."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from numpy.typing import NDArray

from hushfed.dp.mechanisms.masks import Pair, Ring, add_masks
from hushfed.protos.keys import Key, derived, fingerprint, signed, signed_by
from hushfed.protos.messages import Request
from hushfed.task.protocol.receipt import Signature, TermsUsed
from hushfed.task.protocol.roster import MaskingKey, Roster, SiteTerms


class Masker:
    """For one plan. Its key is derived, so a restarted site is the same to its peers."""

    roster: Roster  # the one last entered

    def __init__(self, plan_key: str, identity: Key, secret: bytes, max_rows: int) -> None:
        self.plan_key, self._fingerprint = plan_key, fingerprint(identity.public_key())
        self._key = X25519PrivateKey.from_private_bytes(derived(secret, f"masks {plan_key}"))
        self._public = self._key.public_key().public_bytes_raw()
        unsigned = MaskingKey(public=self._public.hex(), max_rows=max_rows)
        signature = Signature(**signed(identity, unsigned.statement(plan_key)))
        self.signed_key = unsigned.model_copy(update={"signature": signature})
        self._used: TermsUsed | None = None
        self._pairs: list[Pair] = []

    def enter(self, roster: Roster, terms: Callable[[], SiteTerms], colluders: int) -> TermsUsed:
        """Raise `ValueError` unless the peers that the site counts on add enough of the noise.

        `colluders` is the study's. The result has the site's m: it adds 1/m of the variance.
        """
        if self._used and self._used.roster == roster.digest:
            return self._used
        members = [signed_by(key.signature, key.statement(self.plan_key)) for key in roster.keys]
        keys = [bytes.fromhex(key.public) for key in roster.keys]
        if len(set(members)) < len(members) or len(set(keys)) < len(keys):
            raise ValueError("the roster has an identity or a key twice")
        own = members.index(self._fingerprint) if self._fingerprint in members else None
        if own is None or roster.keys[own].statement("") != self.signed_key.statement(""):
            raise ValueError("this site is not in the roster")
        peers = dict(zip(members, roster.honest, strict=True))
        used = terms().check_shares(peers.pop(self._fingerprint), peers, colluders)
        known = {pair.peer: pair for pair in self._pairs}
        self._pairs = [known.get(key) or self._pair(key) for key in keys if key != self._public]
        self.roster, self._used = roster, used.model_copy(update={"roster": roster.digest})
        return self._used

    def masked(
        self, values: NDArray[Any], request: Request, noise: float, bound: float, ring: Ring
    ) -> NDArray[Any]:
        """Masks cancel only between sites that were told the same roster, shares and query."""
        parameters = b"" if request.parameters is None else request.parameters.data
        query = request.stage, request.query, hashlib.sha256(parameters).hexdigest()
        terms = [self.plan_key, request.attempt, self.roster.digest, query, noise, bound]
        context = hashlib.sha256(json.dumps([*terms, ring.step, ring.bits]).encode()).digest()
        encoded = ring.encode(values)
        add_masks(encoded, self._pairs, context)
        return encoded

    def _pair(self, peer: bytes) -> Pair:
        return Pair(self._key.exchange(X25519PublicKey.from_public_bytes(peer)), self._public, peer)

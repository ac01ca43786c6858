"""Offering the plan, and under masks the roster, to sites. An offer costs the run nothing."""

from collections.abc import Collection

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from hushfed.dp.mechanisms.trust import Trust
from hushfed.protos.keys import signed_by
from hushfed.protos.messages import Failure, Request, closes_ledger, text_in
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.roster import MaskingKey, Roster, SiteTerms, honest_counts, least_noise


class Offers:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._masked = plan, plan.study.trust == "distributed"
        self.ready: set[int] = set()  # the sites whose acceptance stands
        self.closing: set[int] = set()  # those whose ledgers the plan will close
        self.undecided: set[int] = set()  # those whose operators have yet to approve it
        self.roster: Roster | None = None
        self._terms: dict[int, SiteTerms] = {}
        self._fingerprints: dict[int, str] = {}
        self._keys: dict[int, MaskingKey] = {}
        self._agreed: set[int] = set()

    def make(self, grid: Grid, nodes: Collection[int], timeout: float) -> dict[int, str]:
        """Returns the refusals."""
        if not self._agreed.isdisjoint(nodes):
            self._agreed = set()
        return self._ask(grid, Request(self.plan.text), nodes, timeout)

    def trust(self) -> Trust:
        """The mode with the least noise that all the ready sites accept."""
        return least_noise(self._ready_terms(), self.plan.study.colluders)

    def agreed(self) -> bool:
        """Whether the ready sites can take an attempt together as they are."""
        return not self._masked or self._agreed == self.ready

    def agree(self, grid: Grid, timeout: float) -> dict[int, str]:
        """Show the ready sites their roster, so that one that objects does not waste an attempt.

        Returns the refusals. A site that gives no answer is no longer ready, and has not refused.
        """
        nodes, honest = (
            sorted(self.ready),
            honest_counts(self._ready_terms(), self.plan.study.colluders),
        )
        self.roster = Roster(
            keys=tuple(self._keys[node] for node in nodes),
            honest=tuple(honest[self._fingerprints[node]] for node in nodes),
        )
        self.ready.clear()
        refusals = self._ask(grid, Request(self.plan.text, roster=self.roster.text), nodes, timeout)
        self._agreed = set(nodes) if len(self.ready) == len(nodes) else set()
        return refusals

    def _ready_terms(self) -> dict[str, SiteTerms]:
        return {self._fingerprints[node]: self._terms[node] for node in self.ready}

    def _ask(
        self, grid: Grid, request: Request, nodes: Collection[int], timeout: float
    ) -> dict[int, str]:
        if not nodes:
            return {}
        content, asked, refused = request.content(), set(nodes), {}
        offers = [Message(content, node, MessageType.QUERY, ttl=timeout) for node in sorted(nodes)]
        self.undecided -= asked
        for reply in grid.send_and_receive(offers, timeout=timeout):
            node = reply.metadata.src_node_id
            if node not in asked:
                continue
            if reply.has_error() and Failure.of(reply) is Failure.WAITING:
                self.undecided.add(node)
            elif reply.has_error():
                refused[node] = Failure.of(reply).reason
            elif not request.roster and not self._take_terms(node, reply):
                refused[node] = "its terms or its masking key are unusable, or not rightly signed"
            else:
                self.ready.add(node)
                self.closing |= {node} if closes_ledger(reply) else set()
        return refused

    def _take_terms(self, node: int, reply: Message) -> bool:
        try:
            terms = SiteTerms.model_validate_json(text_in(reply, "terms"))
            # A wrong fingerprint here can only lead to the wrong mode, which sites then refuse.
            fingerprint = text_in(reply, "fingerprint") or str(node)
            if self._masked:
                fingerprint = self._take_key(node, text_in(reply, "masking_key"))
        except ValueError:
            return False
        self._terms[node], self._fingerprints[node] = terms, fingerprint
        return True

    def _take_key(self, node: int, text: str) -> str:
        """The signer's fingerprint. A bad key would make every honest site refuse the roster."""
        key = MaskingKey.model_validate_json(text)
        signer = signed_by(key.signature, key.statement(self.plan.key))
        X25519PrivateKey.generate().exchange(
            X25519PublicKey.from_public_bytes(bytes.fromhex(key.public))
        )
        for other, held in self._keys.items():
            if other != node and (held.public == key.public or self._fingerprints[other] == signer):
                raise ValueError("another site has that key")
        self._keys[node] = key
        return signer

"""Offering the plan, and under masks the roster, to sites. An offer costs nothing."""

from collections.abc import Collection

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from hushfed.dp.mechanisms.trust import honest_sites
from hushfed.protos.keys import signed_by
from hushfed.protos.messages import Failure, Request, closes_ledger, masking_key_in
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.roster import MaskingKey, Roster


class Offers:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._masked = plan, plan.study.trust == "distributed"
        self.ready: set[int] = set()  # the sites whose acceptance stands
        self.closing: set[int] = set()  # those whose ledgers the plan will close
        self.roster: Roster | None = None
        self._keys: dict[int, tuple[str, MaskingKey]] = {}  # each with its signer
        self._agreed: set[int] = set()

    def make(self, grid: Grid, nodes: Collection[int], timeout: float) -> dict[int, str]:
        """Returns the refusals."""
        self._agreed -= set(nodes)
        return self._ask(grid, Request(self._plan.text), nodes, timeout)

    def agreed(self) -> bool:
        """Whether the ready sites can take an attempt together as they are."""
        return not self._masked or self._agreed == self.ready

    def agree(self, grid: Grid, timeout: float) -> dict[int, str]:
        """Show the ready sites their roster, so that one that objects does not waste an attempt."""
        study, nodes = self._plan.study, sorted(self.ready)
        self.roster = Roster(
            keys=tuple(self._keys[node][1] for node in nodes),
            honest=honest_sites(study.trust, len(nodes), study.colluders),
        )
        self.ready.clear()
        refusals = self._ask(
            grid, Request(self._plan.text, roster=self.roster.text), nodes, timeout
        )
        self._agreed = set(nodes) if len(self.ready) == len(nodes) else set()
        return dict.fromkeys(set(nodes) - self.ready, "it did not answer in time") | refusals

    def _ask(
        self, grid: Grid, request: Request, nodes: Collection[int], timeout: float
    ) -> dict[int, str]:
        if not nodes:
            return {}
        content, asked, refused = request.content(), set(nodes), {}
        offers = [Message(content, node, MessageType.QUERY, ttl=timeout) for node in sorted(nodes)]
        for reply in grid.send_and_receive(offers, timeout=timeout):
            node = reply.metadata.src_node_id
            if node not in asked:
                continue
            if reply.has_error():
                refused[node] = Failure.of(reply).reason
            elif self._masked and not request.roster and not self._take_key(node, reply):
                refused[node] = "its masking key is unusable, or not rightly signed"
            else:
                self.ready.add(node)
                self.closing |= {node} if closes_ledger(reply) else set()
        return refused

    def _take_key(self, node: int, reply: Message) -> bool:
        try:
            key = MaskingKey.model_validate_json(masking_key_in(reply))
            signer = signed_by(key.signature, key.statement(self._plan.key))
            X25519PrivateKey.generate().exchange(
                X25519PublicKey.from_public_bytes(bytes.fromhex(key.public))
            )
        except ValueError:
            return False
        # Or every honest site would refuse the roster, and get the blame.
        others = (held for other, held in self._keys.items() if other != node)
        if any(held.public == key.public or holder == signer for holder, held in others):
            return False
        self._keys[node] = signer, key
        return True

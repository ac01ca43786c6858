"""Asking the sites for their signed receipts. It costs nothing."""

from collections.abc import Collection
from contextlib import suppress

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from hushfed.protos.messages import Request, text_in
from hushfed.server.rounds.signed import check_receipt
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.receipt import Receipt


def collect_receipts(
    grid: Grid, plan: Plan, nodes: Collection[int], timeout: float, result: str | None = None
) -> dict[int, Receipt]:
    """With `result`, these are the last ones. It is the result's hash, or "" if there is none."""
    request = Request(plan.text, receipt=True, result=result or "", last=result is not None)
    content, receipts = request.content(), {}
    requests = [Message(content, node, MessageType.QUERY, ttl=timeout) for node in nodes]
    for reply in grid.send_and_receive(requests, timeout=timeout):
        with suppress(ValueError):  # a run is still good without one, and `verify` says so
            receipt = Receipt.model_validate_json(text_in(reply, "receipt"))
            check_receipt(receipt, plan.key)
            if receipt.releases == plan.releases and reply.metadata.src_node_id in nodes:
                receipts[reply.metadata.src_node_id] = receipt
    return receipts

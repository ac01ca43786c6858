"""Whether a receipt is its site's own. It needs no Flower, which `verify` would wait for."""

from hushfed.protos.keys import signed_by
from hushfed.task.protocol.receipt import Receipt


def check_receipt(receipt: Receipt, plan_key: str) -> None:
    if signed_by(receipt.signature, receipt.statement()) != receipt.fingerprint:
        raise ValueError("it is signed by another key")
    if receipt.plan != plan_key:
        raise ValueError("it is for another run")

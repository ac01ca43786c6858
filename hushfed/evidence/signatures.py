"""Checking who signed a run folder, and what each of them signed."""

from collections.abc import Collection

from hushfed.evidence.findings import Findings
from hushfed.protos.keys import signed_by
from hushfed.server.rounds.signed import check_receipt
from hushfed.task.protocol.receipt import Receipt, Seal
from hushfed.task.results.record import RunRecord
from hushfed.task.results.turnout import turnout


def check_signatures(record: RunRecord, seal: Seal, result: str, found: Findings) -> None:
    """`result` is the hash of the folder's result."""
    if not (record.coordinator or seal.signature or record.receipts):
        found.note("unsigned", "No one signed this run: only its consistency can be checked.")
        return
    try:
        if signed_by(seal.signature, seal.statement()) != record.coordinator:
            raise ValueError("it is by another key")
        found.coordinator = record.coordinator
    except ValueError as error:
        found.problem("signature", f"the coordinator's signature fails: {error}")
    stages = turnout(record)
    for site, receipt in record.receipts.items():
        try:
            _check_belongs(receipt, record, result)
            if site not in record.sites:
                raise ValueError("the site is not in the run")
            if receipt.ended and receipt.answered < sum(stage.sites[site] for stage in stages):
                raise ValueError("the site answered fewer attempts than the run counts it in")
            if receipt.fingerprint in (record.coordinator, *found.sites.values()):
                raise ValueError("its key has signed for someone else")
            found.sites[site] = receipt.fingerprint
        except ValueError as error:
            found.problem("receipt", f"the receipt of {site} fails: {error}")
    for site in record.sites:
        if site not in record.receipts:
            found.note("no_receipt", f"{site} gave no receipt.")
        elif not record.receipts[site].result:
            found.note(
                "no_final_receipt", f"{site} signed for its spending, but not for the result."
            )
    if record.format == 1 and record.study.trust == "distributed":
        found.note(
            "terms_unknown",
            "These receipts do not say whether the sites had pinned their peers. If they had not, "
            "the ε against the coordinator assumes that it invented no sites.",
        )


def check_signers(signers: Collection[str], record: RunRecord | None, found: Findings) -> None:
    """A receipt without the result vouches for no weights, unless the coordinator is known too."""
    wanted = {"".join(who.lower().replace(":", "").split()): who for who in signers}
    sites = {fingerprint: site for site, fingerprint in found.sites.items()}
    for fingerprint, who in wanted.items():
        if fingerprint != found.coordinator and fingerprint not in sites:
            found.problem("signer", f"{who} has not signed")
        elif (
            record
            and found.coordinator not in wanted
            and not record.receipts[sites[fingerprint]].result
        ):
            found.problem(
                "signer",
                f"{who} has not signed this result; give the coordinator's fingerprint as well",
            )


def _check_belongs(receipt: Receipt, record: RunRecord, result: str) -> None:
    check_receipt(receipt, record.plan)
    if receipt.releases != record.releases or receipt.answered > record.attempts:
        raise ValueError("the site spent something else")
    if receipt.coordinator not in (None, record.coordinator):
        raise ValueError("the site answered another coordinator")
    if receipt.result not in (None, result):
        raise ValueError("the site signed another result")

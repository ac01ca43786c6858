"""The site's last word: its policy and ledger decide on every plan and every query."""

import logging
import math
import secrets

from hushfed.client.approval import check_approved
from hushfed.client.state.accounts import Account, SiteLedger
from hushfed.client.state.folder import SiteFolder
from hushfed.client.state.head import HeadFile
from hushfed.client.state.policy import Policy
from hushfed.client.state.size import COUNT, NoisedSize, count_release
from hushfed.client.state.studies import AnsweredRun, now
from hushfed.dp.cap import RenyiFilter, Verdict
from hushfed.dp.errors import PrivacyBudgetExhausted
from hushfed.dp.gate import Charge, Gate
from hushfed.dp.ledger import Entry, EntryKind
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.mechanisms.trust import TRUSTS
from hushfed.dp.release import epsilon_of
from hushfed.protos.keys import Key, fingerprint, signed, signed_by
from hushfed.protos.messages import Failure, Refusal
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.receipt import Receipt, Signature, TermsUsed
from hushfed.task.study import Study
from hushfed.task.tables import fold

log = logging.getLogger("hushfed.site")


class Guard:
    """It reads the policy anew for each plan, so that a change applies without a restart.

    Each decision is one transaction on the ledger, which other processes may share.
    """

    def __init__(self, folder: SiteFolder, ledger: SiteLedger) -> None:
        self.folder, self._ledger = folder, ledger
        self._head = HeadFile(folder.policy().secret)
        self._current: tuple[Gate, AnsweredRun] | None = None

    def admit(self, plan: Plan, *, offer: bool) -> Verdict:
        """Refuse the plan, or say how it fits. This comes first, and holds and frees nothing."""
        with self._head.writing(self._ledger):
            account = self._unended(plan)
            if not offer and self._resumed(plan, account):
                return Verdict.FITS
            self._ledger.probe()  # or the others would spend attempts that this site then fails
            return self._judge(plan, account)

    def size_bound(self, plan: Plan, units: int, data: str, random: SecureRandom) -> int:
        """A public bound on the number of `units`. `data` is the digest of what holds them.

        It comes from one noised, charged count of that data. Where the cap has no room for the
        count beside the plan, it is the policy's `max_rows`, which is slower and costs nothing.
        """
        policy, size = self.folder.policy(), self.folder.size()
        if not (size and size.data == data):
            if not (charge := self._charge_count(plan, policy.cap)):
                return policy.max_rows
            noised = charge.release([units], 1, random)
            size = NoisedSize(data=data, count=noised.total[0], deviation=noised.deviation)
            self.folder.keep(size)
        return min(size.bound(policy.cap), policy.max_rows)

    def charge(self, plan: Plan, stage: str, attempt: int, terms: TermsUsed) -> Charge:
        """Use one attempt. A plan's first also ends the run before, and holds the rest."""
        with self._head.writing(self._ledger):
            account = self._unended(plan)
            gate, run = self._resumed(plan, account) or self._begin(plan, account, terms)
            self._current = None  # until the charge is durable
            try:
                charge = gate.charge(stage, attempt)
            except PrivacyBudgetExhausted as error:
                raise Refusal(Failure.BAD_QUERY, error) from None
            if not account:
                self.folder.studies.keep(run)
            elif run.terms and run.terms.after(terms) != run.terms:
                run = self._recorded(plan)  # another process may have added to it
                used = run.terms and run.terms.after(terms)
                self.folder.studies.keep(run := run.model_copy(update={"terms": used}))
        self._current = gate, run
        if not account:
            self._ledger.settle()
            log.info("accepted run %s, and holds the budget for its plan", plan.run)
        return charge

    def receipt(
        self, plan: Plan, identity: Key, coordinator: str | None, result: str, *, last: bool
    ) -> Receipt:
        """From the site's own ledger. Nothing in it depends on a record.

        The `last` ends the run. A final receipt has the hash of the `result`, and the site signs
        only one result for a plan.
        """
        policy = self.folder.policy()
        with self._head.writing(self._ledger):
            if not (account := self._ledger.account(plan.key)):
                raise Refusal(Failure.BAD_QUERY, f"there is no receipt for run {plan.run}")
            if ending := last and not account.ended:
                self._ledger.append(*account.freeing())
                account.ended = True
            run = self._recorded(plan)
            if result and not run.result:
                self.folder.studies.keep(run := run.model_copy(update={"result": result}))
            committed, head = self._ledger.balance().committed, self._head.of(self._ledger)
        if ending:
            self._ledger.settle()
            log.info("run %s has ended, after %d attempts here", plan.run, account.answered)
        receipt = Receipt(
            plan=plan.key,
            releases=tuple(account.releases),
            answered=account.answered,
            share_left=policy.cap.share_left(committed) if policy.publish_budget else None,
            share_charged=policy.cap.share_of(account.charged),
            share_held=policy.cap.share_of(account.held),
            room_for=policy.cap.room_for(committed, plan.releases)
            if policy.publish_budget
            else None,
            max_epsilon=policy.max_epsilon,
            max_delta=policy.max_delta,
            fingerprint=fingerprint(identity.public_key()),
            terms=run.terms,
            head=head,
            coordinator=coordinator,
            result=run.result,
            ended=account.ended or None,
        )
        signature = Signature(**signed(identity, receipt.statement()))
        return receipt.model_copy(update={"signature": signature})

    def check_against(self, receipt: str, own_fingerprint: str) -> None:
        """Raise if the ledger is behind a receipt that this site signed. Any other is ignored."""
        try:
            last = Receipt.model_validate_json(receipt)
            ours = signed_by(last.signature, last.statement()) == own_fingerprint
        except ValueError:
            return
        with self._ledger.transaction(write=True):
            self._head.check(self._ledger, last.head if ours else None, "this site's last receipt")

    def _unended(self, plan: Plan) -> Account | None:
        """The plan's account, or `None` if it is new here."""
        account = self._ledger.account(plan.key)
        if account and account.ended:
            raise Refusal(Failure.ENDED, f"run {plan.run} has ended here")
        return account

    def _judge(self, plan: Plan, account: Account | None) -> Verdict:
        policy = self.folder.policy()
        _check_terms(plan.study, policy)
        if account:
            return Verdict.FITS
        verdict = policy.cap.verdict(self._ledger.balance().charged, plan.releases)
        if verdict is Verdict.TOO_COSTLY:
            cost = epsilon_of(plan.releases, policy.max_delta)
            raise Refusal(
                Failure.BUDGET,
                f"run {plan.run} costs ε = {cost:.3g} at δ = {policy.max_delta:g}, which does not "
                f"fit in what is left of the cap of {policy.max_epsilon:g}; see `hushfed budget`",
            )
        if policy.ask:
            check_approved(plan, self.folder.studies, begun=self._ledger.has_begun(plan.run))
        if verdict is Verdict.FITS_ALONE and plan.study.trust:
            log.warning(
                "run %s fits only as the first and last: it will close the ledger", plan.run
            )
        return verdict

    def _resumed(self, plan: Plan, account: Account | None) -> tuple[Gate, AnsweredRun] | None:
        """The run in memory, if it is this plan's and at the attempt that the ledger shows."""
        if self._current and account:
            gate, run = self._current
            if (run.plan.key, gate.attempt) == (plan.key, account.attempt):
                return self._current
        return None

    def _recorded(self, plan: Plan) -> AnsweredRun:
        return self.folder.studies.answered(plan.key) or _unrecorded(plan)

    def _begin(
        self, plan: Plan, account: Account | None, terms: TermsUsed
    ) -> tuple[Gate, AnsweredRun]:
        verdict = self._judge(plan, account)
        # The cap is what binds a site. The study's own ε is the coordinator's concern.
        gate = plan.gate(self._ledger, math.inf)
        if account:
            return gate, self._recorded(plan)
        # PLD bounds a fixed plan as a whole, so a plan that only it admits is spent as a whole.
        kind: EntryKind = "reserve" if verdict is Verdict.FITS_ALONE else "hold"
        earlier = self._ledger.balance().current
        self._ledger.append(
            *(earlier.freeing() if earlier else ()),
            *(Entry(plan.key, kind, release) for release in plan.releases),
        )
        return gate, AnsweredRun(began=now(), plan=plan, terms=terms)

    def _charge_count(self, plan: Plan, cap: RenyiFilter) -> Charge | None:
        """The count must fit whichever goes on: the run under way, or the plan on offer."""
        if not (count := count_release(cap)):
            return None
        with self._head.writing(self._ledger):
            balance = self._ledger.balance()
            futures = [balance.committed]
            if not self._unended(plan):
                futures.append(balance.charged.plus(plan.releases, cap.order))
            if any(cap.verdict(spent, [count]) is not Verdict.FITS for spent in futures):
                return None
            self._ledger.append(Entry(f"{COUNT}:{secrets.token_hex(8)}", "reserve", count))
        self._ledger.settle()
        return Charge(count, 1)


def _check_terms(study: Study, policy: Policy) -> None:
    # A guarantee for other units says nothing of ours, even if they are larger.
    if fold(study.unit or "") != fold(policy.unit or ""):
        asked, ours = (unit or "each row" for unit in (study.unit, policy.unit))
        raise Refusal(Failure.UNIT, f"the study's unit is {asked}, and this site's is {ours}")
    if study.trust and TRUSTS.index(study.trust) < TRUSTS.index(policy.trust):
        raise Refusal(Failure.TRUST, f"the study's trust is {study.trust}, not {policy.trust}")
    if policy.columns is not None:
        offered = set(map(fold, policy.columns))
        if others := [name for name in study.columns_used if fold(name) not in offered]:
            raise Refusal(
                Failure.COLUMN,
                f"the study uses {', '.join(others):.500}, which this site does not offer; "
                "`hushfed join --column` lists what it does",
            )


def _unrecorded(plan: Plan) -> AnsweredRun:
    """A run that 0.1.0 reserved. Under masks, it may have counted on peers that were not pinned."""
    trust = plan.study.trust
    return AnsweredRun(
        began="", plan=plan, terms=TermsUsed(trust=trust) if trust in ("central", "local") else None
    )

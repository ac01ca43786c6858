"""The site's last word: its policy and ledger decide on every plan and every query."""

import logging
import math
import secrets

from hushfed.client.approval import check_approved
from hushfed.client.state.folder import SiteFolder
from hushfed.client.state.head import HeadFile
from hushfed.client.state.policy import Policy
from hushfed.client.state.size import COUNT, NoisedSize, count_release
from hushfed.client.state.studies import AnsweredRun, now
from hushfed.dp.cap import Verdict
from hushfed.dp.errors import PrivacyBudgetExhausted
from hushfed.dp.gate import Charge, Gate
from hushfed.dp.ledger import Entry, Ledger
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.mechanisms.trust import TRUSTS, Trust
from hushfed.dp.release import Release, epsilon_of
from hushfed.protos.keys import Key, fingerprint, signed, signed_by
from hushfed.protos.messages import Failure, Refusal
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.receipt import Receipt, Signature, TermsUsed
from hushfed.task.study import Study
from hushfed.task.tables import fold

log = logging.getLogger("hushfed.site")


def reservations(ledger: Ledger) -> dict[str, list[Release]]:
    """The releases of each accepted plan, by its key, and of each count of the site's size."""
    plans: dict[str, list[Release]] = {}
    for entry in ledger.entries():
        if entry.kind == "reserve":
            plans.setdefault(entry.run, []).append(entry.release)
    return plans


def trust_by_run(folder: SiteFolder) -> dict[str, Trust | None]:
    """The trust of each run that the site has answered; `None` where 0.1.0 kept no record."""
    with folder.ledger() as ledger:
        keys = [key for key in reservations(ledger) if not key.startswith(COUNT)]
    runs = {key: folder.studies.answered(key) for key in keys}
    return {key: run.plan.study.trust if run else None for key, run in runs.items()}


class Guard:
    """It reads the folder anew for each plan, so that a change applies without a restart."""

    def __init__(self, folder: SiteFolder, ledger: Ledger) -> None:
        self.folder, self._ledger = folder, ledger
        self._head = HeadFile(folder.policy().secret)
        self._current: tuple[Gate, AnsweredRun] | None = None

    def admit(self, plan: Plan, *, offer: bool) -> Verdict:
        """Refuse the plan, or say how it fits. This spends nothing, and comes before all else."""
        if not offer and self._current and self._current[1].plan.key == plan.key:
            return Verdict.FITS
        self._ledger.probe()  # or the others would spend attempts that this site then fails
        policy, earlier = self.folder.policy(), reservations(self._ledger)
        _check_terms(plan.study, policy)
        if plan.key in earlier:
            return Verdict.FITS
        verdict = policy.cap.verdict(list(earlier.values()), plan.releases)
        if verdict is Verdict.TOO_COSTLY:
            cost = epsilon_of(plan.releases, policy.max_delta)
            raise Refusal(
                Failure.BUDGET,
                f"run {plan.run} costs ε = {cost:.3g} at δ = {policy.max_delta:g}, which does not "
                f"fit in what is left of the cap of {policy.max_epsilon:g}; see `hushfed budget`",
            )
        if policy.ask:
            check_approved(plan, self.folder.studies, earlier)
        if verdict is Verdict.FITS_ALONE and plan.study.trust:
            log.warning(
                "run %s fits only as the first and last: it will close the ledger", plan.run
            )
        return verdict

    def size_bound(self, plan: Plan, units: int, data: str, random: SecureRandom) -> int:
        """A public bound on the number of `units`. `data` is the digest of what holds them.

        It comes from one noised, charged count of that data. Where the cap has no room for the
        count beside the plan, it is the policy's `max_rows`, which is slower and costs nothing.
        """
        policy, size = self.folder.policy(), self.folder.size()
        if not (size and size.data == data):
            plans = reservations(self._ledger) | {plan.key: list(plan.releases)}
            count = count_release(policy.cap)
            if not count or policy.cap.verdict(list(plans.values()), [count]) is not Verdict.FITS:
                return policy.max_rows
            self._reserve(f"{COUNT}:{secrets.token_hex(8)}", [count])
            noised = Charge(count, 1).release([units], 1, random)
            size = NoisedSize(data=data, count=noised.total[0], deviation=noised.deviation)
            self.folder.keep(size)
        return min(size.bound(policy.cap), policy.max_rows)

    def charge(self, plan: Plan, stage: str, attempt: int, terms: TermsUsed) -> Charge:
        """A plan's first query reserves all of it, for good. Then each query uses one attempt."""
        if self._current is None or self._current[1].plan.key != plan.key:
            self._current = self._begin(plan, terms)
        gate, run = self._current
        if run.terms and (used := run.terms.after(terms)) != run.terms:
            self._keep(run.model_copy(update={"terms": used}))
        try:
            charge = gate.charge(stage, attempt)
        except PrivacyBudgetExhausted as error:
            raise Refusal(Failure.BAD_QUERY, error) from None
        self._head.write(self._ledger)
        return charge

    def receipt(
        self, plan: Plan, identity: Key, coordinator: str | None, result: str, *, last: bool
    ) -> Receipt:
        """From the site's own ledger. Nothing in it depends on a record.

        A final receipt has the hash of the `result`. The site signs only one result for a plan.
        """
        policy, plans = self.folder.policy(), reservations(self._ledger)
        if plan.key not in plans:
            raise Refusal(Failure.BAD_QUERY, f"there is no receipt for run {plan.run}")
        run = self.folder.studies.answered(plan.key) or _unrecorded(plan)
        if result and not run.result:
            self._keep(run := run.model_copy(update={"result": result}))
        receipt = Receipt(
            plan=plan.key,
            releases=tuple(plans[plan.key]),
            answered=sum((e.run, e.kind) == (plan.key, "charge") for e in self._ledger.entries()),
            share_left=policy.cap.share_left(list(plans.values())),
            room_for=policy.cap.room_for(list(plans.values()), plan.releases),
            max_epsilon=policy.max_epsilon,
            max_delta=policy.max_delta,
            fingerprint=fingerprint(identity.public_key()),
            terms=run.terms,
            head=self._head.of(self._ledger),
            coordinator=coordinator,
            result=run.result,
            ended=last or None,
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
        self._head.check(self._ledger, last.head if ours else None, "this site's last receipt")

    def _begin(self, plan: Plan, terms: TermsUsed) -> tuple[Gate, AnsweredRun]:
        self.admit(plan, offer=False)
        # The cap is what binds a site. The study's own ε is the coordinator's concern.
        gate = plan.gate(self._ledger, math.inf)
        if plan.key in reservations(self._ledger):
            return gate, self.folder.studies.answered(plan.key) or _unrecorded(plan)
        self.folder.studies.keep(run := AnsweredRun(began=now(), plan=plan, terms=terms))
        self._reserve(plan.key, list(plan.releases))
        log.info("accepted run %s, and reserved its whole plan", plan.run)
        return gate, run

    def _reserve(self, name: str, releases: list[Release]) -> None:
        self._ledger.append(*(Entry(name, "reserve", release) for release in releases))
        self._ledger.settle()
        self._head.write(self._ledger)

    def _keep(self, run: AnsweredRun) -> None:
        self.folder.studies.keep(run)
        if self._current and self._current[1].plan.key == run.plan.key:
            self._current = self._current[0], run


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

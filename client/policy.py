"""The site's policy and ledger. They have the last word on every plan and every query."""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from hushfed.dp.cap import RenyiFilter, Verdict
from hushfed.dp.errors import PrivacyBudgetExhausted
from hushfed.dp.gate import Charge, Gate
from hushfed.dp.ledger import Entry, Ledger
from hushfed.dp.mechanisms.trust import TRUSTS, Trust
from hushfed.dp.release import Release, epsilon_of
from hushfed.protos.keys import Key, fingerprint, signed
from hushfed.protos.messages import Failure, Refusal
from hushfed.task.protocol.plan import Plan
from hushfed.task.protocol.receipt import Receipt, Signature
from hushfed.task.protocol.roster import MaxRows
from hushfed.task.study.keys import Delta, Epsilon
from hushfed.task.tables import DateOrder, DecimalMark, fold
from hushfed.task.validation import Document

log = logging.getLogger("hushfed.site")

LEDGER_FILE = "ledger.sqlite"
Fingerprint = Annotated[
    str,
    StringConstraints(pattern="^[0-9a-f]{64}$"),
    BeforeValidator(lambda text: "".join(str(text).lower().replace(":", "").split())),
]


class Policy(Document):
    """The content of `policy.json`."""

    format: Literal[1] = 1
    max_epsilon: Epsilon
    max_delta: Delta = 1e-6
    order: Annotated[float, Field(gt=1, le=16_384)]
    first_cap: tuple[float, float] | None = None  # what a service's command line may still say
    unit: str | None = None
    trust: Trust = "central"  # the most that it will place in the coordinator
    colluders: Annotated[int, Field(ge=0)] = 1
    min_roster: Annotated[int, Field(ge=1)] = 1
    peers: tuple[Fingerprint, ...] = ()  # if any are pinned, no others count as honest
    max_rows: MaxRows = 100_000
    models: tuple[str, ...] = ()
    data: Path | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    secret: str = Field(repr=False)

    @property
    def cap(self) -> RenyiFilter:
        return RenyiFilter(self.max_epsilon, self.max_delta, self.order)


def reservations(ledger: Ledger) -> dict[str, list[Release]]:
    """Each accepted plan's releases, by its key."""
    plans: dict[str, list[Release]] = {}
    for entry in ledger.entries():
        if entry.kind == "reserve":
            plans.setdefault(entry.run, []).append(entry.release)
    return plans


class Guard:
    """`policy` is asked anew for each plan, so that a changed cap applies without a restart."""

    def __init__(self, policy: Callable[[], Policy], ledger: Ledger) -> None:
        self.policy, self._ledger = policy, ledger
        self._current: tuple[str, Gate] | None = None

    def admit(self, plan: Plan, *, offer: bool) -> Verdict:
        """Refuse the plan, or say how it fits. This spends nothing, and comes before all else."""
        if not offer and self._current and self._current[0] == plan.key:
            return Verdict.FITS
        self._ledger.probe()  # or the others would spend attempts that this site then fails
        policy, earlier = self.policy(), reservations(self._ledger)
        # A guarantee for other units says nothing of ours, even if they are larger.
        if fold(plan.study.unit or "") != fold(policy.unit or ""):
            asked, ours = (unit or "each row" for unit in (plan.study.unit, policy.unit))
            raise Refusal(Failure.UNIT, f"the study's unit is {asked}, and this site's is {ours}")
        if TRUSTS.index(plan.study.trust) < TRUSTS.index(policy.trust):
            raise Refusal(
                Failure.TRUST, f"the study's trust is {plan.study.trust}, not {policy.trust}"
            )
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
        if verdict is Verdict.FITS_ALONE:
            log.warning(
                "run %s fits only as the first and last: it will close the ledger", plan.run
            )
        return verdict

    def charge(self, plan: Plan, purpose: str, attempt: int) -> Charge:
        """A plan's first query reserves all of it, for good. Then each query uses one attempt."""
        if self._current is None or self._current[0] != plan.key:
            self.admit(plan, offer=False)
            # The cap is what binds a site. The study's own ε is the coordinator's concern.
            gate = plan.gate(self._ledger, math.inf)
            if plan.key not in reservations(self._ledger):
                self._ledger.append(*(Entry(plan.key, "reserve", r) for r in plan.releases))
                self._ledger.settle()
                log.info("accepted run %s, and reserved its whole plan", plan.run)
            self._current = plan.key, gate
        try:
            return self._current[1].charge(purpose, attempt)
        except PrivacyBudgetExhausted as error:
            raise Refusal(Failure.BAD_QUERY, error) from None

    def receipt(self, plan: Plan, identity: Key) -> Receipt:
        """From the site's own ledger. Nothing in it depends on a record."""
        policy, plans = self.policy(), reservations(self._ledger)
        if plan.key not in plans:
            raise Refusal(Failure.BAD_QUERY, f"there is no receipt for run {plan.run}")
        receipt = Receipt(
            plan=plan.key,
            releases=tuple(plans[plan.key]),
            answered=sum((e.run, e.kind) == (plan.key, "charge") for e in self._ledger.entries()),
            lifetime_epsilon=policy.cap.spent(list(plans.values())),
            max_epsilon=policy.max_epsilon,
            max_delta=policy.max_delta,
            fingerprint=fingerprint(identity.public_key()),
        )
        signature = Signature(**signed(identity, receipt.statement()))
        return receipt.model_copy(update={"signature": signature})

"""The budget gate: the one way from an exact total to a release."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushfed.dp.accounting.accountant import PrivacyAccountant
from hushfed.dp.errors import PrivacyBudgetExhausted
from hushfed.dp.ledger import Entry, Ledger
from hushfed.dp.mechanisms.noise import Noised, add_noise
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.release import Release, composed


class Charge:
    """Proof that one release is on the ledger. It can be spent once."""

    def __init__(self, release: Release, attempt: int) -> None:
        self.attempt = attempt
        self.noise_multiplier = release.noise_multiplier
        self._spent = False

    def release(
        self, total: ArrayLike, bound: float, random: SecureRandom, *, shares: int = 1
    ) -> Noised:
        """Noise a total to which no unit added a vector longer than `bound`.

        With `shares`, add only one of that many equal parts of the noise's variance.
        """
        return add_noise(total, self._spend() * bound / math.sqrt(shares), random)

    def received(self, total: NDArray[np.float64], bound: float, noise_factor: float) -> Noised:
        """A total that the sites have noised, with `noise_factor` times the plan's noise."""
        return Noised(total, self._spend() * bound * noise_factor)

    def _spend(self) -> float:
        if self._spent:
            raise RuntimeError("a charge pays for one release")
        self._spent = True
        return self.noise_multiplier


class Gate:
    """Charges the releases of one plan, and no others.

    The whole plan is checked against the budget once. Any part of it costs less, so each charge
    needs only a count and a write. Spending that the ledger already holds for `run` is kept.
    """

    def __init__(
        self,
        plan: Sequence[Release],
        ledger: Ledger,
        *,
        run: str,
        accountant: Callable[[], PrivacyAccountant],
        epsilon: float,
        delta: float,
    ) -> None:
        self._plan = {release.purpose: release for release in plan}
        self._ledger, self._run, self._accountant, self._delta = ledger, run, accountant, delta
        self.planned_epsilon = self._epsilon(plan)
        if not self.planned_epsilon <= epsilon:
            raise PrivacyBudgetExhausted(
                f"the plan costs ε = {self.planned_epsilon:.4g}, over the budget of {epsilon:g}"
            )
        self._used: Counter[str] = Counter()
        charged, self.attempt = ledger.charged(run)  # the latest attempt's number
        for release, count in charged.items():
            if release != self._single(release.purpose):
                raise PrivacyBudgetExhausted(f"run {run} was charged under another plan")
            self._used[release.purpose] = count

    def used(self, purpose: str) -> int:
        return self._used[purpose]

    def remaining(self, purpose: str) -> int:
        planned = self._plan.get(purpose)
        return planned.count - self._used[purpose] if planned else 0

    def entries(self) -> list[Entry]:
        return [entry for entry in self._ledger.entries(self._run) if entry.kind == "charge"]

    def spent_epsilon(self, ahead: Mapping[str, int] | None = None) -> float:
        """ε so far, or once the charges counted in `ahead` are made too."""
        counts = self._used + Counter(ahead)
        spent = [replace(self._plan[purpose], count=count) for purpose, count in counts.items()]
        return min(self._epsilon(spent), self.planned_epsilon)

    def charge(self, purpose: str, attempt: int | None = None) -> Charge:
        """Durably use one of the plan's attempts. It stays used whatever happens next.

        A site passes the coordinator's number for the attempt, which may skip but must rise.
        """
        release, attempt = self._single(purpose), self.attempt + 1 if attempt is None else attempt
        if release is None or self.remaining(purpose) <= 0:
            raise PrivacyBudgetExhausted(f"the plan has no {purpose} release left")
        if not self.attempt < attempt <= sum(planned.count for planned in self._plan.values()):
            raise PrivacyBudgetExhausted(f"attempt {attempt} is repeated, or past the plan's end")
        self._ledger.append(Entry(self._run, "charge", release, attempt))
        self._used[purpose] += 1
        self.attempt = attempt
        return Charge(release, attempt)

    def _single(self, purpose: str) -> Release | None:
        return replace(self._plan[purpose], count=1) if purpose in self._plan else None

    def _epsilon(self, releases: Sequence[Release]) -> float:
        epsilon = self._accountant().compose(composed(releases)).get_epsilon(self._delta)
        if not epsilon >= 0:
            raise ArithmeticError(f"the accountant returned ε = {epsilon}, so nothing is released")
        return epsilon

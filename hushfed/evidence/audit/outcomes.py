"""What the audit's experiments find."""

from collections.abc import Sequence
from dataclasses import dataclass

from hushfed.dp.mechanisms.trust import Trust
from hushfed.dp.release import Release, epsilon_of
from hushfed.evidence.audit.rates import Rates

DELTA = 1e-6  # at which every ε of the audit is stated


@dataclass(frozen=True)
class CanaryFinding:
    """How well canaries were found under one trust mode.

    `passed` and `plain_bound` assume only independent trials; see `Rates` for `lower_bound`.
    """

    trust: Trust
    claimed: float
    lower_bound: float
    plain_bound: float
    trials: int
    passed: bool

    @classmethod
    def of(
        cls, trust: Trust, rates: Rates, claim: Sequence[Release], trials: int
    ) -> "CanaryFinding":
        """Hold the attacker's `rates` against the privacy curve of the releases in `claim`."""
        return cls(
            trust,
            claimed=epsilon_of(claim, DELTA),
            lower_bound=rates.fitted_epsilon(claim, DELTA),
            plain_bound=rates.epsilon(DELTA),
            trials=trials,
            passed=not rates.refute(claim),
        )


@dataclass(frozen=True)
class GuardFinding:
    """Whether a site's guard held against one trick. `seen` says in words what happened."""

    check: str
    passed: bool
    seen: str

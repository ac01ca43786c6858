"""What all accountants share: the ledger of events, the checks and the edge cases."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import Self

from hushfed.dp.accounting.leaves import NON_PRIVATE, Leaf, flatten
from hushfed.dp.checks import check_non_negative, check_probability
from hushfed.dp.errors import UnsupportedEventError
from hushfed.dp.events import ComposedDpEvent, DpEvent, NoOpDpEvent, SelfComposedDpEvent


class PrivacyAccountant(ABC):
    """The base of all accountants, which bound from above the (ε, δ) of a series of events.

    An accountant starts empty. `compose` charges it, and no other method changes it.

    A subclass says which leaves (single, possibly sampled mechanisms) it supports, and bounds
    their composition. It is asked only about one or more supported leaves, none non-private.
    """

    def __init__(self) -> None:
        self._runs: list[SelfComposedDpEvent] = []
        self._leaves: Counter[Leaf] = Counter()

    @abstractmethod
    def _supports(self, leaf: Leaf) -> bool: ...

    @abstractmethod
    def _epsilon(self, leaves: Mapping[Leaf, int], delta: float) -> float:
        """An upper bound on ε, for δ in [0, 1)."""

    @abstractmethod
    def _delta(self, leaves: Mapping[Leaf, int], epsilon: float) -> float:
        """An upper bound on δ, for a finite ε of at least 0."""

    def supports(self, event: DpEvent) -> bool:
        """Say whether this accountant has a bound for an event.

        Args:
            event: The event to check. It is not charged.

        Returns:
            Whether `compose` would accept it.
        """
        try:
            self._supported_leaves(event)
        except UnsupportedEventError:
            return False
        return True

    def compose(self, event: DpEvent, count: int = 1) -> Self:
        """Charge an event. An error leaves the accountant as it was.

        Args:
            event: What was released.
            count: How many times, with fresh randomness each time.

        Returns:
            This accountant, so that calls can be chained.

        Raises:
            UnsupportedEventError: If this accountant has no bound for the event.
            ValueError: If `count` is negative or not an integer.
        """
        run = SelfComposedDpEvent(event, count)
        self._leaves.update(self._supported_leaves(run))
        if count and event != NoOpDpEvent():
            if self._runs and self._runs[-1].event == event:
                run = SelfComposedDpEvent(event, int(self._runs.pop().count) + int(count))
            self._runs.append(run)
        return self

    @property
    def ledger(self) -> DpEvent:
        """All that was charged, as one event: in order, with equal neighbours merged."""
        events = [run.event if run.count == 1 else run for run in self._runs]
        if len(events) > 1:
            return ComposedDpEvent(events)
        return events[0] if events else NoOpDpEvent()

    def get_epsilon(self, target_delta: float) -> float:
        """Bound the ε of all that was charged.

        Args:
            target_delta: The δ at which the bound must hold.

        Returns:
            An ε, possibly infinite, for which the events together are (ε, `target_delta`)-DP.

        Raises:
            ValueError: If `target_delta` is not between 0 and 1.
            ArithmeticError: If the computation loses its precision.
        """
        check_probability("target_delta", target_delta)
        if NON_PRIVATE in self._leaves:
            return math.inf
        if not self._leaves or target_delta == 1:
            return 0.0
        return max(0.0, _refuse_nan(self._epsilon(self._leaves, float(target_delta))))

    def get_delta(self, target_epsilon: float) -> float:
        """Bound the δ of all that was charged.

        Args:
            target_epsilon: The ε at which the bound must hold.

        Returns:
            A δ for which the events together are (`target_epsilon`, δ)-DP.

        Raises:
            ValueError: If `target_epsilon` is negative or not finite.
            ArithmeticError: If the computation loses its precision.
        """
        check_non_negative("target_epsilon", target_epsilon)
        if NON_PRIVATE in self._leaves:
            return 1.0
        if not self._leaves:
            return 0.0
        return min(1.0, _refuse_nan(self._delta(self._leaves, float(target_epsilon))))

    def _supported_leaves(self, event: DpEvent) -> Counter[Leaf]:
        leaves = flatten(event)
        for leaf in leaves:
            if leaf != NON_PRIVATE and not self._supports(leaf):
                raise UnsupportedEventError(
                    f"{type(self).__name__} cannot account for {leaf.mechanism} "
                    f"at sampling rate {leaf.rate}"
                )
        return leaves


def _refuse_nan(bound: float) -> float:
    if math.isnan(bound):
        raise ArithmeticError("the accountant lost its precision on these events")
    return float(bound)

"""What a site publishes of its budget: enough to tell whether a plan would fit, and no more."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field

from hushfed.dp.cap import RenyiFilter, Spent, Verdict
from hushfed.dp.release import Release
from hushfed.task.study.keys import Delta, Epsilon
from hushfed.task.validation import Document

Order = Annotated[float, Field(gt=1, le=16_384)]


class PublishedBudget(Document):
    """A site's cap, and the Rényi divergence that it has spent or holds. It names no run."""

    max_epsilon: Epsilon
    max_delta: Delta
    order: Order
    spent: Annotated[float, Field(ge=0)] | None  # None before its first run, which may fit alone

    @classmethod
    def of(cls, cap: RenyiFilter, spending: Spent) -> Self:
        spent = None if spending.untouched else spending.divergence
        return cls(max_epsilon=cap.epsilon, max_delta=cap.delta, order=cap.order, spent=spent)

    @property
    def share_left(self) -> float:
        return self._cap.share_left(self._spending)

    def verdict(self, plan: Sequence[Release]) -> Verdict:
        """The site's own rule, applied to what it published."""
        return self._cap.verdict(self._spending, plan)

    @property
    def _cap(self) -> RenyiFilter:
        return RenyiFilter(self.max_epsilon, self.max_delta, self.order)

    @property
    def _spending(self) -> Spent:
        return Spent(self.spent or 0.0, untouched=self.spent is None)

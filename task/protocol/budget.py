"""What a site publishes of its budget: enough to tell whether a plan would fit, and no more."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field

from hushfed.dp.accounting.rdp import renyi_divergence
from hushfed.dp.cap import Plans, RenyiFilter, Verdict
from hushfed.dp.events import GaussianDpEvent
from hushfed.dp.release import Release, composed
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
    def of(cls, cap: RenyiFilter, spending: Plans) -> Self:
        releases = composed(release for plan in spending for release in plan)
        spent = renyi_divergence(releases, cap.order) if spending else None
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
    def _spending(self) -> Plans:
        """One Gaussian release of the same divergence, which is α / 2σ² (Mironov, CSF 2017)."""
        if self.spent is None:
            return []
        at_one = renyi_divergence(GaussianDpEvent(1.0), self.order)  # with the accountant's margin
        noise = math.sqrt(at_one / max(self.spent, 1e-100))
        return [[Release("spent", noise, 1.0, 1)]]

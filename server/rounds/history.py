"""The account of each charged attempt: who was in it, and whether it counted."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hushfed.dp.gate import Gate
from hushfed.task.jobs.job import Stage
from hushfed.task.results.record import INTERRUPTED, PastAttempt


class History:
    """`others` are the attempts that are not rounds, or `None` where 0.1.0 kept no account."""

    def __init__(
        self, rounds: Iterable[PastAttempt] = (), others: Iterable[PastAttempt] | None = ()
    ) -> None:
        self.rounds, self.others = list(rounds), None if others is None else list(others)

    def add(self, stage: Stage[Any], attempt: PastAttempt) -> None:
        if stage.has_rounds:
            self.rounds.append(attempt)
        elif self.others is not None:
            self.others.append(attempt)

    def lose(self, stage: str, number: int, cause: str) -> None:
        """An attempt that had counted no longer does."""
        for attempts in (self.rounds, self.others or []):
            for place, attempt in enumerate(attempts):
                if (attempt.stage, attempt.number) == (stage, number):
                    attempts[place] = replace(attempt, lost=cause)

    def has_any(self, stage: str) -> bool:
        """Whether any of the stage's attempts counted."""
        attempts = (*self.rounds, *(self.others or ()))
        return any(attempt.stage == stage and not attempt.lost for attempt in attempts)

    def catch_up(
        self, stages: Sequence[Stage[Any]], gate: Gate, epsilon: float, sites: tuple[str, ...]
    ) -> None:
        """Add the attempts that the ledger has and a crash lost."""
        known, rounds = Counter(attempt.stage for attempt in self.others or ()), 0
        for stage in stages:
            first, last = known[stage.name], gate.used(stage.name)
            if stage.has_rounds:
                first, last = self.rounds[-1].number if self.rounds else 0, rounds + last
                rounds = last
            for number in range(first + 1, last + 1):
                self.add(stage, PastAttempt(number, epsilon, 0.0, sites, stage.name, INTERRUPTED))

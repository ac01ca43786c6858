"""A run's ε so far, for its history and its progress."""

import math
from collections.abc import Sequence
from typing import Any

from hushfed.dp.gate import Gate
from hushfed.task.jobs.job import Stage

# Asking the accountant costs more than a small round, so it is asked this often in a stage.
_UPDATES = 10


class Spending:
    def __init__(self, gate: Gate, stages: Sequence[Stage[Any]]) -> None:
        self._gate, self._epsilon = gate, 0.0
        self._steps = {
            s.name: math.ceil(s.attempts / _UPDATES) if s.has_rounds else s.attempts for s in stages
        }
        self._counted = dict.fromkeys(self._steps, 0)

    @property
    def epsilon(self) -> float:
        """An upper bound: it counts a stage's attempts up to the next update as made.

        It follows from the ledger alone, so neither a restart nor an early end can lower it.
        """
        gate = self._gate
        ahead = {
            stage: min(-gate.used(stage) % step, gate.remaining(stage))
            for stage, step in self._steps.items()
        }
        counted = {stage: gate.used(stage) + more for stage, more in ahead.items()}
        if counted != self._counted:
            self._counted, self._epsilon = counted, gate.spent_epsilon(ahead)
        return self._epsilon

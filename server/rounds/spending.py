"""A run's ε so far, for its history and its progress."""

import math

from hushfed.dp.gate import Gate

# Asking the accountant costs more than a small round, so it is asked this often in a stage.
_UPDATES = 10


class Spending:
    """`epsilon` is an upper bound: it counts the attempts up to the next update as made."""

    def __init__(self) -> None:
        self.epsilon = 0.0
        self._covered = "", 0  # a stage, and how many of its attempts `epsilon` leaves out

    def update(self, gate: Gate, stage: str, rounds: int | None) -> None:
        """Call it after each attempt. `rounds` is the stage's number of rounds, if it has any."""
        remaining = gate.remaining(stage)
        if self._covered[0] != stage or remaining < self._covered[1]:
            ahead = min(math.ceil(rounds / _UPDATES) - 1, remaining) if rounds else remaining
            self.epsilon = gate.spent_epsilon({stage: ahead})
            self._covered = stage, remaining - ahead

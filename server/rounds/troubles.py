"""Sites that have failed, and when each may be tried again. A run must not burn attempts on one."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from hushfed.task.results.record import IMPOSSIBLE_TOTAL

MOST_FAILURES = 3  # in a row, of attempts that were charged
_FIRST_REST, _LONGEST_REST = 0.25, 60.0
_REST_PER_DELAY = 4  # a site that the run can do without holds it up for a fifth of the time


@dataclass
class _Trouble:
    cause: str = ""
    failures: int = 0
    since: float = 0.0
    rest: float | None = None
    delay: float = 0.0  # how long the last check on it held the run up
    seen: bool = False  # connected, since it last failed an attempt


class Troubles:
    def __init__(self) -> None:
        self._of: dict[int, _Trouble] = {}

    def after_attempt(self, answered: Collection[int], failed: Mapping[int, str]) -> None:
        for node in self._of.keys() & answered:
            del self._of[node]
        self.after_check(failed, 0)
        for node in failed:
            self._of[node].failures += 1
            self._of[node].seen = False

    def after_check(self, failed: Mapping[int, str], seconds: float) -> None:
        """An offer or a dry run costs nothing, so failing one only makes the rest longer."""
        for node, cause in failed.items():
            trouble = self._of.setdefault(node, _Trouble())
            rest = 0 if trouble.rest is None else 2 * trouble.rest or _FIRST_REST
            trouble.cause, trouble.since = cause, time.monotonic()
            trouble.rest, trouble.delay = min(rest, _LONGEST_REST), seconds

    def watch(self, online: Collection[int]) -> None:
        """A site that leaves between attempts may have been mended, so it gets another chance.

        One that leaves during an attempt may have been brought down by it, and gets none.
        """
        for node, trouble in self._of.items():
            if trouble.seen and node not in online:
                # No one knows whose sum spoilt a total, so all that were in it come back together.
                shared = [t for t in self._of.values() if t.cause == IMPOSSIBLE_TOTAL]
                for pardoned in shared if trouble.cause == IMPOSSIBLE_TOTAL else [trouble]:
                    pardoned.failures = min(pardoned.failures, 1)
                    pardoned.since = pardoned.delay = 0
            trouble.seen = node in online

    def is_due(self, node: int, most_failures: int, *, needed: bool) -> bool:
        if (trouble := self._of.get(node)) is None:
            return True
        rest = max(trouble.rest or 0, 0 if needed else _REST_PER_DELAY * trouble.delay)
        return trouble.failures < most_failures and trouble.since + rest <= time.monotonic()

    def failures(self, node: int) -> int:
        return self._of[node].failures if node in self._of else 0

    def caused_by(self, cause: str) -> set[int]:
        return {node for node, trouble in self._of.items() if trouble.cause == cause}

    def cause(self, node: int) -> str:
        return self._of[node].cause if node in self._of else ""

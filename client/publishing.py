"""Keeps the coordinator's view of a site's budget current, if its operator publishes it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from flwr.app import Message

from hushfed.client.state.accounts import SiteLedger
from hushfed.client.state.folder import SiteFolder
from hushfed.client.state.policy import Policy
from hushfed.dp.ledger import LedgerError
from hushfed.protos.messages import Request
from hushfed.task.protocol.budget import PublishedBudget

_LOOK_SECONDS = 0.2

Tell = Callable[[str], bool]  # sends a budget, and says whether it got away


class Publisher:
    """Tells of the budget before a reply that changed it, and when the operator changes the cap.

    It is silent while the site works on a request, as the time of a message could tell of records.
    """

    def __init__(self, folder: SiteFolder, ledger: SiteLedger) -> None:
        self._folder, self._ledger = folder, ledger
        self._turn = threading.Lock()
        self._policy: Policy | None = None  # the one that `_text` was made under
        self._text = ""
        self._told: str | None = None  # None if it is not known what the coordinator has
        self._answering: tuple[str, str] | None = None  # the plan and stage last charged for

    def budget(self) -> str:
        """As JSON, for a new connection. It is empty if the site publishes none."""
        with self._turn:
            self._answering = None
            self._read()
            self._told = self._text
            return self._text

    @contextmanager
    def telling(self, tell: Tell) -> Iterator[None]:
        """For as long as one connection lasts."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(_LOOK_SECONDS):
                with self._turn:
                    if self._stored_policy() != self._policy:
                        self._read()
                    self._send(tell)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()

    @contextmanager
    def answering(self, message: Message, tell: Tell) -> Iterator[None]:
        """The block makes the reply to a message. Then, `tell` of what that did to the budget."""
        with self._turn:
            entries = self._ledger.head[0]
            yield
            stage, charged = _stage_of(message), self._ledger.head[0] != entries
            # A plan is held whole, so a stage's later attempts change nothing.
            if stage is None or (charged and stage != self._answering):
                self._answering = stage
                self._read()
                self._send(tell)

    def _stored_policy(self) -> Policy | None:
        with suppress(ValueError, OSError):
            return self._folder.policy()
        return None

    def _read(self) -> None:
        """Damaged state publishes nothing. The site says what is wrong when it is next asked."""
        self._policy, self._text = self._stored_policy(), ""
        if self._policy and self._policy.publish_budget:
            with suppress(LedgerError, ValueError):
                # A new plan would wait for a run that is being answered, and free any other hold.
                balance = self._ledger.balance()
                spent = balance.committed if self._answering else balance.charged
                self._text = PublishedBudget.of(self._policy.cap, spent).model_dump_json()

    def _send(self, tell: Tell) -> None:
        if self._text != self._told:
            self._told = self._text if tell(self._text) else None


def _stage_of(message: Message) -> tuple[str, str] | None:
    with suppress(ValueError):
        request = Request.of(message)
        if request.stage and not request.receipt:
            return request.plan, request.stage
    return None

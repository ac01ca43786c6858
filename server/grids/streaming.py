"""What Hushfed's own Flower `Grid`s have in common."""

import itertools
import secrets
from abc import abstractmethod
from collections.abc import Iterable, Iterator

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from hushfed.protos.flower import FlowerRun, start_run


class StreamingGrid(Grid):
    """A grid whose replies are handed over one at a time, so that none need be kept.

    `interrupted` says that the latest exchange was cut short here, through no fault of any site.
    """

    interrupted = False

    def __init__(self) -> None:
        self._run = start_run(secrets.randbits(63))
        self._ids = map(str, itertools.count(1))
        self._replies: dict[str, Message] = {}

    @abstractmethod
    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]: ...

    def busy_node_ids(self) -> list[int]:
        """The nodes that are connected, and not in `get_node_ids` as they are still at work."""
        return []

    def set_run(self, run: FlowerRun) -> None:
        self._run = run

    @property
    def run(self) -> FlowerRun:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Waits for the replies, and keeps them for `pull_messages`."""
        replies = {next(self._ids): reply for reply in self.send_and_receive(messages)}
        self._replies.update(replies)
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]


def online_nodes(grid: Grid) -> set[int]:
    """Free or busy."""
    busy = grid.busy_node_ids() if isinstance(grid, StreamingGrid) else []
    return {*busy, *grid.get_node_ids()}  # in this order, as a busy node may become free


def was_interrupted(grid: Grid) -> bool:
    return isinstance(grid, StreamingGrid) and grid.interrupted

"""A Flower `Grid` over the sites' streams."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from flwr.app import Message

from hushfed.protos.channel import SMALL_BODY_BYTES
from hushfed.protos.flower import COORDINATOR_NODE
from hushfed.protos.frames import FrameError, body_size, chunks, to_frames, to_message
from hushfed.protos.repeats import Parts, repeatable
from hushfed.protos.site_pb2 import Frame
from hushfed.server.grids.streaming import StreamingGrid

# How many large replies are read at once. Flow control keeps the others at their sites.
_READERS = 4
# A reply is a sum as long as the parameters that were sent, or a histogram no larger than this.
_LARGEST_HISTOGRAM = 32 << 20


class Exchange:
    """The replies to one batch of messages."""

    def __init__(self) -> None:
        self.open = True
        self.readers = threading.Semaphore(_READERS)
        # The node, its reply if it gave one, and whether that holds one of `readers`.
        self.arrivals: queue.SimpleQueue[tuple[int, Message | None, bool]] = queue.SimpleQueue()


@dataclass(frozen=True)
class Delivery:
    exchange: Exchange
    frames: list[Frame]
    kept: Parts  # by the site, for its next request


class Link:
    """One site's stream. Its own thread sends each delivery and then reads the reply."""

    def __init__(self, node: int, cancel: Callable[[], object]) -> None:
        self.node, self._cancel = node, cancel
        self.deliveries: queue.SimpleQueue[Delivery | None] = queue.SimpleQueue()
        self.closed = False
        self.awaited: Exchange | None = None
        self.kept: Parts = {}  # at the site, once it has all that is queued for it

    @property
    def available(self) -> bool:
        """A site that is still working on a round that has ended cannot take another."""
        awaited = self.awaited
        return not self.closed and (awaited is None or awaited.open)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.deliveries.put(None)
            if awaited := self.awaited:
                awaited.arrivals.put((self.node, None, False))
            self._cancel()

    def receive(self, delivery: Delivery, incoming: Iterator[Frame]) -> None:
        exchange, asked = delivery.exchange, delivery.frames[0].header
        first = next(incoming, None)
        if first is None:
            raise FrameError("the stream ended")
        large = body_size(first.header) > SMALL_BODY_BYTES
        if large:
            exchange.readers.acquire()
        reply = None
        try:
            body = chunks(first, incoming, 2 * body_size(asked) + _LARGEST_HISTOGRAM)
            parts = [chunk for chunk in body if exchange.open]
            if exchange.open:
                reply = to_message(first.header, parts, self.node, COORDINATOR_NODE)
        finally:
            self.awaited = None
            exchange.arrivals.put((self.node, reply, large))


class GrpcGrid(StreamingGrid):
    """Takes one message for each site at a time. A site that goes away is not waited for."""

    def __init__(self) -> None:
        super().__init__()
        self.links: dict[int, Link] = {}
        self._lock = threading.Lock()
        self._exchange: Exchange | None = None

    def attach(self, link: Link) -> None:
        """A site's newer stream replaces its older one, which may not be known dead yet."""
        with self._lock:
            older, self.links[link.node] = self.links.get(link.node), link
        if older:
            older.close()

    def detach(self, node: int) -> None:
        if link := self.links.get(node):
            link.close()

    def get_node_ids(self) -> list[int]:
        with self._lock:
            return [node for node, link in self.links.items() if link.available]

    def busy_node_ids(self) -> list[int]:
        with self._lock:
            return [n for n, link in self.links.items() if not (link.available or link.closed)]

    def interrupt(self) -> None:
        """End the exchange under way, as its deadline would."""
        if exchange := self._exchange:
            self.interrupted, exchange.open = True, False
            exchange.arrivals.put((COORDINATOR_NODE, None, False))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        self.interrupted = False
        exchange = self._exchange = Exchange()
        deadline = time.monotonic() + (threading.TIMEOUT_MAX / 2 if timeout is None else timeout)
        waiting = self._send(messages, exchange)
        try:
            while waiting and exchange.open:
                node, reply, large = exchange.arrivals.get(
                    timeout=max(deadline - time.monotonic(), 0)
                )
                if node in waiting:
                    waiting.remove(node)
                    if reply is not None:
                        yield reply
                if large:
                    exchange.readers.release()
        except queue.Empty:
            pass
        finally:
            exchange.open = False
            # Every link may be queueing to read, even one that has closed.
            exchange.readers.release(len(self.links) + 1)

    def _send(self, messages: Iterable[Message], exchange: Exchange) -> set[int]:
        sent, last, delivery, earlier = set(), None, None, None
        for message in messages:
            link = self.links.get(message.metadata.dst_node_id)
            if link is None or not link.available:
                continue
            # Sites that get the same content, and have kept the same, share one copy of it.
            same = last is not None and last.content is message.content and link.kept == earlier
            if delivery is None or not (same and last and _kind(last) == _kind(message)):
                frames = list(to_frames(message, earlier := link.kept))
                delivery = Delivery(exchange, frames, repeatable(message.content))
            last, link.awaited, link.kept = message, exchange, delivery.kept
            link.deliveries.put(delivery)
            if not link.closed:
                sent.add(link.node)
        return sent


def _kind(message: Message) -> tuple[str, str]:
    return message.metadata.message_type, message.metadata.group_id

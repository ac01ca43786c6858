"""A site's one outbound stream to its coordinator."""

import logging
import queue
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import chain

import grpc
from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp

from hushfed.client.publishing import Publisher
from hushfed.client.state.identity import Identity, refusal_in
from hushfed.protos.channel import ASK_SECONDS, PROTOCOL
from hushfed.protos.flower import COORDINATOR_NODE, FIRST_SITE_NODE
from hushfed.protos.frames import FrameError, chunks, to_frames, to_message
from hushfed.protos.repeats import Parts, repeatable
from hushfed.protos.site_pb2 import Budget, Frame, Hello
from hushfed.protos.site_pb2_grpc import SitesStub

log = logging.getLogger("hushfed.site")

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 5.0

Send = Callable[[Iterator[Frame] | None], None]


def serve(
    app: ClientApp,
    identity: Identity,
    *,
    terms: Callable[[], str] = str,
    publisher: Publisher | None = None,
    on_welcome: Callable[[Identity, str], None] = lambda *_: None,
    after_reply: Callable[[], None] = lambda: None,
) -> None:
    """Answer the coordinator until it turns this site away, or a callback raises.

    `terms` are told at each connection, and so is the budget if there is a `publisher`.
    `on_welcome` gets the renewed identity, and the site's last receipt as the coordinator has it.
    """
    context = Context(0, FIRST_SITE_NODE, {}, RecordDict(), {})
    wait, complaint = _FIRST_WAIT, ""

    while True:
        try:
            with _stream(identity, terms(), publisher) as (incoming, send):
                kept: Parts = {}
                for frame in incoming:
                    if frame.HasField("welcome"):
                        identity = identity.welcomed(frame.welcome)
                        on_welcome(identity, frame.welcome.receipt)
                        log.info("connected to %s as %s", identity.address, identity.name)
                        wait, complaint = _FIRST_WAIT, ""
                        continue
                    body = chunks(frame, incoming)
                    message = to_message(
                        frame.header, body, COORDINATOR_NODE, FIRST_SITE_NODE, kept
                    )
                    kept = repeatable(message.content) if message.has_content() else {}
                    with (
                        publisher.answering(message, partial(_tell, send))
                        if publisher
                        else nullcontext()
                    ):
                        reply = app(message, context)
                    send(to_frames(reply))
                    del reply  # or an idle site would keep its last sum alive
                    after_reply()
            problem = "it closed the stream"
        except grpc.RpcError as error:
            if refusal := refusal_in(error):
                raise refusal from None
            problem = str(error.details())
        except ValueError as error:  # a FrameError, or a message that the app has no use for
            problem = str(error) if isinstance(error, FrameError) else "it sent a bad message"
        if problem != complaint:
            log.warning("no connection to %s, and will keep trying: %s", identity.address, problem)
        time.sleep(wait * random.uniform(0.5, 1))
        wait, complaint = min(1.5 * wait, _LONGEST_WAIT), problem


@contextmanager
def _stream(
    identity: Identity, terms: str, publisher: Publisher | None
) -> Iterator[tuple[Iterator[Frame], Send]]:
    outgoing: queue.SimpleQueue[Iterator[Frame] | None] = queue.SimpleQueue()
    budget = Budget(text=publisher.budget() if publisher else "")
    frames = chain(
        [Frame(hello=Hello(protocol=PROTOCOL, terms=terms, budget=budget))],
        chain.from_iterable(iter(outgoing.get, None)),
    )
    # The channel closes first, so that a site that is stopping does not wait on a dead link.
    with ExitStack() as stack, identity.channel() as channel:
        stub = SitesStub(channel)
        if publisher:
            stack.enter_context(publisher.telling(partial(_publish, stub)))
        try:
            yield stub.Connect(frames), outgoing.put
        finally:
            outgoing.put(None)


def _tell(send: Send, budget: str) -> bool:
    """Ahead of a reply on its stream, which costs no round trip."""
    send(iter([Frame(budget=Budget(text=budget))]))
    return True


def _publish(stub: SitesStub, budget: str) -> bool:
    try:
        stub.Publish(Budget(text=budget), timeout=ASK_SECONDS)
    except (grpc.RpcError, ValueError):  # the latter if the channel has just closed
        return False
    return True

"""A Flower `Grid` whose sites live in this process."""

from collections.abc import Iterable, Iterator

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from hushfed.protos.flower import FIRST_SITE_NODE
from hushfed.server.grids.streaming import StreamingGrid


class LocalGrid(StreamingGrid):
    """As in Flower's simulation, a node finds its place in `node_config["partition-id"]`."""

    def __init__(self, app: ClientApp, sites: int) -> None:
        super().__init__()
        self._app = app
        self._contexts = {
            node: Context(
                self.run.run_id,
                node,
                {"partition-id": index, "num-partitions": sites},
                RecordDict(),
                {},
            )
            for index, node in enumerate(range(FIRST_SITE_NODE, FIRST_SITE_NODE + sites))
        }

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        for message in messages:
            yield self._app(message, self._contexts[message.metadata.dst_node_id])

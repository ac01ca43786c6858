"""A simulation's sites on Ray: long-lived workers that each hold many and return one sum."""

import logging
import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlsplit

import ray
from flwr.app import Message
from ray import cloudpickle
from ray._private import ray_constants
from ray.exceptions import RayError, RayTaskError

from hushfed.client import Site, client_app
from hushfed.protos.flower import FIRST_SITE_NODE
from hushfed.server.grids.local import LocalGrid
from hushfed.server.grids.streaming import StreamingGrid
from hushfed.server.rounds.tally import Expected, Requests, Tally
from hushfed.task.errors import InputError

log = logging.getLogger("hushfed")

_WAIT_SECONDS = 10.0

Logged = list[logging.LogRecord]


class RayGrid(StreamingGrid):
    """Deals the sites out to the workers. As in one process, no reply is ever too late."""

    def __init__(self, workers: Sequence[Any], sites: Sequence[Site]) -> None:
        super().__init__()
        self._workers, self._count = workers, len(sites)
        places = range(len(sites))
        shares = ({p: sites[p] for p in places[n :: len(workers)]} for n in range(len(workers)))
        calls = [
            worker.hold.remote(_packed(share), len(sites), log.getEffectiveLevel())
            for worker, share in zip(workers, shares, strict=True)
        ]
        for call in calls:
            _result(call)

    def get_node_ids(self) -> list[int]:
        return list(range(FIRST_SITE_NODE, FIRST_SITE_NODE + self._count))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        batches = defaultdict(list)
        for message in messages:
            place = message.metadata.dst_node_id - FIRST_SITE_NODE
            batches[place % len(self._workers)].append(message)
        work = [(self._workers[n], batch) for n, batch in batches.items()]
        if isinstance(messages, Requests):
            expected = messages.tally.expected
            # Merged in a fixed order, so that a seeded run rounds the same way each time.
            for call in [worker.add_up.remote(batch, expected) for worker, batch in work]:
                messages.tally.merge(_result(call))
        else:
            for call in [worker.answer.remote(batch) for worker, batch in work]:
                yield from _result(call)


class Worker:
    """Some of the sites, behind an in-process grid. Each result comes with what they logged."""

    def hold(self, packed: bytes, count: int, log_level: int) -> tuple[None, Logged]:
        self._records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        log.addHandler(QueueHandler(self._records))
        log.setLevel(log_level)
        sites = _unpacked(packed)
        app = client_app(lambda node: sites[int(node.node_config["partition-id"])], local=True)
        self._grid = LocalGrid(app, count)
        return None, self._logged()

    def answer(self, messages: list[Message]) -> tuple[list[Message], Logged]:
        return list(self._grid.send_and_receive(messages)), self._logged()

    def add_up(self, messages: list[Message], expected: Expected) -> tuple[Tally, Logged]:
        tally = Tally(expected, (message.metadata.dst_node_id for message in messages))
        tally.count(self._grid.send_and_receive(messages))
        return tally, self._logged()

    def _logged(self) -> Logged:
        return [self._records.get() for _ in range(self._records.qsize())]


@contextmanager
def ray_grid(sites: Sequence[Site]) -> Iterator[RayGrid]:
    """A worker for each free CPU, up to one a site. They end with the block."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _connect(os.environ.get("RAY_ADDRESS") or "local")
        actor: Any = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(Worker)
        workers = [actor.remote() for _ in range(min(len(sites), _free_cpus()))]
        for worker in workers:
            stack.callback(ray.kill, worker)
        yield RayGrid(workers, sites)


def _connect(address: str) -> None:
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
    with ExitStack() as stack:
        if address == "local":
            # Ray runs any code that reaches its ports. This switch keeps them on loopback, and
            # this process read it when it imported Ray.
            stack.enter_context(_overridden(vars(ray_constants), {"ENABLE_RAY_CLUSTER": False}))
            settings[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
            settings["PYTHONPATH"] = os.pathsep.join(sys.path)  # for a custom model's module
        stack.enter_context(_overridden(os.environ, settings))
        try:
            _check_reachable(address)
            ray.init(
                address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot use Ray at {address!r} ($RAY_ADDRESS): {error}") from error


@contextmanager
def _overridden(settings: MutableMapping[str, Any], changes: Mapping[str, Any]) -> Iterator[None]:
    """Afterwards `settings` are as they were, whatever else the block changed in them."""
    before = dict(settings)
    settings.update(changes)
    try:
        yield
    finally:
        for key in settings.keys() - before.keys():
            del settings[key]
        settings.update(before)


def _check_reachable(address: str) -> None:
    """Ray itself would try a wrong address again and again, for minutes."""
    head = urlsplit("//" + address.removeprefix("ray://"))
    if head.port:
        socket.create_connection((head.hostname, head.port), _WAIT_SECONDS).close()


def _free_cpus() -> int:
    """Ray is slow to report the CPUs that an earlier run gave back, so wait a little."""
    deadline = time.monotonic() + _WAIT_SECONDS
    available: Callable[[], Mapping[str, float]] = ray.available_resources
    while not (free := int(available().get("CPU", 0))):
        if time.monotonic() > deadline:
            raise InputError("the Ray cluster has no free CPU")
        time.sleep(0.1)
    return free


def _packed(sites: Mapping[int, Site]) -> bytes:
    """As bytes, since Ray's own copy would make a custom model's arrays read-only."""
    # A copy of a seeded stream starts again, so say how far it had got. No other key is sent.
    positions = {
        place: site.random.generator.bit_generator.state
        for place, site in sites.items()
        if site.random.seed is not None
    }
    try:
        return bytes(cloudpickle.dumps((sites, positions)))  # type: ignore[no-untyped-call]
    except Exception as error:
        raise InputError(f"the model or the data cannot be sent to Ray: {error}") from error


def _unpacked(packed: bytes) -> Mapping[int, Site]:
    try:
        sites, positions = cloudpickle.loads(packed)
    except (ImportError, AttributeError) as error:
        raise InputError(f"the model's code must be on every Ray node: {error}") from error
    for place, position in positions.items():
        sites[place].random.generator.bit_generator.state = position
    return dict(sites)


def _result(call: Any) -> Any:
    """What a worker returned, logged or raised, as if it had happened in this process."""
    try:
        result, logged = ray.get(call)
    except RayTaskError as error:
        raise error.cause from error
    except RayError as error:
        raise InputError(f"a Ray worker was lost, and its sites with it: {error}") from error
    for record in logged:
        logging.getLogger(record.name).handle(record)
    return result

"""An echo round in Flower's programming model, for any `Grid`."""

import time
from itertools import cycle, islice

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

client = ClientApp()
server = ServerApp()


@client.train()
def echo(message: Message, context: Context) -> Message:
    return Message(message.content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    sites, size, rounds = (int(context.run_config[key]) for key in ("sites", "size", "rounds"))
    for seconds in time_rounds(grid, sites, size, rounds):
        print(f"seconds={seconds}")


def time_rounds(grid: Grid, sites: int, size: int, rounds: int) -> list[float]:
    while len(nodes := list(grid.get_node_ids())) < sites:
        time.sleep(0.1)
    # They take turns, as Hushfed would not send a small array twice running.
    records = [ArrayRecord([row]) for row in np.random.default_rng(0).random((2, size), np.float32)]
    times = []
    for record in islice(cycle(records), rounds):
        content, sent = RecordDict({"arrays": record}), record["0"].data
        start = time.perf_counter()
        messages = [Message(content, node, MessageType.TRAIN) for node in nodes]
        replies = grid.send_and_receive(messages)
        echoed = sum(_bytes_in(reply) == sent for reply in replies)
        times.append(time.perf_counter() - start)
        if echoed != sites:
            raise RuntimeError(f"only {echoed} of {sites} sites sent the vector back")
    return times


def _bytes_in(reply: Message) -> bytes:
    # `array_records` would make a reference cycle, which keeps the reply until a collection.
    record = reply.content["arrays"]
    return record["0"].data if isinstance(record, ArrayRecord) else b""

import threading
from contextlib import suppress

import numpy as np
from flwr.app import Message, RecordDict

from hushfed.protos.frames import FrameError
from hushfed.protos.vectors import pack
from hushfed.server.grids.network import GrpcGrid, Link


def test_sites_that_leave_while_queueing_a_large_reply_leave_no_thread_behind():
    grid, nodes = GrpcGrid(), range(2, 22)
    started, gone = threading.Barrier(len(nodes) + 1), threading.Event()

    def stream(link):
        def header_then_silence():
            started.wait()
            yield job.frames[0]
            gone.wait()

        job = link.deliveries.get()
        with suppress(FrameError):
            link.receive(job, header_then_silence())

    def leave():
        started.wait()
        for node in nodes:
            grid.detach(node)

    threads = [threading.Thread(target=leave, daemon=True)]
    for node in nodes:
        grid.attach(link := Link(node, lambda: None))
        threads.append(threading.Thread(target=stream, args=[link], daemon=True))
    for thread in threads:
        thread.start()
    content = RecordDict({"sum": pack(np.zeros(300_000))})
    assert not list(grid.send_and_receive([Message(content, node, "train") for node in nodes]))
    gone.set()
    for thread in threads:
        thread.join(90)
        assert not thread.is_alive()

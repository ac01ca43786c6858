"""A TCP proxy on loopback with a delay and a rate each way, behind a buffer with no limit."""

import queue
import socket
import threading
import time
from contextlib import suppress


class SlowLink:
    """Once `dead`, it passes nothing on, and closes nothing. `carried` is bytes, out and back."""

    def __init__(self, target, bits_a_second, round_trip=0):
        host, port = target.rsplit(":", 1)
        self._target, self._rate, self.dead = (host, int(port)), bits_a_second / 8, False
        self._delay, self.carried = round_trip / 2, [0, 0]
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.address = f"127.0.0.1:{self._sockets[0].getsockname()[1]}"

    def __enter__(self):
        _in_background(self._accept)
        return self

    def __exit__(self, *_):
        self.dead = True
        for end in self._sockets:
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while True:
            near, far = self._sockets[0].accept()[0], socket.create_connection(self._target)
            self._sockets += near, far
            for way, (source, sink) in enumerate([(near, far), (far, near)]):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as gRPC's own are
                buffer = queue.SimpleQueue()
                _in_background(self._fill, source, buffer)
                _in_background(self._drain, buffer, sink, way)

    def _fill(self, source, buffer):
        try:
            while data := source.recv(8192):
                buffer.put((time.monotonic(), data))
        finally:
            buffer.put(None)

    def _drain(self, buffer, sink, way):
        due = 0
        for arrived, data in iter(buffer.get, None):
            due = max(due, arrived) + len(data) / self._rate
            time.sleep(max(due + self._delay - time.monotonic(), 0))
            self.carried[way] += len(data)
            if not self.dead:
                sink.sendall(data)
        if not self.dead:
            sink.shutdown(socket.SHUT_WR)


def _in_background(function, *arguments):
    def run():
        with suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()

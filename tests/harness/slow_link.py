"""A TCP proxy on loopback that limits the rate each way, behind a buffer with no limit."""

import queue
import socket
import threading
import time
from contextlib import suppress


class SlowLink:
    """Carries one connection. Once `dead`, it passes nothing on, and closes nothing."""

    def __init__(self, target, bits_a_second):
        host, port = target.rsplit(":", 1)
        self._target, self._rate, self.dead = (host, int(port)), bits_a_second / 8, False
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
        near, far = self._sockets[0].accept()[0], socket.create_connection(self._target)
        self._sockets += near, far
        for source, sink in ((near, far), (far, near)):
            buffer = queue.SimpleQueue()
            _in_background(self._fill, source, buffer)
            _in_background(self._drain, buffer, sink)

    def _fill(self, source, buffer):
        try:
            while data := source.recv(8192):
                buffer.put((time.monotonic(), data))
        finally:
            buffer.put(None)

    def _drain(self, buffer, sink):
        due = 0
        for arrived, data in iter(buffer.get, None):
            due = max(due, arrived) + len(data) / self._rate
            time.sleep(max(due - time.monotonic(), 0))
            if not self.dead:
                sink.sendall(data)
        if not self.dead:
            sink.shutdown(socket.SHUT_WR)


def _in_background(function, *arguments):
    def run():
        with suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()

"""An HTTP proxy on loopback that tunnels to one address, as a hospital's does with CONNECT."""

import base64
import select
import socket
import socketserver
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler


class Proxy(socketserver.ThreadingTCPServer):
    """`asked` has each CONNECT's target, and `greetings` the first bytes sent through each tunnel.

    Whatever the target, the tunnel leads to `address`. It opens after `delay` seconds.
    """

    daemon_threads = True

    def __init__(self, address, *, login=None, delay=0, status=200):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        host, port = address.rsplit(":", 1)
        self.far_end, self.delay, self.status = (host, int(port)), delay, status
        self.authorization = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.asked, self.greetings, self.closing = [], [], threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        proxy = self.server
        proxy.asked.append(self.path)
        proxy.closing.wait(proxy.delay)
        known = self.headers["Proxy-Authorization"] == proxy.authorization
        status = proxy.status if known else 407
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            if status == 200:
                self._relay(self.connection, socket.create_connection(proxy.far_end))

    def _relay(self, near, far):
        with far:
            self.server.greetings.append(near.recv(1 << 16, socket.MSG_PEEK))
            while True:
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (far if source is near else near).sendall(data)

    def log_message(self, *_):
        pass

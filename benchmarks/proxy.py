"""A loopback proxy that makes a server seem further away."""

import queue
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tests.support.servers import HOST


def _background(function: Callable, *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _pump(source: socket.socket, write: Callable[[bytes], object]) -> None:
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            write(chunk)


@contextmanager
def delayed(port: int, seconds: float) -> Iterator[int]:
    """Give a port that leads to `port`, with `seconds` added to each round trip."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            # Chunks wait side by side, as on a wire, so a pipeline pays the delay once.
            self.in_flight = queue.SimpleQueue()
            with socket.create_connection((HOST, port)) as server, suppress(OSError):
                for end in (self.request, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                _background(_pump, server, self.request.sendall)
                _background(self.receive)
                for due, chunk in iter(self.in_flight.get, None):
                    time.sleep(max(0, due - time.monotonic()))
                    server.sendall(chunk)
                server.shutdown(socket.SHUT_RDWR)

        def receive(self):
            _pump(self.request, lambda chunk: self.in_flight.put((time.monotonic() + seconds, chunk)))
            self.in_flight.put(None)

    with socketserver.ThreadingTCPServer((HOST, 0), Relay) as proxy:
        proxy.daemon_threads = True
        _background(proxy.serve_forever)
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()

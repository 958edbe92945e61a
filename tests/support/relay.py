"""A TCP relay to a server on loopback, which containers can reach, and which can hold up chosen requests."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from support.cluster import docker


@contextmanager
def relay(url, host="127.0.0.1"):
    """A request that matches `server.stall_at` sets `server.has_stalled`, and waits `server.seconds`, or for ever."""

    def pump(source, sink, is_watched):
        with suppress(OSError):
            while data := source.recv(65536):
                if is_watched and server.stall_at and server.stall_at.search(data):
                    server.has_stalled.set()
                    ended.wait(server.seconds)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as behind:
                threading.Thread(target=pump, args=(self.request, behind, True), daemon=True).start()
                pump(behind, self.request, False)

    ended = threading.Event()
    with socketserver.ThreadingTCPServer((host, 0), Handler) as server:
        server.daemon_threads, server.stall_at, server.has_stalled = True, None, threading.Event()
        server.seconds = None
        server.url = f"http://{host}:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            ended.set()
            server.shutdown()


def gateway(network):
    """This machine's address on a Docker network, which an internal one has too."""
    return docker("network", "inspect", "--format={{(index .IPAM.Config 0).Gateway}}", network)

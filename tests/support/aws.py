"""AWS on loopback: moto, behind a proxy that can answer in its place."""

import http.client
import http.server
import json
import logging
import os
from contextlib import contextmanager

from support.packages import serving

# With no keys and no way to find any, botocore gives up before it dials.
NOWHERE = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}
KEYS = {"AWS_ACCESS_KEY_ID": "fake", "AWS_SECRET_ACCESS_KEY": "fake", "AWS_DEFAULT_REGION": "us-west-2"}
ACCOUNT = "123456789012"


@contextmanager
def proxy(port):
    """`server.intercept(request)` may return a status and a body, or else None to let the request through."""

    class Proxy(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            self.body = self.read_body()
            server.seen.append((self.command, self.path))
            if answer := server.intercept(self):
                return self.answer(answer[0], [("Content-Type", "application/json")], json.dumps(answer[1]).encode())
            behind = http.client.HTTPConnection("127.0.0.1", port)
            try:
                behind.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
                for name, value in self.headers.items():
                    if name.lower() not in ("transfer-encoding", "content-length"):
                        behind.putheader(name, value)
                behind.putheader("Content-Length", len(self.body))
                behind.endheaders(self.body)
                response = behind.getresponse()
                return self.answer(response.status, response.getheaders() + server.added_headers, response.read())
            except OSError:
                self.close_connection = True
            finally:
                behind.close()

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_PATCH = relay  # noqa: N815

        def read_body(self):
            if self.headers["Transfer-Encoding"] != "chunked":
                return self.rfile.read(int(self.headers["Content-Length"] or 0))
            chunks = []
            while not chunks or chunks[-1]:
                chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
            return b"".join(chunks)

        def answer(self, status, headers, body):
            self.send_response(status)
            ours = {} if self.command == "HEAD" and len(headers) > 1 else {"Content-Length": str(len(body))}
            for name, value in headers:
                if name.title() not in ("Transfer-Encoding", *ours):
                    self.send_header(name, value)
            for name, value in ours.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def log_message(self, *_arguments):
            pass

    with serving(Proxy) as server:
        server.seen, server.added_headers, server.intercept = [], [], lambda _request: None
        yield server


@contextmanager
def bare_moto(address="127.0.0.1"):
    from moto.core.models import MockAWS
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(address, 0, verbose=False)
    server.start()
    try:
        yield server.get_host_and_port()[1]
    finally:
        server.stop()
        MockAWS().reset()


@contextmanager
def moto():
    with bare_moto() as port, proxy(port) as server:
        server.env = {**KEYS, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        yield server


def client(service):
    import boto3

    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://")
    return boto3.Session().client(service)


def operation(request):
    return request.headers.get("X-Amz-Target", "").rpartition(".")[2]


def error(code, message=""):
    return 400, {"__type": code, "message": message}

"""Wheels, an index that serves them, and source archives from the real one."""

import base64
import http.server
import io
import secrets
import ssl
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path

from support.programs import run


def wheel(folder, name, files, version="1", requires=()):
    folder.mkdir(parents=True, exist_ok=True)
    info, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-py3-none-any.whl"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "".join(f"{file},,\n" for file in archive.namelist()))
    return path


def unpack_source(requirement, folder):
    # Imported here, since tests/boot also uses this module on Python 3.10, which has neither.
    import requests

    from rlbake.image.wheels import Resolver

    (package,) = Resolver("3.12").packages([requirement], "--no-deps")
    with tarfile.open(fileobj=io.BytesIO(requests.get(package.entry["sdist"]["url"], timeout=300).content)) as archive:
        archive.extractall(folder, filter="data")
        return folder / archive.getnames()[0].partition("/")[0]


@contextmanager
def serving(handler, tls=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def private_index(folder):
    """An index on loopback that wants a password, under a certificate that only its own CA bundle trusts."""
    password = secrets.token_hex(12)

    class Index(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{password}".encode()).decode():
                return super().send_head()
            return self.send_error(401)

    def publish(files, requires=()):
        name = f"private{secrets.token_hex(4)}"
        wheel(folder / "index" / name, name, files, requires=requires)
        return name

    key, certificate, bundle = folder / "key.pem", folder / "certificate.pem", folder / "bundle.pem"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    files = ["-keyout", key, "-out", certificate]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=index", *extensions, *files)
    bundle.write_text(Path(ssl.get_default_verify_paths().cafile).read_text() + certificate.read_text())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(lambda *arguments: Index(*arguments, directory=folder / "index"), tls) as server:
        address = f"127.0.0.1:{server.server_port}"
        server.env = {"PIP_EXTRA_INDEX_URL": f"https://me:{password}@{address}/", "SSL_CERT_FILE": str(bundle)}
        server.publish, server.secrets = publish, [password, address, certificate.read_text().splitlines()[-3]]
        yield server

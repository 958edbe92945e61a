"""Debian's docker-registry on loopback, with a password, and images to push to it."""

import io
import json
import secrets
import shutil
import socket
import subprocess
import tarfile
from contextlib import closing, contextmanager

import bcrypt

from rlbake import daemon
from rlbake.image import apt
from rlbake.paths import tool_cache
from rlboot.system.network import free_port
from support import aws
from support.programs import eventually, rlbake, run

PASSWORD = f"{aws.ACCOUNT}-auth-token"  # moto's


class Registry:
    def __init__(self, folder, user, password):
        self.port, self._config = free_port(), folder / "registry.yml"
        (folder / "htpasswd").write_bytes(user.encode() + b":" + bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)))
        self._config.write_text(
            f"version: 0.1\nlog: {{level: error, accesslog: {{disabled: true}}}}\n"
            f"storage: {{filesystem: {{rootdirectory: {folder}/storage}}}}\n"
            f"http: {{addr: '127.0.0.1:{self.port}', secret: test}}\n"
            f"auth: {{htpasswd: {{realm: test, path: {folder}/htpasswd}}}}\n"
        )

    def start(self):
        self._process = subprocess.Popen([_program(), "serve", self._config])
        eventually(self._answers)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        with closing(socket.socket()) as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def _program():
    unpacked = tool_cache() / "docker-registry/usr/bin/docker-registry"
    if not (shutil.which("docker-registry") or unpacked.exists()):
        apt.unpack(["docker-registry"], unpacked.parents[2])
    return shutil.which("docker-registry") or unpacked


@contextmanager
def as_ecr(folder, monkeypatch, host="127.0.0.1"):
    """Behind a proxy that can answer in its place."""
    real = Registry(folder, "AWS", PASSWORD)
    real.start()
    with aws.proxy(real.port) as front:
        front.real, front.host = real, f"{host}:{front.server_port}"
        monkeypatch.setenv("RLBAKE_ECR_REGISTRY", front.host)  # the hosts that moto names are AWS's own
        monkeypatch.setenv("DOCKER_CONFIG", str(folder / "docker"))
        yield front
    real.kill()
    for image in daemon.connect().images.list():
        for name in (*image.tags, *image.attrs["RepoDigests"]):
            if name.startswith((f"{front.host}/", "rlbake-push-test")):
                run("docker", "rmi", name)


def small_image(name="rlbake-push-test:v1", files=None):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for path, content in {"noise": secrets.token_bytes(1024 * 1024), **(files or {})}.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    daemon.connect().api.import_image_from_data(buffer.getvalue(), *name.split(":"), changes=['ENTRYPOINT ["rlboot"]'])
    return name


def pushed(*arguments):
    done = rlbake("push", *arguments, "--json", timeout=900)
    assert done.returncode == 0, done.stderr
    assert PASSWORD not in done.stdout + done.stderr
    return json.loads(done.stdout)

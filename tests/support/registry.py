"""Debian's docker-registry on loopback, with a password."""

import shutil
import socket
import subprocess
from contextlib import closing

import bcrypt

from rlbake.image import apt
from rlbake.paths import tool_cache
from rlboot.system.network import free_port
from support.programs import eventually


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

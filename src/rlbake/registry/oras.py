"""Run oras, for what Docker cannot send to a registry."""

import ipaddress
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import docker

from rlbake.process import Finished, call
from rlbake.registry import tools

_DOCKERS_CERTIFICATES = Path("/etc/docker/certs.d")
_NOT_TLS = re.compile("server gave HTTP response to HTTPS client|does not look like a TLS handshake")


class Oras:
    def __init__(self, client: docker.DockerClient, host: str, login: Mapping[str, str] | None) -> None:
        """With no login, oras reads Docker's config, and calls its credential helpers."""
        self._program, self._password = tools.program("oras"), login["password"] if login else ""
        self._login = [f"--username={login['username']}", "--password-stdin"] if login else []
        self._connections = connections(host, client.info().get("RegistryConfig") or {})

    def __call__(self, *arguments: str, cwd: Path | None = None) -> Finished:
        for flags in self._connections:
            done = call([self._program, *arguments, *self._login, *flags], cwd=cwd, stdin=self._password)
            if not _NOT_TLS.search(done.tail):
                break
        return done


def connections(host: str, settings: Mapping[str, Any]) -> list[list[str]]:
    """The flags to try in turn, with which oras trusts a registry as far as the Docker daemon does."""
    if _is_insecure(host, settings):
        return [["--insecure", "--plain-http=false"], ["--plain-http"]]
    files = {"ca": "*.crt", "cert": "*.cert", "key": "*.key"}
    found = {kind: min((_DOCKERS_CERTIFICATES / host).glob(pattern), default=None) for kind, pattern in files.items()}
    return [[f"--{kind}-file={path}" for kind, path in found.items() if path]]


def _is_insecure(host: str, settings: Mapping[str, Any]) -> bool:
    if listed := (settings.get("IndexConfigs") or {}).get(host):
        return not listed["Secure"]
    try:
        address = ipaddress.ip_address(socket.gethostbyname(host.partition(":")[0]))
    except OSError:  # behind a proxy, only that can resolve it
        return False
    return any(address in ipaddress.ip_network(each) for each in settings.get("InsecureRegistryCIDRs") or ())

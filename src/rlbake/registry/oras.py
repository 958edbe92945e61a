"""Attach a bill of materials to a pushed digest, as an OCI referrer."""

import hashlib
import ipaddress
import re
import socket
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import docker

from rlbake import aws
from rlbake.errors import RlbakeError
from rlbake.process import call
from rlbake.registry import transfer
from rlbake.registry.ecr import Ecr
from rlbake.registry.names import Name
from rlbake.registry.sbom import tools
from rlbake.registry.sbom.document import MEDIA_TYPE, Sbom

_FILE = "sbom.cdx.json"
_DOCKERS_CERTIFICATES = Path("/etc/docker/certs.d")
_NOT_TLS = re.compile("server gave HTTP response to HTTPS client|does not look like a TLS handshake")


def attach(client: docker.DockerClient, sbom: Sbom, subject: Name) -> Name:
    """Returns the referrer. With no login of ours, oras reads Docker's config, and calls its credential helpers."""
    login = ecr.login() if (ecr := Ecr.at(subject.host)) else {}
    command = [str(tools.program("oras")), "attach", str(subject), f"{_FILE}:{MEDIA_TYPE}", "--no-tty"]
    command += [f"--artifact-type={MEDIA_TYPE}", f"--annotation=org.opencontainers.image.created={sbom.created}"]
    command += ["--export-manifest=manifest.json"]
    command += [f"--username={login['username']}", "--password-stdin"] if login else []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _FILE).write_text(sbom.text)
        for flags in connections(str(subject.host), client.info().get("RegistryConfig") or {}):
            done = call([*command, *flags], cwd=Path(folder), stdin=login.get("password", ""))
            if not _NOT_TLS.search(done.tail):
                break
        if not done.ok:
            raise _explained(done.tail, subject, is_ecr=bool(ecr))
        manifest = Path(folder, "manifest.json").read_bytes()
    return replace(subject, tag=None, digest=f"sha256:{hashlib.sha256(manifest).hexdigest()}")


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


def _explained(message: str, subject: Name, *, is_ecr: bool) -> RlbakeError:
    if is_ecr and "perform" in message:
        return aws.denial(message, "ecr:PutImage")
    if transfer.is_denial(message) or "credential not found" in message:
        login = f"Run `docker login {subject.host}` as a user who may pull and push there."
        fix = "Check your IAM policy against docs/aws.md." if is_ecr else login
        return RlbakeError(f"{subject.host} refused the login, or the upload.", fix, details=message)
    fix = "Check the network, and that the registry takes OCI artifacts."
    return RlbakeError(f"The upload to {subject.host} failed.", fix, details=message)

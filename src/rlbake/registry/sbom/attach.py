"""Attach a bill of materials to a pushed digest, as an OCI referrer."""

import hashlib
import tempfile
from dataclasses import replace
from pathlib import Path

import docker

from rlbake import aws
from rlbake.errors import RlbakeError
from rlbake.registry import transfer
from rlbake.registry.ecr import Ecr
from rlbake.registry.names import Name
from rlbake.registry.oras import Oras
from rlbake.registry.sbom.document import MEDIA_TYPE, Sbom

_FILE = "sbom.cdx.json"


def attach(client: docker.DockerClient, sbom: Sbom, subject: Name) -> Name:
    """Returns the referrer."""
    oras = Oras(client, str(subject.host), ecr.login() if (ecr := Ecr.at(subject.host)) else None)
    command = ["attach", str(subject), f"{_FILE}:{MEDIA_TYPE}", f"--artifact-type={MEDIA_TYPE}", "--no-tty"]
    command += [f"--annotation=org.opencontainers.image.created={sbom.created}", "--export-manifest=manifest.json"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _FILE).write_text(sbom.text)
        if not (done := oras(*command, cwd=Path(folder))).ok:
            raise _explained(done.tail, subject, is_ecr=bool(ecr))
        manifest = Path(folder, "manifest.json").read_bytes()
    return replace(subject, tag=None, digest=f"sha256:{hashlib.sha256(manifest).hexdigest()}")


def _explained(message: str, subject: Name, *, is_ecr: bool) -> RlbakeError:
    if is_ecr and "perform" in message:
        return aws.denial(message, "ecr:PutImage")
    if transfer.is_denial(message):
        login = f"Run `docker login {subject.host}` as a user who may pull and push there."
        fix = "Check your IAM policy against docs/aws.md." if is_ecr else login
        return RlbakeError(f"{subject.host} refused the login, or the upload.", fix, details=message)
    fix = "Check the network, and that the registry takes OCI artifacts."
    return RlbakeError(f"The upload to {subject.host} failed.", fix, details=message)

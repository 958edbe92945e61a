"""Look into an image. syft runs in a container of it, which spares copying its many gigabytes out of Docker."""

import io
import json
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.models.images import Image
from docker.types import LogConfig

from rlbake.daemon import PLATFORM
from rlbake.errors import RlbakeError
from rlbake.registry import tools

_FOLDER = "/.rlbake-sbom"
_LOCKS = "/opt/rlbake/locks"
_SETTINGS = {
    "check-for-app-update": False,
    "default-catalogers": ["image", "conda-meta-cataloger"],  # what is installed, not what a requirements file asks for
    "select-catalogers": ["-file", "-pe-binary-package-cataloger"],  # the latter finds only pip's launchers for Windows
    "file": {"metadata": {"selection": "none"}},
    # syft opens every file that it is not told to skip, and these are most of them.
    "exclude": [f".{_FOLDER}", "**/__pycache__", "**/*.{py,h,hpp,cuh}"],
    "source": {"name": "image"},
    "output": [f"cyclonedx-json@1.6={_FOLDER}/sbom.json"],
}


@dataclass(frozen=True)
class Scan:
    document: dict[str, Any]
    locks: dict[str, str]  # the text of those that the build left in the image, by file name


def scan(client: docker.DockerClient, image: Image) -> Scan:
    """None of the image's own programs is started."""
    try:
        container = client.containers.create(
            str(image.id),
            entrypoint=[f"{_FOLDER}/syft", "scan", "dir:/", f"--config={_FOLDER}/settings.json"],
            user="0",
            working_dir="/",
            network_mode="none",
            platform=PLATFORM,
            environment={"NVIDIA_VISIBLE_DEVICES": "void"},  # or NVIDIA's runtime adds the host's driver
            healthcheck={"test": ["NONE"]},
            log_config=LogConfig(type="json-file"),
        )
        try:
            _run_syft(container)
            return Scan(json.loads(_files(container, f"{_FOLDER}/sbom.json")["sbom.json"]), _files(container, _LOCKS))
        finally:
            container.remove(force=True, v=True)
    except APIError as error:
        fix = "Check that Docker can run x86-64 containers, and has free disk."
        raise RlbakeError("Docker could not run syft in the image.", fix, details=str(error.explanation)) from error


def _run_syft(container: Container) -> None:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as spool:
        (settings := Path(scratch, "settings.json")).write_text(json.dumps(_SETTINGS))
        with tarfile.open(fileobj=spool, mode="w") as archive:
            for file in (tools.program("syft"), settings):
                archive.add(file, f"{_FOLDER}/{file.name}", filter=_owned_by_root)
        spool.seek(0)
        container.put_archive("/", spool)
    container.start()
    if code := container.wait()["StatusCode"]:
        output = container.logs(tail=30).decode(errors="replace")
        fix = "Check that the image has glibc for x86-64, and that Docker has free memory and disk."
        raise RlbakeError(f"syft exited with code {code}.", fix, details=output)


def _owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """A rootless Docker has no id for the host's user."""
    member.uid = member.gid = 0
    return member


def _files(container: Container, path: str) -> dict[str, str]:
    try:
        chunks, _about = container.get_archive(path)
    except NotFound:
        return {}
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        files = {PurePosixPath(member.name).name: archive.extractfile(member) for member in archive if member.isfile()}
        return {name: file.read().decode(errors="replace") for name, file in files.items() if file}

"""What this machine has, and what it lacks, for building and running images."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import docker
from rich.filesize import decimal

from rlbake import daemon
from rlbake.cluster import gpus
from rlbake.errors import RlbakeError
from rlbake.image import base, buildkit, targets
from rlbake.image.network import HostNetwork

_DISK_FOR_CUDA = 25 * 1000**3  # the image, and its largest layer while it unpacks, with room to spare
_MEMORY_FOR_THE_DEMO = 12 * 1000**3


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Literal["ok", "note", "missing"]
    detail: str


def examine() -> Iterator[Finding]:
    try:
        client = daemon.connect()
        yield Finding("docker", "ok", f"engine {client.version()['Version']}, client {daemon.docker_program()}")
    except RlbakeError as error:
        yield Finding("docker", "missing", str(error))
        return
    yield _build_client()
    yield from _resources(client)
    yield from _bases(client)
    yield _network()
    if found := gpus.on_host(client):
        yield Finding("gpus", "ok", f"{len(found)} that Docker can use")
    elif shutil.which("nvidia-smi"):
        yield Finding("gpus", "note", "Docker cannot use any. Install the NVIDIA Container Toolkit.")
    else:
        yield Finding("gpus", "note", "none. Images still build, and jobs run with --rehearse.")


def _build_client() -> Finding:
    if client := buildkit.installed():
        return Finding("buildkit", "ok", client.description)
    return Finding("buildkit", "note", "no client. The first build fetches buildx from conda-forge.")


def _resources(client: docker.DockerClient) -> Iterator[Finding]:
    info = client.info()
    if info["Architecture"] != "x86_64":
        yield Finding("processor", "note", f"{info['Architecture']}. Images are x86-64, and need slow emulation here.")
    with suppress(OSError):  # the daemon may be on another machine
        yield _enough("disk", shutil.disk_usage(info["DockerRootDir"]).free, _DISK_FOR_CUDA, "Building cuda")
    yield _enough("memory", info["MemTotal"], _MEMORY_FOR_THE_DEMO, "A two-node rehearsal")


def _enough(subject: str, available: int, needed: int, purpose: str) -> Finding:
    if available >= needed:
        return Finding(subject, "ok", f"{decimal(available)} for Docker")
    return Finding(subject, "note", f"only {decimal(available)} for Docker. {purpose} needs {decimal(needed)}.")


def _bases(client: docker.DockerClient) -> Iterator[Finding]:
    for name in sorted({target.base for target in targets.all_targets()}):
        if local := base.local(client, name):
            yield Finding("base", "ok", local)
        else:
            yield Finding("base", "note", f"{name} is not on this machine yet. The first build that needs it pulls it.")


def _network() -> Finding:
    try:
        network = HostNetwork.detect()
    except RlbakeError as error:
        return Finding("network", "missing", str(error))
    files = [str(path) for path in (network.ca_bundle, network.netrc) if path]
    return Finding(
        "network", "ok", f"passed to builds as secrets: {', '.join([*files, *network.variables]) or 'nothing'}"
    )

"""The host's GPUs, and how Docker passes them to a container. Never --privileged, which exposes all of them."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import docker
from docker.types import DeviceRequest

from rlbake import daemon
from rlbake.process import call
from rlboot.system.gpus import amd

ROOT = Path("/")


def on_host(client: docker.DockerClient, vendor: str | None = None) -> list[str]:
    """The UUIDs of NVIDIA GPUs, or the render nodes of AMD GPUs. With no vendor, whichever the host has."""
    found = [] if vendor == "amd" else _nvidia(client)
    return found if found or vendor == "nvidia" else _amd()


def container_options(gpus: Sequence[str]) -> dict[str, Any]:
    if not gpus:
        return {}
    if gpus[0].startswith("GPU-"):
        return {"device_requests": [DeviceRequest(device_ids=list(gpus), capabilities=[["gpu"]])]}
    devices = [str(ROOT / amd.KFD), *gpus]
    # By number, since a name would be looked up inside the image.
    return {"devices": devices, "group_add": sorted({str(Path(device).stat().st_gid) for device in devices} - {"0"})}


def _nvidia(client: docker.DockerClient) -> list[str]:
    if not (daemon.has_nvidia_runtime(client) and shutil.which("nvidia-smi")):
        return []
    listed = call(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"])
    return [line for line in listed.tail.split() if line.startswith("GPU-")]


def _amd() -> list[str]:
    nodes = [card.render_node for card in amd.cards(ROOT)] if (ROOT / amd.KFD).exists() else []
    return [str(node) for node in nodes if node.exists()]

"""The GPUs that this node may use, found without torch."""

from collections.abc import Mapping
from pathlib import Path

from rlboot.specs.gpus import Gpus
from rlboot.system.gpus import amd, nvidia
from rlboot.system.processes import Processes

__all__ = ["Gpus", "find"]


async def find(vendor: str | None, processes: Processes, env: Mapping[str, str]) -> Gpus:
    """The GPUs of the image's vendor. If the image has no vendor, NVIDIA's are tried first, then AMD's."""
    found = Gpus() if vendor == "amd" else await nvidia.find(processes, env)
    return found if found.vendor or vendor == "nvidia" else amd.find(Path("/"), env)

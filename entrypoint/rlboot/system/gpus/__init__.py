"""The GPUs that this node may use, found without torch."""

from collections.abc import Mapping
from pathlib import Path

from rlboot.specs.gpus import Gpus
from rlboot.system.gpus import amd, nvidia
from rlboot.system.processes import Processes

__all__ = ["Gpus", "find"]


async def find(vendor: str | None, processes: Processes, env: Mapping[str, str]) -> Gpus:
    """Those of the vendor that the image is for. An image for none takes what there is."""
    found = Gpus() if vendor == "amd" else await nvidia.find(processes, env)
    return found if found.vendor or vendor == "nvidia" else amd.find(Path("/"), env)

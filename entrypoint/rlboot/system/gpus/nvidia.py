"""NVIDIA's GPUs, as nvidia-smi lists them."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from rlboot.specs.gpus import Gpus
from rlboot.system.processes import Processes

_QUERY = ["--query-gpu=uuid,driver_version,compute_cap,name", "--format=csv,noheader"]
_SECONDS_FOR_NVIDIA_SMI = 120  # the first call after a boot initialises every GPU


async def find(processes: Processes, env: Mapping[str, str]) -> Gpus:
    if program := shutil.which("nvidia-smi", path=env.get("PATH")):
        query = await processes.run([program, *_QUERY], env, _SECONDS_FOR_NVIDIA_SMI)
        if query.exit_code == 0:
            return from_nvidia_smi(query.output, env.get("CUDA_VISIBLE_DEVICES"))
    devices = len(list(Path("/dev").glob("nvidia[0-9]*")))
    return Gpus(len(_visible([""] * devices, env.get("CUDA_VISIBLE_DEVICES"))), vendor="nvidia" if devices else None)


def from_nvidia_smi(listing: str, visible_devices: str | None) -> Gpus:
    rows = [[cell.strip() for cell in line.split(",", 3)] for line in listing.splitlines() if line.count(",") >= 3]
    chosen = [rows[index] for index in _visible([row[0] for row in rows], visible_devices)]
    # With mixed GPU models, CUDA and nvidia-smi number them differently, so the chosen architectures are unknown.
    is_sure = visible_devices is None or len({row[2] for row in rows}) == 1
    capabilities = {row[2].replace(".", "") for row in chosen if is_sure}
    return Gpus(
        count=len(chosen),
        models=tuple(sorted({row[3] for row in chosen})),
        architectures=tuple(sorted(f"sm_{capability}" for capability in capabilities if capability.isdigit())),
        driver=chosen[0][1] if chosen else None,
        vendor="nvidia",
    )


def _visible(uuids: list[str], visible_devices: str | None) -> list[int]:
    """The indices that CUDA_VISIBLE_DEVICES selects. Like CUDA, stop at the first entry that names no GPU."""
    if visible_devices is None or not uuids:
        return list(range(len(uuids)))
    chosen = []
    for entry in map(str.strip, visible_devices.split(",")):
        if entry.isdecimal() and int(entry) < len(uuids):
            chosen.append(int(entry))
        elif entry.startswith(("GPU-", "MIG-")):  # MIG slices are not listed, so one counts as the first GPU
            chosen.append(next((index for index, uuid in enumerate(uuids) if uuid.startswith(entry)), 0))
        else:
            break
    return chosen

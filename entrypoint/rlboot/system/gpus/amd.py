"""AMD's GPUs, counted as the ROCm runtime counts them: from the kernel driver's topology."""

import errno
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlboot.specs.gpus import Gpus

KFD = "dev/kfd"
VISIBILITY = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_TOPOLOGY = "sys/class/kfd/kfd/topology/nodes"


@dataclass(frozen=True)
class Card:
    render_node: Path
    architecture: str
    uuid: str


def cards(root: Path) -> list[Card]:
    """The GPUs in the ROCm runtime's order. A container sees all of the host's, even those that it was not given."""
    found = []
    for node in sorted((root / _TOPOLOGY).glob("[0-9]*"), key=lambda node: (len(node.name), node.name)):
        with suppress(OSError, ValueError, KeyError):  # a cgroup that hides a GPU makes its files unreadable
            if int((node / "gpu_id").read_text()):  # a CPU's is 0
                lines = (node / "properties").read_text().splitlines()
                about = {name: int(value) for name, value in (line.split() for line in lines if line.strip())}
                major, minor, step = (about["gfx_target_version"] // unit % 100 for unit in (10000, 100, 1))
                render_node = root / f"dev/dri/renderD{about['drm_render_minor']}"
                found.append(Card(render_node, f"gfx{major}{minor:x}{step:x}", f"GPU-{about.get('unique_id', 0):016x}"))
    return found


def find(root: Path, env: Mapping[str, str]) -> Gpus:
    try:
        reachable = [card for card in cards(root) if _can_open(card.render_node)] if _can_open(root / KFD) else []
    except PermissionError as denied:
        return Gpus(vendor="amd", missing_group=Path(denied.filename).stat().st_gid)
    if not reachable:
        return Gpus()
    rocr, hip, cuda = map(env.get, VISIBILITY)
    # ROCR_VISIBLE_DEVICES filters first. HIP_VISIBLE_DEVICES, or its alias CUDA_VISIBLE_DEVICES, indexes the rest.
    chosen = _visible(_visible(reachable, rocr), cuda if hip is None else hip)
    numbers = sorted(map(reachable.index, chosen))
    architectures = tuple(sorted({card.architecture for card in chosen}))
    return Gpus(
        count=len(chosen),
        models=tuple(f"AMD {architecture}" for architecture in architectures),
        architectures=architectures,
        vendor="amd",
        subset=None if chosen and numbers == list(range(len(chosen))) else tuple(numbers),
    )


def _can_open(device: Path) -> bool:
    """Raises PermissionError if the device's file permissions deny access, which is fatal to the ROCm runtime."""
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError as error:
        if error.errno == errno.EACCES:
            raise
        return False
    return True


def _visible(among: list[Card], visible: str | None) -> list[Card]:
    """Apply a *_VISIBLE_DEVICES list. Like the runtime, stop at the first entry that names no new GPU."""
    if visible is None:
        return among
    chosen: list[Card] = []
    for entry in (entry.strip().lower() for entry in visible.split(",")):
        is_uuid = entry.startswith("gpu-")
        named = [c for n, c in enumerate(among) if (c.uuid.lower().startswith(entry) if is_uuid else entry == str(n))]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen

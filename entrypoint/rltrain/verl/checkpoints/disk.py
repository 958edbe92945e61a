"""One node's view of a checkpoint folder. If the folder is shared, several nodes may call these at the same time."""

import errno
import os
import pickle
import re
import shutil
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import safetensors

from rlboot.system import uploads
from rlboot.util.files import write_error
from rltrain.verl.layouts import fsdp, indexes, megatron

TRACKER = "latest_checkpointed_iteration.txt"
DATALOADER = "data.pt"  # verl's controller writes it after every rank has written its shards
ROLES = ("actor", "critic")
_STEP, _INCOMPLETE = "global_step_", "incomplete_step_"


def step_folder(folder: Path, step: int) -> Path:
    return folder / f"{_STEP}{step}"


def steps(folder: Path, prefix: str = _STEP) -> set[int]:
    return {
        int(found[1]) for path in folder.glob(f"{prefix}*") if (found := re.fullmatch(rf"{prefix}(\d+)", path.name))
    }


def finished_steps(folder: Path) -> dict[int, int]:
    """The steps whose data.pt is on this node, each with a stamp that changes if the step is saved again."""
    paths = {step: step_folder(folder, step) / DATALOADER for step in steps(folder)}
    return {step: path.stat().st_mtime_ns for step, path in paths.items() if path.exists()}


def other_runs(folder: Path) -> list[str]:
    """The folders that hold checkpoints, up to three levels below this one."""
    return sorted({str(path.parent) for depth in range(4) for path in folder.glob("*/" * depth + f"{_STEP}*")})


def tracker(folder: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int((folder / TRACKER).read_text())
    return None


def files(step: Path) -> dict[str, int | None]:
    """Each file's size, or None if it is truncated."""
    found = {path.relative_to(step): path for path in uploads.files(step)}
    return {
        str(name): path.stat().st_size if _is_intact(path) else None
        for name, path in found.items()
        if indexes.is_one(str(name)) or not any(part.startswith(".") for part in name.parts)
    }


def shard_group(shard: Path) -> int | None:
    """How many ranks divide the model that this shard is from. None if all did."""
    with zipfile.ZipFile(shard) as archive:
        if not any(b"ddp" in archive.read(name) for name in archive.namelist() if name.endswith("data.pkl")):
            return None  # verl's name for the mesh's other axis
    import torch

    tensors = torch.load(shard, map_location="meta", weights_only=False).values()  # as the trainer is about to
    return next((int(each.device_mesh.shape[-1]) for each in tensors if hasattr(each, "device_mesh")), None)


def size_of(step: Path) -> int:
    return sum(path.stat().st_size for path in uploads.files(step) if f"{step}/." not in str(path))


def free_bytes(folder: Path) -> int:
    """0 if nothing can be written there. This creates no folder."""
    if write_error(folder):
        return 0
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    return shutil.disk_usage(existing).free or 1  # some network disks always report 0


def is_read_only(folder: Path) -> bool:
    """A full disk is not: the checkpoints on it are still the ones to resume from."""
    return write_error(folder) not in (None, os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


def set_tracker(folder: Path, step: int) -> None:
    """verl's controller may start on any node, and needs both the tracker and the step's folder there."""
    step_folder(folder, step).mkdir(parents=True, exist_ok=True)
    if tracker(folder) != step:
        (folder / TRACKER).write_text(str(step))


def mark_incomplete(folder: Path, numbers: Collection[int]) -> None:
    """Rename the steps, so that a later save of the same step cannot mix with their files."""
    for step in steps(folder).intersection(numbers):
        shutil.rmtree(renamed := folder / f"{_INCOMPLETE}{step}", ignore_errors=True)
        step_folder(folder, step).rename(renamed)


def archive(folder: Path, numbers: Collection[int], destination: Path) -> None:
    """Move away steps that this run does not continue. Overwritten rank by rank, they would mix with its own."""
    for step in steps(folder).intersection(numbers):
        destination.mkdir(parents=True, exist_ok=True)
        step_folder(folder, step).rename(step_folder(destination, step))


def prune(folder: Path, unwanted: Mapping[str, Collection[int]], newest: int) -> None:
    """`unwanted` has each role's steps to remove."""
    for role, numbers in unwanted.items():
        for step in (step_folder(folder, number) for number in numbers):
            for name in (role, f".{role}"):
                shutil.rmtree(step / name, ignore_errors=True)
            with suppress(OSError):
                if all(path.name == DATALOADER or uploads.is_marker(path.name) for path in step.iterdir()):
                    shutil.rmtree(step)
    for number in (number for number in steps(folder, _INCOMPLETE) if number <= newest):
        shutil.rmtree(folder / f"{_INCOMPLETE}{number}", ignore_errors=True)


def link_backup(step: Path, role: str) -> None:
    """With a limit of 1, verl deletes the old checkpoint before the new one is complete. Hard links preserve it."""
    # FSDP deletes only on the node of rank 0, and Megatron, whose files are in folders, on all.
    if any((step / role / name).exists() for name in (fsdp.CONFIG, *megatron.DISTRIBUTED)):
        _link_all(step / role, step / f".{role}")


def restore_backups(folder: Path) -> None:
    for links in (path for role in ROLES for path in folder.glob(f"{_STEP}*/.{role}")):
        with suppress(FileNotFoundError):
            _link_all(links, links.with_name(links.name[1:]))
            shutil.rmtree(links)


def _link_all(source: Path, destination: Path) -> None:
    for path in uploads.files(source):
        (link := destination / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.link(path, link)


def _is_intact(path: Path) -> bool:
    """These formats record their length or mark their end, so truncation shows without reading the tensors."""
    try:
        if path.suffix == ".pt":
            zipfile.ZipFile(path).close()
        elif path.suffix == ".safetensors":
            safetensors.safe_open(path, "numpy")  # "pt" would import torch
        elif path.name == indexes.SHARDS:
            with path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read() == pickle.STOP
    except (OSError, ValueError, zipfile.BadZipFile, safetensors.SafetensorError):
        return False
    return True

"""One node's view of a folder of checkpoints. Several nodes may do the same to a shared one, at the same time."""

import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

TRACKER = "latest_checkpointed_iteration.txt"
ROLES = ("actor", "critic")
_STEP, _SET_ASIDE = "global_step_", "incomplete_step_"


def step_folder(folder: Path, step: int) -> Path:
    return folder / f"{_STEP}{step}"


def steps(folder: Path, prefix: str = _STEP) -> set[int]:
    return {
        int(found[1]) for path in folder.glob(f"{prefix}*") if (found := re.fullmatch(rf"{prefix}(\d+)", path.name))
    }


def other_runs(folder: Path) -> list[str]:
    """Where verl has saved, at or a little below a folder."""
    return sorted({str(path.parent) for depth in range(4) for path in folder.glob("*/" * depth + f"{_STEP}*")})


def tracker(folder: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int((folder / TRACKER).read_text())
    return None


def tracked_at(folder: Path) -> float:
    return 0 if tracker(folder) is None else (folder / TRACKER).stat().st_mtime


def saved_at(step: Path) -> float:
    """The controller writes this file when every rank has written its own."""
    return (step / "data.pt").stat().st_mtime if (step / "data.pt").exists() else 0


def files(step: Path) -> dict[str, int | None]:
    """Each one's size, or None if it was cut short."""
    found = {path.relative_to(step): path for path in step.rglob("*") if path.is_file()}
    return {
        str(name): path.stat().st_size if _is_intact(path) else None
        for name, path in found.items()
        if not any(part.startswith(".") for part in name.parts)
    }


def size_of(step: Path) -> int:
    return sum(path.stat().st_size for path in step.rglob("*") if path.is_file() and f"{step}/." not in str(path))


def room(folder: Path) -> int:
    """Free bytes, or 0 where nothing can be written. It creates no folder."""
    with suppress(OSError):
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()
        return shutil.disk_usage(existing).free or 1  # some network disks never tell
    return 0


def point_at(folder: Path, step: int) -> None:
    """verl's controller may land on any node, and looks there for these two."""
    step_folder(folder, step).mkdir(parents=True, exist_ok=True)
    if tracker(folder) != step:
        (folder / TRACKER).write_text(str(step))


def set_aside(folder: Path, broken: Collection[int]) -> None:
    """So that a later save of the same step cannot mix with what is left of this one."""
    for step in steps(folder).intersection(broken):
        shutil.rmtree(aside := folder / f"{_SET_ASIDE}{step}", ignore_errors=True)
        step_folder(folder, step).rename(aside)


def put_away(folder: Path, numbers: Collection[int], shelf: Path) -> None:
    """Steps that this run does not continue. Overwritten rank by rank, they would mix with its own."""
    for step in steps(folder).intersection(numbers):
        shelf.mkdir(parents=True, exist_ok=True)
        step_folder(folder, step).rename(step_folder(shelf, step))


def prune(folder: Path, unwanted: Mapping[str, Collection[int]], newest: int) -> None:
    """`unwanted` has each role's steps to remove."""
    for role, numbers in unwanted.items():
        for step in (step_folder(folder, number) for number in numbers):
            for name in (role, f".{role}"):
                shutil.rmtree(step / name, ignore_errors=True)
            with suppress(OSError):
                if [path.name for path in step.iterdir()] == ["data.pt"]:
                    (step / "data.pt").unlink()
                step.rmdir()
    for number in (number for number in steps(folder, _SET_ASIDE) if number <= newest):
        shutil.rmtree(folder / f"{_SET_ASIDE}{number}", ignore_errors=True)


def guard(step: Path, role: str) -> None:
    """Told to keep one, rank 0 removes it before the next step is whole. Hard links outlive that, and take no room."""
    if (step / role / "fsdp_config.json").exists():
        _link_all(step / role, step / f".{role}")


def unguard(folder: Path) -> None:
    for links in (path for role in ROLES for path in folder.glob(f"{_STEP}*/.{role}")):
        with suppress(FileNotFoundError):
            _link_all(links, links.with_name(links.name[1:]))
            shutil.rmtree(links)


def _link_all(source: Path, destination: Path) -> None:
    for path in (path for path in source.rglob("*") if path.is_file()):
        (link := destination / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.link(path, link)


def _is_intact(path: Path) -> bool:
    """Both formats say where they end, so a cut shows without reading the tensors."""
    try:
        if path.suffix == ".pt":
            zipfile.ZipFile(path).close()
        elif path.suffix == ".safetensors":
            with path.open("rb") as file:
                header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 100_000_000)))
                end = max(entry.get("data_offsets", [0])[-1] for entry in header.values())
                return bool(file.tell() + end == path.stat().st_size)
    except (OSError, ValueError, zipfile.BadZipFile):
        return False
    return True

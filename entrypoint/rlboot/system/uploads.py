"""SageMaker's copy of the checkpoint folder in S3. It lags behind the disk, but a deletion reaches it at once.

An empty FILE.sagemaker-uploading lies beside a file that is on its way, and then FILE.sagemaker-uploaded. The files
that SageMaker restored before the job began have neither.
"""

import json
import os
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlboot.specs import folders

CONFIG = folders.ML / "input/config/checkpointconfig.json"  # only a job whose checkpoints go to S3 has it
UPLOADING, UPLOADED = ".sagemaker-uploading", ".sagemaker-uploaded"
_SECONDS_FOR_A_FIRST_MARKER = 600
_MOST_SPARED = 2  # the last step that is whole in S3, and the next in line


def synced_folder() -> Path | None:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return Path(json.loads(CONFIG.read_bytes()).get("LocalPath") or folders.CHECKPOINTS)
    return None


def is_synced(folder: Path) -> bool:
    return (synced := synced_folder()) is not None and folder.resolve().is_relative_to(synced.resolve())


def is_marker(name: str) -> bool:
    return name.endswith((UPLOADING, UPLOADED))


def files(folder: Path) -> list[Path]:
    """All below the folder but the markers, which come and go at any moment."""
    return [path for path in folder.rglob("*") if not is_marker(path.name) and path.is_file()]


def is_under_way(file: Path) -> bool:
    return os.path.lexists(f"{file}{UPLOADING}")


def _is_uploaded(file: Path) -> bool:
    """A file that was written again, as verl's tracker is, may still have the marker of its last upload."""
    with suppress(OSError):
        return Path(f"{file}{UPLOADED}").stat().st_mtime >= file.stat().st_mtime
    return False


def pending(folder: Path, since: float) -> list[Path]:
    """The files that S3 may lack. Those from before `since` came from there. Hidden ones may be left out."""
    return [
        path
        for path in files(folder)
        if not _is_uploaded(path)
        and (is_under_way(path) or (path.stat().st_mtime >= since and "/." not in f"/{path.relative_to(folder)}"))
    ]


@dataclass(frozen=True)
class Progress:
    """One node's part of some steps, which go by the names of their folders."""

    uploaded: frozenset[str]
    has_room: bool  # for another step

    @classmethod
    def of(cls, folder: Path, steps: Sequence[str], since: float) -> "Progress":
        if not any(is_marker(path.name) for path in folder.rglob("*")):  # perhaps this uploader makes none
            since = max(since, time.time() - _SECONDS_FOR_A_FIRST_MARKER)
        size = max((sum(path.stat().st_size for path in files(folder / step)) for step in steps), default=0)
        has_room = not size or shutil.disk_usage(folder).free > size
        return cls(frozenset(step for step in steps if not pending(folder / step, since)), has_room)


def spared(steps: Sequence[str], limit: int, nodes: Collection[Progress]) -> list[str]:
    """Of the steps beyond the limit, those to keep until every node has uploaded a newer one. The newest is first."""
    if not all(node.has_room for node in nodes):
        return []  # the next save would fail
    safe = next((at for at, step in enumerate(steps) if all(step in node.uploaded for node in nodes)), len(steps))
    return list(steps[limit : safe + 1][-_MOST_SPARED:])

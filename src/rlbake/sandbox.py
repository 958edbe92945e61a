"""Folders that a checked script can write in, and delete from, while the user's own stay as they are.

Each -v is mounted read-only out of the way. In its place goes a copy of its small files, with links to the rest.
"""

import os
import tarfile
import tempfile
from collections import deque
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from docker.models.containers import Container
from docker.types import Mount

from rlbake.container_flags import Volume

_ORIGINALS = Path("/mnt/rlbake-originals")
_LARGEST_COPY, _MOST_BYTES, _MOST_ENTRIES = 256 * 1024, 64 * 1024 * 1024, 5000


def mounts(volumes: Sequence[Volume]) -> list[Mount]:
    copied = _folders(volumes)
    places = {volume: copied.get(volume, volume.destination) for volume in volumes}
    originals = [Mount(str(place), str(volume.source), "bind", read_only=True) for volume, place in places.items()]
    return [*originals, *(Mount(str(volume.destination), None, no_copy=True) for volume in copied)]


def fill(container: Container, volumes: Sequence[Volume]) -> None:
    mount_points = {volume.destination for volume in volumes}
    for volume, original in _folders(volumes).items():
        with tempfile.TemporaryFile() as spool:
            with tarfile.open(fileobj=spool, mode="w") as archive:
                _add(archive, volume, original, mount_points)
            spool.seek(0)
            container.put_archive(str(volume.destination.parent), spool)


def _folders(volumes: Sequence[Volume]) -> dict[Volume, Path]:
    """Each with the place of its original."""
    return {volume: _ORIGINALS / str(number) for number, volume in enumerate(volumes) if _can_be_copied(volume.source)}


def _can_be_copied(path: Path) -> bool:
    """A folder of very many files is data, and no script writes there."""
    return path.is_dir() and os.access(path, os.R_OK) and not any(islice(os.scandir(path), _MOST_ENTRIES, None))


def _add(archive: tarfile.TarFile, volume: Volume, original: Path, mount_points: set[Path]) -> None:
    """Breadth first, so that what is left to links is the deepest."""
    waiting, room = deque([Path()]), _MOST_BYTES
    while waiting:
        path, place = volume.source / (name := waiting.popleft()), volume.destination / name
        member = archive.gettarinfo(path, str(volume.destination.name / name))
        if member is None or (name.parts and place in mount_points):
            continue
        member.mode |= 0o777 if member.isdir() else 0o666  # the image's user may be anyone
        has_room = not name.parts or len(archive.getmembers()) + len(waiting) < _MOST_ENTRIES
        if member.issym() or (member.isdir() and has_room and name.name != ".git" and _can_be_copied(path)):
            archive.addfile(member)
            waiting.extend((name / child.name for child in path.iterdir()) if member.isdir() else ())
        elif member.isfile() and member.size <= min(room, _LARGEST_COPY) and os.access(path, os.R_OK):
            with path.open("rb") as content:
                archive.addfile(member, content)
            room -= member.size
        else:
            member.type, member.linkname, member.size = tarfile.SYMTYPE, str(original / name), 0
            archive.addfile(member)

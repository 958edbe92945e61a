"""Move files between the host and a node's own disk."""

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from docker.errors import NotFound
from docker.models.containers import Container

from rlbake.console import say
from rlbake.container_flags import Volume
from rlboot.system.scripts import script_in

_MAX_SCRIPT_BYTES = 1024 * 1024


def copy_script(containers: Sequence[Container], command: Sequence[str], volumes: Sequence[Volume]) -> None:
    """Copy in the command's script, so that `-- bash my_script.sh` works before it has been baked in."""
    for script in (Path(word) for word in [script_in(command)] if word and os.path.isfile(word)):  # noqa: PTH113 (a word may be too long for Path)
        place = Path(os.path.normpath(Path("/", containers[0].attrs["Config"]["WorkingDir"], script)))
        is_mounted = any(place.is_relative_to(volume.destination) for volume in volumes)
        if is_mounted or script.stat().st_size > _MAX_SCRIPT_BYTES or b"\0" in (content := script.read_bytes()):
            continue
        try:
            b"".join(containers[0].get_archive(str(place))[0])
        except NotFound:
            say(f"The image has no {script}, so the local file is copied in. For a real job, bake it in with --src.")
            for container in containers:
                put_files(container, {str(place): content})


def put_files(container: Container, files: Mapping[str, bytes]) -> None:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path.lstrip("/"))
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    container.put_archive("/", buffer.getvalue())


def put_paths(containers: list[Container], paths: Sequence[Path], destination: Path, below: str = "") -> None:
    def for_any_user(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode |= 0o777 if member.isdir() else 0o666
        return member

    with tempfile.TemporaryFile(dir=paths[0].parents[1]) as spool:  # not in /tmp, which may be memory
        with tarfile.open(fileobj=spool, mode="w") as archive:
            for path in paths:
                archive.add(path, str(Path(below, path.name)), filter=for_any_user)
        for container in containers:
            spool.seek(0)
            container.put_archive(str(destination), spool)


def fetch_folder(container: Container, source: Path, folder: Path) -> set[Path] | None:
    """Returns the paths, under `folder`, of the files fetched. None if the container or its folder is missing."""
    try:
        chunks, _stat = container.get_archive(str(source))
    except NotFound:
        return None
    with tarfile.open(fileobj=stream(chunks), mode="r|") as archive:
        return merge(archive, folder)


def fetch_file(container: Container, source: Path, folder: Path) -> None:
    with tarfile.open(fileobj=stream(container.get_archive(str(source))[0]), mode="r|") as archive:
        merge(archive, folder, has_a_top_folder=False)


def stream(chunks: Iterable[bytes], advance: Callable[[int], None] = lambda _size: None) -> IO[bytes]:
    """The chunks as a file. `advance` gets the size of each."""
    return io.BufferedReader(_Stream(iter(chunks), advance))


def merge(archive: tarfile.TarFile, folder: Path, *, has_a_top_folder: bool = True) -> set[Path]:
    """Unpack an archive of one folder over `folder`. Of two files with one name, the newer stays."""

    def place(name: str) -> Path | None:
        path = root.joinpath(*Path(name).parts[has_a_top_folder:])
        return path if path.name != ".." and path.parent.resolve().is_relative_to(root) else None

    root, seen = folder.resolve(), set()
    for member in archive:
        if (path := place(member.name)) is None:
            continue
        seen.add(path)
        if member.isdir():
            path.mkdir(parents=True, exist_ok=True)
        elif not os.path.lexists(path) or int(path.lstat().st_mtime) <= member.mtime:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(".rlbake-partial")  # an older copy stays intact until the new one is complete
            partial.unlink(missing_ok=True)
            if member.issym():
                partial.symlink_to(member.linkname)
            elif member.islnk() and (original := place(member.linkname)):
                shutil.copy2(original, partial, follow_symlinks=False)
            elif member.isfile() and (content := archive.extractfile(member)):
                with partial.open("wb") as file:
                    shutil.copyfileobj(content, file)
                partial.chmod(0o755 if member.mode & 0o100 else 0o644)
            else:
                continue
            os.utime(partial, (member.mtime, member.mtime), follow_symlinks=False)
            partial.replace(path)
    return seen


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], advance: Callable[[int], None]) -> None:
        self._chunks, self._advance, self._rest = chunks, advance, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self._advance(size)
        return size

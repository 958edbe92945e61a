"""Move files between the host and a node's own disk."""

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from docker.errors import NotFound
from docker.models.containers import Container


def put_texts(container: Container, files: Mapping[str, str]) -> None:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(path.lstrip("/"))
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    container.put_archive("/", buffer.getvalue())


def put_folder(containers: list[Container], folder: Path, destination: PurePosixPath) -> None:
    def for_any_user(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode |= 0o777 if member.isdir() else 0o666
        return member

    with tempfile.TemporaryFile(dir=folder.parent) as spool:  # not in /tmp, which may be memory
        with tarfile.open(fileobj=spool, mode="w") as archive:
            for child in folder.iterdir():
                archive.add(child, child.name, filter=for_any_user)
        for container in containers:
            spool.seek(0)
            container.put_archive(str(destination), spool)


def fetch_folder(container: Container, source: PurePosixPath, folder: Path) -> None:
    try:
        chunks, _stat = container.get_archive(str(source))
    except NotFound:
        return
    with tarfile.open(fileobj=io.BufferedReader(_Stream(iter(chunks))), mode="r|") as archive:
        merge(archive, folder)


def merge(archive: tarfile.TarFile, folder: Path) -> None:
    """Unpack an archive of one folder over `folder`. Of two files with one name, the newer stays."""

    def place(name: str) -> Path | None:
        path = root.joinpath(*PurePosixPath(name).parts[1:])
        return path if path.name != ".." and path.parent.resolve().is_relative_to(root) else None

    root = folder.resolve()
    for member in archive:
        if (path := place(member.name)) is None:
            continue
        if member.isdir():
            path.mkdir(parents=True, exist_ok=True)
        elif not os.path.lexists(path) or int(path.lstat().st_mtime) <= member.mtime:
            partial = path.with_name(".rlbake-partial")  # an older copy stays whole until the new one is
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


class _Stream(io.RawIOBase):
    """The Docker SDK's chunks as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

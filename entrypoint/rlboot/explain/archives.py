"""Open what is compressed or archived, whatever its name."""

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

CHUNK = 256 * 1024
_DEEPEST = 4  # as a gzipped log in a gzipped tar in a zip
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


class _UpToTheDamage(io.RawIOBase):
    """The start of a truncated or corrupt file is still worth reading."""

    def __init__(self, unpacked: Any) -> None:
        self._unpacked = unpacked

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = 0
        with suppress(OSError, *_DAMAGE):
            while size < len(buffer) and (piece := self._unpacked.read1(len(buffer) - size)):
                buffer[size : size + len(piece)] = piece
                size += len(piece)
        return size


def files_in(file: io.BufferedReader, depth: int = 0) -> Iterator[io.BufferedReader]:
    """The file itself, or those that it holds. Each can be read until the next is taken."""
    members = _members(file) if depth < _DEEPEST else None
    if members is None:
        yield file
        return
    with suppress(*_DAMAGE):
        for member in members:
            yield from files_in(io.BufferedReader(_UpToTheDamage(member), CHUNK), depth + 1)


def _members(file: io.BufferedReader) -> Iterator[Any] | None:
    start = file.peek()
    if start.startswith(b"PK\x03\x04"):
        return _zipped(file)
    if start.startswith(b"ustar", 257):
        return _tarred(file)
    return next((iter([unpack(file)]) for magic, unpack in _DECOMPRESSORS.items() if start.startswith(magic)), None)


def _zipped(file: io.BufferedReader) -> Iterator[Any]:
    with tempfile.TemporaryFile() as copy:  # a zip's index is at its end, and a pipe cannot seek
        shutil.copyfileobj(file, copy)
        with zipfile.ZipFile(copy) as archive:
            for member in archive.infolist():
                with suppress(RuntimeError):  # it is encrypted, or packed in a way that Python lacks
                    yield archive.open(member)


def _tarred(file: io.BufferedReader) -> Iterator[Any]:
    with tarfile.open(fileobj=file, mode="r|") as archive:
        yield from (archive.extractfile(member) for member in archive if member.isfile())

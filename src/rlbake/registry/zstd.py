"""Push with zstd layers, which Docker's own push cannot make."""

import gzip
import hashlib
import json
import re
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import docker
import zstandard
from docker.models.images import Image

from rlbake.console import err, say
from rlbake.errors import RlbakeError
from rlbake.paths import tool_cache
from rlbake.registry import transfer
from rlbake.registry.names import Name
from rlbake.registry.oras import Oras
from rlbake.registry.transfer import Sent, TransferError
from rlboot.util.files import save

MEDIA_TYPE = "application/vnd.oci.image.manifest.v1+json"
_CONFIG, _LAYER = "application/vnd.oci.image.config.v1+json", "application/vnd.oci.image.layer.v1.tar+zstd"
_LEVEL = 7
# Docker notes the digest only of a push of its own. A local tag with this prefix does the same for ours.
_TAG_PREFIX = "zstd-"

Descriptor = dict[str, Any]


def send(client: docker.DockerClient, image: Image, name: Name, login: dict[str, str] | None) -> Sent:
    registry, ids = _Repository(Oras(client, str(name.host), login), name), image.attrs["RootFS"]["Layers"]
    present = {each: known for each in ids if (known := _compressed_before(each)) and registry.has(known)}
    layers = dict(present)
    with tempfile.TemporaryDirectory() as scratch, _saved(image, Path(scratch)) as archive:
        blob, contents = Path(scratch, "blob"), json.load(_member(archive, "manifest.json"))[0]
        blob.write_bytes(_member(archive, contents["Config"]).read())
        config = registry.put(blob, _CONFIG)
        for each, member in zip(ids, contents["Layers"], strict=True):
            if each not in layers:
                with err.status(f"compressing and uploading {each[7:19]}"):
                    _compress(_member(archive, member), blob)
                    layers[each] = registry.put(blob, _LAYER)
                save(_record(each), json.dumps(layers[each]))
                err.print(f"{each[7:19]}  pushed")
        manifest = {"schemaVersion": 2, "mediaType": MEDIA_TYPE, "config": config, "layers": [*map(layers.get, ids)]}
        blob.write_text(json.dumps(manifest))
        return Sent(registry.tag(blob), len(layers) - len(present), len(present))


def note(image: Image, pinned: Name) -> None:
    image.tag(pinned.place, _TAG_PREFIX + str(pinned.digest).partition(":")[2])


def noted(image: Image) -> Iterator[Name]:
    """Where the image has been pushed with zstd, each with that tag and the digest."""
    for name in map(Name.parse, image.tags):
        if found := re.fullmatch(_TAG_PREFIX + "([0-9a-f]{64})", name.tag or ""):
            yield replace(name, digest=f"sha256:{found[1]}")


class _Repository:
    def __init__(self, oras: Oras, name: Name) -> None:
        self._oras, self._name = oras, name

    def has(self, blob: Descriptor) -> bool:
        return self._oras("blob", "fetch", "--descriptor", f"{self._name.place}@{blob['digest']}").ok

    def put(self, blob: Path, media_type: str) -> Descriptor:
        self._insist("blob", "push", "--no-tty", f"{self._name.place}@{(digest := _digest(blob))}", str(blob))
        return {"mediaType": media_type, "digest": digest, "size": blob.stat().st_size}

    def tag(self, manifest: Path) -> str:
        self._insist("manifest", "push", str(self._name), str(manifest))
        return _digest(manifest)

    def _insist(self, *arguments: str) -> None:
        def attempt() -> None:
            if not (done := self._oras(*arguments)).ok:
                raise TransferError(done.tail)

        transfer.retrying(attempt)


def _record(layer: str) -> Path:
    return tool_cache() / "zstd-layers" / layer.partition(":")[2]


def _compressed_before(layer: str) -> Descriptor | None:
    with suppress(OSError, ValueError):
        return dict(json.loads(_record(layer).read_bytes()))
    return None


@contextmanager
def _saved(image: Image, folder: Path) -> Iterator[tarfile.TarFile]:
    """Docker hands out no single layer."""
    say(f"Copying the image out of Docker, into {folder}")
    try:
        with (folder / "image.tar").open("wb") as file:
            file.writelines(image.save())
        with tarfile.open(folder / "image.tar") as archive:
            yield archive
    except OSError as error:
        fix = "Check that its disk has room for the whole image. TMPDIR chooses the disk."
        raise RlbakeError(f"Could not prepare the image in {folder}: {error.strerror or error}.", fix) from error


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    file = archive.extractfile(name)
    assert file, name
    return file


def _compress(layer: IO[bytes], path: Path) -> None:
    is_gzip = layer.read(2) == b"\x1f\x8b"  # as Docker's containerd image store keeps them
    layer.seek(0)
    plain: Any = gzip.GzipFile(fileobj=layer) if is_gzip else layer
    with path.open("wb") as file:
        zstandard.ZstdCompressor(_LEVEL, threads=-1).copy_stream(plain, file)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"

"""Put rlboot and the user's code on an image without BuildKit's export, where that would be slow.

Some storage drivers cannot list what a step changed, so Docker compares all of the image's files on every export.
`docker load` takes a layer as it is, and needs no copy of the layers that the daemon has.
"""

import hashlib
import json
import re
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import docker
from docker.models.images import Image

from rlboot.specs.folders import CODE

_SLOW_DRIVERS = ("fuse-overlayfs", "vfs")  # those of rootless Docker, and of Docker within Docker
_MAY_MAKE_A_LAYER = re.compile(r"RUN|COPY|ADD|WORKDIR|/bin/\w+ -c (?!#\(nop\))|\|")
_LABELS_WITH_THE_INPUTS = ("org.opencontainers.image.version", "rlbake.inputs")


def is_worthwhile(client: docker.DockerClient) -> bool:
    info = client.info()
    return info["Driver"] in _SLOW_DRIVERS and "snapshotter" not in str(info.get("DriverStatus"))


def add_code(client: docker.DockerClient, below: Image, code: Path, inputs: str) -> Image:
    """The same image as the Dockerfile's `COPY`, `ENV` and `LABEL` would make."""
    with tempfile.NamedTemporaryFile() as layer:
        _write_layer(code, Path(layer.name))
        return add(client, below, Path(layer.name), f"COPY user/code {CODE}", inputs)


def add(client: docker.DockerClient, below: Image, layer: Path, instruction: str, inputs: str) -> Image:
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as archive:
        folder = Path(name)
        layers = [*(f"present-{number}" for number in range(len(below.attrs["RootFS"]["Layers"]))), "layer.tar"]
        (folder / "config.json").write_text(json.dumps(_config(below, layer, instruction, inputs)))
        (folder / "manifest.json").write_text(json.dumps([{"Config": "config.json", "Layers": layers}]))
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(folder, ".")
            tar.add(layer, "./layer.tar")
        archive.seek(0)
        return client.images.load(archive)[0]


def _write_layer(code: Path, path: Path) -> None:
    def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", int(member.mtime)
        if member.isdir():
            member.mode = 0o1777 if Path("/", member.name) == CODE else 0o755
        return member

    with tarfile.open(path, "w") as layer:
        for parent in reversed(CODE.parents[:-1]):
            layer.add(code, str(parent), recursive=False, filter=as_root)
        layer.add(code, str(CODE), filter=as_root)


def _config(below: Image, layer: Path, instruction: str, inputs: str) -> dict[str, Any]:
    with layer.open("rb") as file:
        digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    now, old = _timestamp(datetime.now(UTC).timestamp()), below.attrs["Config"]
    env = [f"RLBAKE_INPUTS={inputs}" if each.startswith("RLBAKE_INPUTS=") else each for each in old["Env"]]
    return {
        "created": now,
        "architecture": below.attrs["Architecture"],
        "os": below.attrs["Os"],
        "config": {**old, "Env": env, "Labels": old["Labels"] | dict.fromkeys(_LABELS_WITH_THE_INPUTS, inputs)},
        "rootfs": {"type": "layers", "diff_ids": [*below.attrs["RootFS"]["Layers"], digest]},
        "history": [*_history(below), {"created": now, "created_by": f"{instruction} # rlbake"}],
    }


def _history(image: Image) -> list[dict[str, Any]]:
    """Docker shows each step's size, but not whether a step of no size has a layer. The layer count must match."""
    steps = image.history()[::-1]
    likeliest = sorted(
        range(len(steps)), key=lambda n: (not steps[n]["Size"], not _MAY_MAKE_A_LAYER.match(steps[n]["CreatedBy"]))
    )
    with_layers = likeliest[: len(image.attrs["RootFS"]["Layers"])]
    return [
        {"created": _timestamp(step["Created"]), "created_by": step["CreatedBy"], "empty_layer": n not in with_layers}
        for n, step in enumerate(steps)
    ]


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()

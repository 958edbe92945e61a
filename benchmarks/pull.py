"""`cuda` in a local registry: what zstd saves a node that pulls it, and what a push after a code edit costs."""

import json
import resource
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import programs
from benchmarks.table import Row, Target
from rlbake import daemon
from rlbake.image import apt, conda
from rlbake.paths import tool_cache
from rlboot.system.network import free_port

_IMAGE = "rlbake-bench-pull:latest"
_UNPACK = 'set -o pipefail; "$0" export --insecure "$1" - | tar --extract --directory="$2"'


@contextmanager
def _registry(folder: Path) -> Iterator[str]:
    if not (program := tool_cache() / "docker-registry/usr/bin/docker-registry").exists():
        apt.unpack(["docker-registry"], program.parents[2])
    host, storage = f"127.0.0.1:{free_port()}", {"filesystem": {"rootdirectory": str(folder)}}
    (settings := folder / "registry.yml").write_text(
        json.dumps({"version": 0.1, "storage": storage, "http": {"addr": host}})
    )
    with subprocess.Popen([program, "serve", settings], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            yield host
        finally:
            server.terminate()
            for tag in (tag for image in daemon.connect().images.list(f"{host}/*") for tag in image.tags):
                programs.run("docker", "rmi", tag)


def _crane() -> Path:
    """It pulls with Go's decoders, as container runtimes do. Older Dockers cannot pull zstd."""
    if not (program := tool_cache() / "crane/bin/crane").exists():
        conda.install_on_host("crane", program.parents[1])
    return program


def _push(host: str, compression: str) -> dict[str, Any]:
    command = [*programs.RLBAKE, "push", _IMAGE, f"--registry={host}", f"--compression={compression}", "--json"]
    return dict(json.loads(programs.run(*command).splitlines()[-1]))


def _gigabytes(uri: str) -> float:
    manifest = json.loads(subprocess.check_output([_crane(), "manifest", "--insecure", uri]))
    return float(sum(layer["size"] for layer in manifest["layers"]) / 1e9)


def _cpu_seconds_to_unpack(uri: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        programs.run("bash", "-c", _UNPACK, _crane(), uri, folder)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _build_with_new_code(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "reward.py").write_text(f"SCORE = {secrets.randbelow(10**9)}\n")
    programs.run(*programs.RLBAKE, "build", "cuda", f"--src={folder}", f"--tag={_IMAGE}")


def measure(runs: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch, _registry(Path(scratch)) as host:
        _build_with_new_code(code := Path(scratch, "code"))
        zstd, gzip = (_push(host, compression)["uri"] for compression in ("zstd", "gzip"))
        what = "Pulling `cuda` with zstd"
        yield Row(f"{what}: bytes", "GB", [_gigabytes(zstd)], "gzip", [_gigabytes(gzip)], Target(0.87, is_ratio=True))
        ours, theirs = zip(*([*map(_cpu_seconds_to_unpack, (zstd, gzip))] for _ in range(runs)), strict=True)
        yield Row(f"{what}: CPU time, with unpacking", "s", ours, "gzip", theirs, Target(0.6, is_ratio=True))
        _build_with_new_code(code)
        sent = _push(host, "zstd")["layers_uploaded"]
        yield Row("A zstd push after a code edit: layers compressed and sent", "", [sent], target=Target(1))

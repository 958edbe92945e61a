"""Real Slurm with real Apptainer: two nodes on a network with no way out, and a user who is not root."""

import hashlib
import json
import os
import shlex
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import stand_ins
from support.cluster import Cluster, docker, kill_rlboot_in
from support.programs import ROOT, eventually, run, write_program

_CACHE = ROOT / ".nox/sif"
_HOSTS = ["host-1", "node-2"]
_UID = os.getuid() or 1500
_NESTING = [*(f"--security-opt={n}=unconfined" for n in ("seccomp", "apparmor", "systempaths")), "--device=/dev/fuse"]
_CLIENT = """#!/bin/bash
shared={shared} hosts_own={hosts_own} variables=()
for name in $(compgen -e); do
    [[ $name != RLBOOT_* && " $hosts_own " == *" $name "* ]] || variables+=("--env=$name")
done
# On a real cluster, the caller is the user, and what the caller made is the user's.
chown -Rfh {uid} "$shared"
[[ $PWD/ == "$shared"/* ]] && place=$PWD || place=/home/user/project
exec docker exec --interactive --user=user --workdir="$place" "${{variables[@]}}" {node} "${{0##*/}}" "$@"
"""


@dataclass(frozen=True)
class Slurm:
    env: dict[str, str]
    image: Path
    shared: Path
    containers: list[str]  # of node-1 and node-2

    def kill_rlboot(self, rank):
        kill_rlboot_in(self.containers[rank], f"SLURM_NODEID={rank}", "user")


@contextmanager
def cluster(image, folder):
    node_image = stand_ins.slurm_node()
    sif, shared, home = _sif(image, node_image), folder / "shared", folder / "home"
    for path in (shared, home, home / "project"):
        path.mkdir(parents=True)
        os.chown(path, _UID, -1)
    mounts = [f"{shared}:{shared}", f"{home}:/home/user", f"{sif}:{sif}:ro", f"{sif}:/pyxis.sif:ro"]
    options = [*_NESTING, *(f"--volume={mount}" for mount in mounts), "--init", "--shm-size=1g"]
    with Cluster(node_image, size=2) as nodes:
        for rank, host in enumerate(_HOSTS):
            nodes.start_other(rank, f"--hostname={host}", *options, node_image, _UID)
        known = "".join(f"{nodes.address(rank)} {host}\n" for rank, host in enumerate(_HOSTS))
        first, second = map(nodes.name, range(2))
        for node in (first, second):
            docker("exec", node, "sh", "-c", 'echo "$0" >>/etc/hosts', known)
        _write_clients(folder / "bin", first, shared)
        eventually(lambda: run("docker", "exec", first, "sinfo", "-h", "-o%D %t").stdout == "2 idle\n")
        yield Slurm({"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}, sif, shared, [first, second])


def _write_clients(folder, node, shared):
    """They pass on every variable but those that the tests were started with, which describe the host."""
    hosts_own = " ".join({*os.environ, "HOME", "PATH", "PWD", "OLDPWD", "SHLVL", "_"})
    text = _CLIENT.format(shared=shlex.quote(str(shared)), hosts_own=shlex.quote(hosts_own), uid=_UID, node=node)
    for name in ("sbatch", "scontrol", "scancel", "squeue", "sacct", "sinfo"):
        write_program(folder / name, text)


def _sif(image, node_image):
    """Kept between runs, since it takes minutes to make."""
    image_id = docker("image", "inspect", "--format={{.Id}}", image)
    sif = _CACHE / f"{image_id.removeprefix('sha256:')[:12]}.sif"
    if not sif.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        for old in sorted(_CACHE.glob("*.sif"), key=os.path.getmtime)[:-2]:
            old.unlink()
        with tempfile.TemporaryDirectory(dir=_CACHE) as scratch, Cluster(node_image) as builder:
            _save_as_oci(image_id, Path(scratch))
            build = ["build", "--mksquashfs-args=-comp lz4", "/out/image.sif", "oci:/out"]
            builder.start_other(0, *_NESTING, f"--volume={scratch}:/out", "--entrypoint=apptainer", node_image, *build)
            assert run("docker", "wait", builder.name(0), timeout=1800).stdout == "0\n"
            Path(scratch, "image.sif").rename(sif)
    return sif


def _save_as_oci(image, folder):
    """Given Docker's own archive, Apptainer would gzip every layer only to unpack it again."""
    saved, blobs = folder / "saved", folder / "blobs/sha256"
    saved.mkdir()
    blobs.mkdir(parents=True)
    done = run("sh", "-c", 'docker save "$0" | tar -x -C "$1"', image, saved, timeout=900)
    assert done.returncode == 0, done.stderr

    def blob(kind, data):
        (blobs / (digest := hashlib.sha256(data).hexdigest())).write_bytes(data)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    [parts] = json.loads((saved / "manifest.json").read_text())
    config = blob("config.v1+json", (saved / parts["Config"]).read_bytes())
    layers = [blob("layer.v1.tar", (saved / name).read_bytes()) for name in parts["Layers"]]
    manifest = blob("manifest.v1+json", json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode())
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

"""Real Kubernetes: a cluster of one node, in a container with no network."""

import os
import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import stand_ins
from support.cluster import docker, kill_rlboot_in
from support.programs import eventually, run, write_program

# Not --privileged, which fails where Docker itself lacks a capability.
_NESTING = [
    *(f"--cap-add={name}" for name in ("SYS_ADMIN", "NET_ADMIN", "SYS_PTRACE", "DAC_READ_SEARCH")),
    *(f"--security-opt={name}=unconfined" for name in ("seccomp", "apparmor", "systempaths")),
    "--cgroupns=private",
]


@dataclass(frozen=True)
class Kubernetes:
    env: dict[str, str]
    node: str  # its container
    claim_folder: Path  # the claim's files, on the host
    claim: str = "results"
    image: str = "localhost/job:v1"  # not `latest`, which is always pulled

    def kubectl(self, *arguments, input=None):
        done = run("kubectl", *arguments, input=input or "", env=os.environ | self.env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def kill_rlboot(self, rank):
        kill_rlboot_in(self.node, f"JOB_COMPLETION_INDEX={rank}")


@contextmanager
def cluster(image, folder):
    node, node_image = f"rlbake-test-{secrets.token_hex(4)}", stand_ins.kubernetes_node()
    write_program(folder / "bin/kubectl", f'#!/bin/sh\nexec docker exec --interactive {node} kubectl "$@"\n')
    started = Kubernetes({"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}, node, folder / "claim")
    started.claim_folder.mkdir()
    started.claim_folder.chmod(0o777)
    options = ["--hostname=node", "--network=none", "--init", "--shm-size=1g", f"--volume={folder}/claim:/claim"]
    try:
        docker("run", "--detach", f"--name={node}", *options, *_NESTING, node_image)
        eventually(lambda: _is_ready(node), 300)
        load = 'docker save "$0" | docker exec --interactive "$1" ctr -n k8s.io images import --index-name "$2" -'
        loaded = run("sh", "-c", load, image, node, started.image, timeout=900)
        assert loaded.returncode == 0, loaded.stderr
        yield started
    finally:
        run("docker", "exec", node, "find", "/claim", "-mindepth", "1", "-delete")  # they may be root's
        run("docker", "rm", "--force", "--volumes", node)


def _is_ready(node):
    state = docker("inspect", "--format={{.State.Status}}", node)
    logs = run("docker", "logs", node)
    assert state == "running", logs.stdout + logs.stderr
    return "The cluster is ready." in logs.stdout

"""Run rlbake and Docker as a user would."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from rlbake import daemon
from rlbake.errors import RlbakeError
from rlbake.paths import ROOT
from rlbake.process import call

RLBAKE = (sys.executable, "-m", "rlbake", f"--config={os.devnull}")
NO_FORKS = "--env=RLBOOT_FORK_SERVER=0"
_MEMORY = ("rss", "anon", "shmem")  # the first in cgroup v1, and the second in v2


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """The last lines of its output."""
    done = call(command, env=env)
    if not done.ok:
        shown = " ".join(map(str, command))[:200]
        raise RlbakeError(f"`{shown}` exited with {done.exit_code}.", "Correct the error above.", details=done.tail)
    return done.tail


def seconds(*command: str | Path, env: Mapping[str, str] | None = None) -> float:
    started = time.monotonic()
    run(*command, env=env)
    return time.monotonic() - started


def built(target: str) -> str:
    """Under a tag of its own, since the usual one may name an image with the user's code."""
    tag = f"rlbake-bench-{target}:latest"
    run(*RLBAKE, "build", target, f"--tag={tag}")
    return tag


@contextmanager
def edited_rlbake(commit: str | None = None) -> Iterator[dict[str, str]]:
    """The variables that select a copy of the working tree, or of a commit. An edit of rlboot makes its images new."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if commit:
            run("git", "-C", ROOT, "archive", f"--output={folder}/tree.tar", commit)
            run("tar", "-C", folder, "-xf", folder / "tree.tar")
        else:
            for part in ("src", "entrypoint", "images", "scripts", "templates"):
                shutil.copytree(ROOT / part, folder / part)
        with (folder / "entrypoint/rlboot/cli.py").open("a") as file:
            file.write(f"# {secrets.token_hex(8)}\n")
        yield {"PYTHONPATH": f"{folder}/src:{folder}/entrypoint"}


class Nodes:
    """Containers on a network with no way out. The first is called `head`."""

    def __init__(self, network: str) -> None:
        self._network = network
        self.names: list[str] = []

    def start(self, *arguments: str) -> None:
        name, alias = f"{self._network}-{len(self.names)}", [] if self.names else ["--network-alias=head"]
        self.names.append(name)
        run(
            "docker",
            "run",
            "--detach",
            f"--name={name}",
            f"--network={self._network}",
            "--shm-size=8g",
            *alias,
            *arguments,
        )

    def await_line(self, marker: str, patience: int = 180) -> tuple[float, str]:
        """When the head first printed a line with the marker, by the epoch, and the rest of that line."""
        follow = ["timeout", str(patience), "docker", "logs", "--follow", self.names[0]]
        cause = f"The head did not print {marker!r}."
        with subprocess.Popen(
            follow, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        ) as log:
            for line in log.stdout or ():
                if marker in line:
                    log.terminate()
                    return time.time(), line.partition(marker)[2]
                if "fork server" in line:  # it is only named when it is given up, and the figure would be another's
                    cause = f"The run gave its fork server up: {line.strip()}"
                    log.terminate()
                    break
        raise RlbakeError(cause, "Correct the error above.", details=run("docker", "logs", self.names[0]))

    def peak_memory(self) -> float:
        """Until the head exits: the most GB that all nodes' processes and shared memory held at once."""
        api, peak = daemon.connect().api, 0
        while api.inspect_container(self.names[0])["State"]["Running"]:
            memories = [api.stats(name, stream=False, one_shot=True)["memory_stats"] for name in self.names]
            peak = max(peak, sum(each.get("stats", {}).get(key, 0) for each in memories for key in _MEMORY))
            time.sleep(0.5)
        if code := api.inspect_container(self.names[0])["State"]["ExitCode"]:
            details = run("docker", "logs", self.names[0])
            raise RlbakeError(f"The job exited with {code}.", "Correct the error above.", details=details)
        return peak / 1e9

    def have_ended(self, patience: float) -> bool:
        try:
            subprocess.run(["docker", "wait", *self.names], capture_output=True, timeout=patience, check=True)
        except subprocess.TimeoutExpired:
            return False
        return True


@contextmanager
def nodes() -> Iterator[Nodes]:
    network = f"rlbake-bench-{secrets.token_hex(4)}"
    run("docker", "network", "create", "--internal", network)
    started = Nodes(network)
    try:
        yield started
    finally:
        call(["docker", "rm", "--force", "--volumes", *started.names])
        call(["docker", "network", "rm", network])


def identity(rank: int, size: int) -> list[str]:
    """`docker run`'s flags for one of rlboot's nodes."""
    return [f"--env=RLBOOT_NODES={size}", f"--env=RLBOOT_RANK={rank}", "--env=RLBOOT_HEAD=head"]

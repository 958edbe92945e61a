"""Ray's dashboard, through which jobs are submitted. It takes seconds to start, so it starts on first use."""

import fcntl
import os
import socket
import subprocess
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from rlboot.specs import script
from rlboot.system import network, procfs, ray_traces
from rlboot.system.procfs import Process
from rlboot.util.console import say_now
from rltrain.script import notes

PORT = 8265
_MODULES = "JobHead,NodeHead,StateHead"  # each is a process. JobHead learns from NodeHead which node is the head.
_SECONDS_FOR_AN_EXEC, _SECONDS_TO_START = 10, 300
_POLL_SECONDS = 0.1


def get_job_submission_client_cluster_info(_address: str, **options: Any) -> Any:
    """Ray's clients call the function of this name in the module that RAY_API_SERVER_ADDRESS has as its scheme."""
    from ray.dashboard.modules.dashboard_sdk import ClusterInfo

    return ClusterInfo(url(), **{name: options.get(name) for name in ("cookies", "metadata", "headers")})


def url(port: int = PORT) -> str:
    """Where it answers. If it is not running yet, it starts on this port, or on any if that is taken."""
    with (notes.folder() / "dashboard.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ray_traces.dashboard_url(running := _running()):
            _start(running, port if network.is_free(port) else network.free_port())
        deadline = time.monotonic() + _SECONDS_TO_START
        while (found := ray_traces.dashboard_url(_running())) and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((urlsplit(found).hostname, urlsplit(found).port or 0)):
                return found
            time.sleep(_POLL_SECONDS)
    raise ConnectionError(f"Ray's dashboard did not start. Read dashboard.log in {ray_traces.logs(os.environ)}.")


def _running() -> list[Process]:
    ours = f"--gcs-address={os.environ[script.OWN_RAY]}"
    return [process for process in ray_traces.dashboards(procfs.living()) if ours in process.words]


def _start(running: list[Process], port: int) -> None:
    """With the dashboard off, Ray still runs its program, serving nothing. That shows how to start one that serves."""
    if not running or "--minimal" in running[0].words:
        raise ConnectionError("This node's Ray has no dashboard to take jobs. Add `--pip 'ray[default]'` to the build.")
    command = [word for word in running[0].words if word != "--disable-frontend"]
    command += [f"--host={network.LOOPBACK}", f"--port={port}", "--port-retries=0", f"--modules-to-load={_MODULES}"]
    entries = (entry.partition("=") for entry in running[0].read("environ").split("\0"))
    env = {name: value for name, _, value in entries if name}
    say_now(f"starting Ray's dashboard on {network.endpoint(network.LOOPBACK, port)}")
    # As an orphan it becomes rlboot's child, and outlives the script as Ray's other daemons do.
    orphaned = ["/bin/sh", "-c", '"$@" >/dev/null 2>&1 &', "sh", *command]
    subprocess.run(orphaned, env=env, cwd="/", start_new_session=True, check=True)
    deadline = time.monotonic() + _SECONDS_FOR_AN_EXEC
    while not ray_traces.dashboard_url(_running()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)

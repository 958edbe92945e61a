"""tractorun, on YTsaurus: the command line for its own client."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from rlbake.process import require
from rlbake.schedulers.job import RLBOOT, JobSpec
from rlboot.platforms.tractorun import VAULT_PREFIX

# YTsaurus's own defaults are one CPU and 512 MiB, on which Ray cannot start.
_CPUS_PER_GPU = 8
_GIB_PER_GPU = 64


@dataclass(frozen=True)
class Options:
    yt_path: str | None = None
    pool: str | None = None
    pool_trees: Sequence[str] = ()
    cpus: int | None = None
    memory_gib: int | None = None
    docker_auth: str | None = None


def command_line(job: JobSpec, options: Options) -> list[str]:
    shares = max(1, job.gpus)
    flags = [
        ("docker-image", job.image.reference),
        ("title", job.name),
        ("yt-path", options.yt_path),
        ("mesh.node-count", job.nodes),
        ("mesh.process-per-node", 1),
        ("mesh.gpu-per-process", job.gpus),
        ("mesh.pool", options.pool),
        *(("mesh.pool-trees", tree) for tree in options.pool_trees),
        ("resources.cpu-limit", options.cpus or _CPUS_PER_GPU * shares),
        ("resources.memory-limit", (options.memory_gib or _GIB_PER_GPU * shares) * 1024**3),
        ("docker-auth-secret.cypress-path", options.docker_auth),
        ("yt-operation-spec", json.dumps(_operation(job))),
        ("proxy-stderr-mode", "primary"),
        *(("env", json.dumps({"name": name, "value": value})) for name, value in job.env.items()),
    ]
    return [
        "tractorun",
        *(f"--{flag}={value}" for flag, value in flags if value is not None),
        "--",
        RLBOOT,
        *job.command,
    ]


def launch(job: JobSpec, options: Options) -> int:
    """Secrets go to YTsaurus's vault through a private file. A flag for the same spec would replace the file's."""
    program = require("tractorun", "Run `pip install tractorun`, at the version that the image has.")
    arguments = command_line(job, options)[1:]
    arguments.remove(f"--yt-operation-spec={json.dumps(_operation(job))}")
    vault = {VAULT_PREFIX + name: value for name, value in job.secrets_with_a_token().items()}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", encoding="utf-8") as file:
        json.dump({"yt_operation_spec": {**_operation(job), "secure_vault": vault}}, file, ensure_ascii=False)
        file.flush()
        return subprocess.call([program, f"--run-config-path={file.name}", *arguments])


def _operation(job: JobSpec) -> dict[str, int]:
    return {"time_limit": job.seconds * 1000}

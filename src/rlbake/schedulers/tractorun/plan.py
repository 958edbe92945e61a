"""Start an operation with tractorun's own client."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.process import require
from rlbake.schedulers.base import Document, Handle
from rlbake.schedulers.job import RLBOOT, JobSpec
from rlbake.schedulers.patch import merged
from rlboot.platforms.tractorun import VAULT_PREFIX
from rlboot.util.redaction import redacted_data

# YTsaurus's own defaults are one CPU and 512 MiB, on which Ray cannot start.
_CPUS_PER_GPU = 8
_GIB_PER_GPU = 64
_SPECS = ("yt_operation_spec", "yt_task_spec")


@dataclass(frozen=True)
class Options:
    yt_path: str | None = None
    pool: str | None = None
    pool_trees: Sequence[str] = ()
    cpus: int | None = None
    memory_gib: int | None = None
    docker_auth: str | None = None


@dataclass(frozen=True)
class TractorunPlan:
    job: JobSpec
    options: Options

    @property
    def document(self) -> Document:
        return {"yt_operation_spec": {"time_limit": self.job.seconds * 1000}}

    def text(self, document: Document) -> str:
        say(f"A real launch also puts {', '.join(self.job.secrets_with_a_token())} in the operation's vault.")
        document = merged(document, {name: {"secure_vault": None} for name in _checked(document)})
        specs = [f"--{name.replace('_', '-')}={json.dumps(redacted_data(spec))}" for name, spec in document.items()]
        return shlex.join(["tractorun", *specs, *self._arguments()]) + "\n"

    def submit(self, document: Document) -> tuple[Handle, str]:
        """Secrets go to YTsaurus's vault through a private file. What tractorun prints has them too."""
        program = require("tractorun", "Run `pip install tractorun`, at the version that the image has.")
        vault = {VAULT_PREFIX + name: value for name, value in self.job.secrets_with_a_token().items()}
        with tempfile.NamedTemporaryFile("w", suffix=".yaml", encoding="utf-8") as file:
            json.dump(
                merged(_checked(document), {"yt_operation_spec": {"secure_vault": vault}}), file, ensure_ascii=False
            )
            file.flush()
            done = subprocess.run(
                [program, f"--run-config-path={file.name}", *self._arguments()], stdout=subprocess.PIPE
            )
        if done.returncode or not (found := re.search(rb'"operation_id": "([\da-f-]+)"', done.stdout)):
            raise RlbakeError("tractorun did not start an operation.", "Correct the error above.")
        return Handle("tractorun", (os.environ.get("YT_PROXY", ""), operation := found[1].decode())), operation

    def _arguments(self) -> list[str]:
        """Without --no-wait, the operation would be aborted when this machine stopped answering."""
        job, options, shares = self.job, self.options, max(1, self.job.gpus)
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
            *(("env", json.dumps({"name": name, "value": value})) for name, value in job.env.items()),
        ]
        given = [f"--{flag}={value}" for flag, value in flags if value is not None]
        return [*given, "--no-wait", "--", RLBOOT, *job.command]


def _checked(document: Document) -> Document:
    if odd := next((name for name, spec in document.items() if name not in _SPECS or not isinstance(spec, dict)), None):
        raise BadInputError(f"The patch has {odd[:80]!r}.", f"It may have two mappings: {' and '.join(_SPECS)}.")
    return document

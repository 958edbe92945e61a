"""Ray's workers started before the script did, so they lack the WANDB_* variables that it exports."""

import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from rlboot.specs.findings import DEFAULT, Finding
from rltrain.verl import scratch
from rltrain.verl.run import VerlRun

WORKER_ENV_KEY = "ray_kwargs.ray_init.runtime_env.env_vars"
_KEY = "WANDB_API_KEY"
_NOT_SECRET = ("WANDB_MODE", "WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_DIR", "WANDB_RUN_ID", "WANDB_RESUME")
_KEY_FOLDER = Path("/tmp")  # the same on every node, which TMPDIR need not be


def forward(run: VerlRun) -> Iterator[Finding]:
    """The key goes in a private file, since verl prints its settings and Ray puts them on command lines."""
    cluster = run.cluster
    if not ((nodes := cluster.nodes) and run.uses_wandb) or cluster.is_rehearsal:
        return
    theirs = nodes.on(nodes.here, _worker_variables)
    exported = {name: value for name in theirs if (value := cluster.env.get(name)) and value != theirs[name]}
    if (key := exported.pop(_KEY, None)) and run.config[f"{WORKER_ENV_KEY}.NETRC"] is None:
        host = urlsplit(cluster.env.get("WANDB_BASE_URL") or "//api.wandb.ai").netloc
        netrc = _KEY_FOLDER / f"rlboot-wandb-{secrets.token_hex(8)}"
        scratch.remove_later(nodes, netrc, is_borrowed=cluster.is_borrowed)
        nodes.each(_write_privately, netrc, f"machine {host}\n  login user\n  password {key}\n")
        exported["NETRC"] = str(netrc)
    for name, value in exported.items():
        if run.config[setting := f"{WORKER_ENV_KEY}.{name}"] is None:
            added = run.config.put(setting, value)
            yield Finding(DEFAULT, f"{added}, to give Ray's workers the script's wandb settings")


def _worker_variables() -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in (_KEY, *_NOT_SECRET)}


def _write_privately(path: Path, text: str) -> None:
    path.touch(0o600)
    path.write_text(text)

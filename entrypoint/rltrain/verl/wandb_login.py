"""Ray's workers were running before the script was, so they lack the WANDB_* variables that it exports."""

import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from rlboot.specs.findings import DEFAULT, Finding
from rltrain.verl.job import Job

FOR_WORKERS = "ray_kwargs.ray_init.runtime_env.env_vars"
_KEY = "WANDB_API_KEY"
_PLAIN = ("WANDB_MODE", "WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_DIR", "WANDB_RUN_ID", "WANDB_RESUME")


def pass_on(job: Job) -> Iterator[Finding]:
    """The key goes by a private file, since verl prints its settings and Ray puts them on command lines."""
    place = job.place
    if not (place.nodes and job.uses_wandb) or place.is_rehearsal:
        return
    theirs = place.nodes.on(place.nodes.here, _own_variables)
    exported = {name: value for name in (_KEY, *_PLAIN) if (value := place.env.get(name)) and value != theirs[name]}
    if key := exported.pop(_KEY, None):
        host = urlsplit(place.env.get("WANDB_BASE_URL") or "//api.wandb.ai").netloc
        exported["NETRC"] = f"/tmp/rlboot-wandb-{secrets.token_hex(8)}"
        place.nodes.each(_write_privately, exported["NETRC"], f"machine {host}\n  login user\n  password {key}\n")
    for name, value in exported.items():
        if job.config[setting := f"{FOR_WORKERS}.{name}"] is None:
            yield Finding(
                DEFAULT, f"{job.config.put(setting, value)}, to give Ray's workers the script's wandb settings"
            )


def _own_variables() -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in (_KEY, *_PLAIN)}


def _write_privately(path: str, text: str) -> None:
    Path(path).touch(0o600)
    Path(path).write_text(text)

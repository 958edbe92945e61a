"""Weights & Biases, which is on by default, and asks for its key only after the models have loaded."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from rlboot.specs.findings import Finding, problem
from rltrain.verl.run import VerlRun

_WORKER_ENV_KEY = "ray_kwargs.ray_init.runtime_env.env_vars"
_OFFLINE = ("offline", "disabled", "dryrun")


def _wandb(run: VerlRun) -> Iterator[Finding]:
    if not run.uses_wandb:
        return
    cluster, forwarded = run.cluster, run.config[_WORKER_ENV_KEY] or {}
    works = list(cluster.nodes.each(can_log, forwarded).values()) if cluster.nodes else [can_log(forwarded)]
    if not all(works):
        yield problem(
            f"trainer.logger has wandb, and {'some nodes have no' if any(works) else 'there is no'} WANDB_API_KEY.",
            "Give it to the job with -e WANDB_API_KEY, or set WANDB_MODE=offline, or trainer.logger=[console].",
            "wandb-login",
            is_certain=not any(works),
        )


def can_log(forwarded: Mapping[str, str]) -> bool:
    env = {**os.environ, **forwarded}
    if any(
        env.get(name) for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_ANONYMOUS", "WANDB_DISABLED")
    ):
        return True
    for file in (env.get("NETRC") or "~/.netrc", "wandb/settings", "~/.config/wandb/settings", "secrets.env"):
        with suppress(OSError):  # what `wandb login`, `wandb offline` and its helper for SageMaker write
            text = Path(file).expanduser().read_text(errors="replace").lower()
            if any(word in text for word in ("wandb", "login user", *_OFFLINE)):
                return True
    return env.get("WANDB_MODE", "").lower() in _OFFLINE or "SM_HP_WANDB_API_KEY" in env


RULES = (_wandb,)

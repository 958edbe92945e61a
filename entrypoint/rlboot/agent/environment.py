"""The variables that every child of rlboot starts with."""

import tempfile
from contextlib import suppress

from rlboot import preflight
from rlboot.runtimes.ray import daemons
from rlboot.specs import launch
from rlboot.state import Node
from rlboot.supervisor import stacks
from rlboot.util.console import say

# Output comes line by line and whole, and no library phones home.
_DEFAULTS = {
    "PYTHONUNBUFFERED": "1",
    "RAY_DEDUP_LOGS": "0",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # `datasets` reports each file that it loads, whatever the two above say
    "VLLM_NO_USAGE_STATS": "1",
    **daemons.PRIVATE,
}


def prepare(node: Node) -> None:
    node.env = {**_DEFAULTS, **node.env}
    node.env.pop("RLBOOT_REHEARSE", None)
    stacks.prepare(node)
    names = (*preflight.NAMES, *node.trainer.checks)
    if unknown := sorted(node.settings.skip.difference(names)):
        say(f"warning: RLBOOT_SKIP has {', '.join(unknown)}, but the names are {', '.join(names)}")
    node.env |= {"RLBOOT_PLATFORM": node.cluster.platform, **node.image.variables()}
    if node.trainer.checks and "launcher" not in node.settings.skip:
        with suppress(OSError):  # for Ray too, through which `ray job submit` starts a trainer
            node.env[launch.VARIABLE] = f"{tempfile.mkdtemp(prefix='rlboot-launch-')}/launch.json"
    if node.settings.rehearse:
        say("REHEARSAL: this job runs on CPUs. It says nothing of kernels, GPU memory, NCCL or the rollout engine.")
        node.env |= {"RLBOOT_REHEARSE": "1", **node.trainer.rehearsal_env(node.env)}

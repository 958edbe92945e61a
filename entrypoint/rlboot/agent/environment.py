"""The variables that every child of rlboot starts with."""

from rlboot import preflight
from rlboot.runtimes.ray import daemons
from rlboot.specs import events, folders, script
from rlboot.state import Attempt, Node
from rlboot.system import stack_hook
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
_TENSORBOARD = ("TENSORBOARD_DIR", "TENSORBOARD_LOGGING_DIR")  # verl's, and transformers'


def of_node(node: Node) -> dict[str, str]:
    env = {**_DEFAULTS, **node.env, "RLBOOT_PLATFORM": node.cluster.platform, **node.image.variables()}
    env.pop("RLBOOT_REHEARSE", None)
    if node.output in (node.settings.output, node.cluster.output) and not node.facts.output_error:
        env = dict.fromkeys(_TENSORBOARD, str(node.output.absolute() / folders.TENSORBOARD)) | env
    names = (*preflight.NAMES, *node.trainer.checks)
    if unknown := sorted(node.settings.skip.difference(names)):
        say(f"warning: RLBOOT_SKIP has {', '.join(unknown)}, which is no check. The checks are {', '.join(names)}")
    if node.settings.rehearse:
        say("REHEARSAL: this job runs on CPUs. It says nothing of kernels, GPU memory, NCCL or the rollout engine.")
        env |= {"RLBOOT_REHEARSE": "1", **node.trainer.rehearsal_env(env)}
        env[script.REHEARSAL] = " ".join(f"{name}={value}" for name, value in node.trainer.rehearsal_env({}).items())
    return env


def of_attempt(attempt: Attempt) -> dict[str, str]:
    """Ray's daemons get it too, and hand it to their workers and to the jobs of `ray job submit`."""
    node = attempt.node
    (stacks := attempt.folder / "stacks").touch()
    env = {**node.env, "RLBOOT_ATTEMPT": str(attempt.number), stack_hook.VARIABLE: str(stacks)}
    env[script.FOLDER] = str(attempt.folder)
    if node.trainer.checks and "launcher" not in node.settings.skip:
        env[events.VARIABLE] = str(attempt.history.path)
    return env

"""The distributed engines that a job can run on."""

from collections.abc import Callable, Sequence

from rlboot.platforms.ray import PLATFORM as RUNNING_RAY
from rlboot.runtimes.attached import AttachedRuntime
from rlboot.runtimes.base import Runtime
from rlboot.runtimes.ray.runtime import RayRuntime
from rlboot.runtimes.torchrun.runtime import TorchrunRuntime
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import UsageError
from rlboot.state import Attempt, Node
from rlboot.supervisor import Supervisor
from rlboot.trainers import Trainer
from rlboot.util.console import say

Factory = Callable[[Attempt, Supervisor], Runtime]

RUNTIMES: dict[str, Factory] = {"ray": RayRuntime, "torchrun": TorchrunRuntime, "attached": AttachedRuntime}


def choose(trainer: Trainer, settings: Settings, command: Sequence[str]) -> str:
    """The name of the runtime that rlboot starts for that job."""
    return settings.runtime or trainer.runtime_for(command)


def is_attached(node: Node) -> bool:
    return node.cluster.platform == RUNNING_RAY.name


def make(attempt: Attempt, supervisor: Supervisor) -> Runtime:
    """Only now is the job's script sure to be there: the platform or RLBOOT_SETUP may have fetched it."""
    attempt.runtime = _name_for(attempt)
    return RUNTIMES[attempt.runtime](attempt, supervisor)


def _name_for(attempt: Attempt) -> str:
    node, trainer = attempt.node, attempt.node.trainer
    if is_attached(node):
        if node.settings.runtime == "torchrun":
            raise UsageError("RLBOOT_RUNTIME is torchrun, but RAY_ADDRESS names a Ray cluster.", "Unset one of them.")
        return "attached"
    try:
        job = attempt.job
    except UsageError:  # Ray's workers need no command, and a node that needs one says so when it asks again
        job = []
    name, usual = choose(trainer, node.settings, job), trainer.runtime_for(job)
    if name != usual and trainer.is_started_by(job):
        say(f"warning: RLBOOT_RUNTIME is {name}, but the job's trainer needs {usual} to use several nodes")
    elif name != trainer.runtime:
        say(f"the runtime is {name}, chosen by {'RLBOOT_RUNTIME' if node.settings.runtime else 'the command'}")
    return name

"""The distributed engines that a job can run on."""

from collections.abc import Callable

from rlboot.platforms.ray import PLATFORM as RUNNING_RAY
from rlboot.runtimes.attached import AttachedRuntime
from rlboot.runtimes.base import Runtime
from rlboot.runtimes.ray.runtime import RayRuntime
from rlboot.runtimes.torchrun.runtime import TorchrunRuntime
from rlboot.state import Attempt, Node
from rlboot.supervisor import Supervisor

Factory = Callable[[Attempt, Supervisor], Runtime]

RUNTIMES: dict[str, Factory] = {"ray": RayRuntime, "torchrun": TorchrunRuntime, "attached": AttachedRuntime}


def of(node: Node) -> Factory:
    return RUNTIMES["attached" if node.cluster.platform == RUNNING_RAY.name else node.trainer.runtime]

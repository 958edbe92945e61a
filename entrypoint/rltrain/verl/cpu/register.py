"""Hook the CPU platform, engines and rollout into verl's registries."""

import importlib
import sys
from pathlib import Path

import verl

from rltrain.verl.source import Verl


def _register() -> None:
    from rltrain.verl.cpu.platform import is_training_worker

    # isort: split
    # The platform has to be registered first, because these modules ask for it as they load.
    from verl.workers.rollout.base import _ROLLOUT_REGISTRY
    from verl.workers.rollout.replica import RolloutReplicaRegistry

    RolloutReplicaRegistry.register("cpu", lambda: importlib.import_module("rltrain.verl.cpu.rollout").CpuReplica)
    _ROLLOUT_REGISTRY["cpu", "async"] = "rltrain.verl.cpu.rollout.WeightSender"  # verl has no public way to add one

    is_the_fork_server = "rltrain.forks.server" in sys.modules
    if is_the_fork_server or is_training_worker():  # no other process needs the engines, which take seconds to import
        importlib.import_module("rltrain.verl.cpu.engines")


# An older verl must still import. The launcher refuses to rehearse its trainer.
if Verl(Path(verl.__file__).parent).has_platforms:
    _register()

"""Fit a recipe to its model and GPUs. It names, in a variable, the settings that its user has left to it."""

from collections.abc import Iterator

from rlboot.specs.findings import DEFAULT, Finding
from rltrain.verl import memory
from rltrain.verl.config_keys import ROLLOUT
from rltrain.verl.memory import TENSOR
from rltrain.verl.run import ENGINES, VerlRun

_VARIABLE = "RLBOOT_RECIPE_SIZES"
_CACHE = 0.25  # of the engine's share. With less, few sequences run at once.


def fit(run: VerlRun) -> Iterator[Finding]:
    if _VARIABLE not in run.cluster.env or run.cluster.is_rehearsal:
        return
    if TENSOR in run.cluster.env[_VARIABLE].split() and run.config[TENSOR] == 1 and (size := _tensor_size(run)) > 1:
        yield Finding(DEFAULT, f"{run.config.put(TENSOR, size)}, so that the engine has room for its cache")
    for kind in ("optimizer_offload", "param_offload"):
        keys = [f"{ENGINES[role]}.{kind}" for role in run.trained] if memory.is_crowded(run) else []
        for key in (key for key in keys if not run.config.is_set(key)):
            yield Finding(DEFAULT, f"{run.config.put(key, True)}, so that the engine has room beside the trainer")


def _tensor_size(run: VerlRun) -> int:
    """The smallest that is roomy, or else the largest."""
    sizes = memory.tensor_sizes(run) if run.config[f"{ROLLOUT}.data_parallel_size"] == 1 else [1]
    engines = ((size, memory.engine(run, size)) for size in sizes)
    return next((size for size, each in engines if not each or each.spare >= _CACHE * each.share), sizes[-1])

"""Discovery: a pure function of the environment, a few files and the host's name. No DNS, no network."""

from dataclasses import replace

from rlboot.platforms.base import Cluster, Contract, Platform, Surroundings, disagreement
from rlboot.util.plugins import offered_as

__all__ = ["PLATFORMS", "Cluster", "Contract", "Surroundings", "contract_of", "discover", "platform_of"]

# The first with a marker present decides. What is wrong there is an error, never a reason to try the next.
_ORDER = (
    "manual",
    "ray",  # a script that has started its own cluster means it
    "sagemaker",
    "tractorun",
    "skypilot",  # on Slurm, it leaves Slurm's variables set
    "slurm",
    "batch",
    "vertex",
    "azureml",
    "kubeflow",  # its pods also have JOB_COMPLETION_INDEX
    "lws",
    "indexed_job",
    "*",  # any module that is not named here
    "torch",  # several of the above set its variables too, with other meanings
    "single",
)
_BY_MODULE = offered_as("PLATFORM", __name__)
PLATFORMS: tuple[Platform, ...] = tuple(
    _BY_MODULE[module] for module in sorted(_BY_MODULE, key=lambda name: _ORDER.index(name if name in _ORDER else "*"))
)


def platform_of(around: Surroundings) -> Platform:
    return next((platform for platform in PLATFORMS if platform.is_present(around)), PLATFORMS[-1])


def contract_of(name: str) -> Contract:
    return next(platform for platform in PLATFORMS if platform.name == name).contract()


def discover(around: Surroundings) -> Cluster:
    platform = platform_of(around)
    cluster = platform.read(around)
    if around.get("RLBOOT_NODES") and (stated := around.number("RLBOOT_NODES")) != cluster.nodes:
        raise disagreement("RLBOOT_NODES", stated, cluster.sized_by, cluster.nodes)
    return replace(cluster, platform=platform.name)

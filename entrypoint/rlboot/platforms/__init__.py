"""Discovery: a pure function of the environment, a few files and the host's name. No DNS, no network."""

from dataclasses import replace

from rlboot.platforms import (
    azureml,
    batch,
    kubernetes,
    manual,
    ray,
    sagemaker,
    skypilot,
    slurm,
    torch,
    tractorun,
    vertex,
)
from rlboot.platforms.base import Cluster, Contract, Platform, Surroundings, disagreement

__all__ = ["PLATFORMS", "Cluster", "Contract", "Surroundings", "contract_of", "discover", "platform_of"]

# The first with a marker present decides. What is wrong there is an error, never a reason to try the next.
PLATFORMS: tuple[Platform, ...] = (
    manual.PLATFORM,
    ray.PLATFORM,  # a script that has started its own cluster means it
    sagemaker.PLATFORM,
    tractorun.PLATFORM,
    skypilot.PLATFORM,  # on Slurm, it leaves Slurm's variables set
    slurm.PLATFORM,
    batch.PLATFORM,
    vertex.PLATFORM,
    azureml.PLATFORM,
    kubernetes.KUBEFLOW,  # its pods also have JOB_COMPLETION_INDEX
    kubernetes.LEADER_WORKER_SET,
    kubernetes.INDEXED_JOB,
    torch.PLATFORM,  # several of the above set its variables too, with other meanings
    manual.SINGLE,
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

"""Discovery: a pure function of the environment, a few files and the host's name. No DNS, no network."""

from dataclasses import replace

from rlboot.platforms import manual, sagemaker, single
from rlboot.platforms.base import Cluster, Platform, Surroundings, disagreement

__all__ = ["PLATFORMS", "Cluster", "Surroundings", "discover"]

# The first with a marker present decides. What is wrong there is an error, never a reason to try the next.
PLATFORMS: tuple[Platform, ...] = (manual.PLATFORM, sagemaker.PLATFORM, single.PLATFORM)


def discover(around: Surroundings) -> Cluster:
    platform = next((platform for platform in PLATFORMS if platform.is_present(around)), single.PLATFORM)
    cluster = platform.read(around)
    if around.get("RLBOOT_NODES") and (stated := around.number("RLBOOT_NODES")) != cluster.nodes:
        raise disagreement("RLBOOT_NODES", stated, f"the {platform.name} platform", cluster.nodes)
    return replace(cluster, platform=platform.name)

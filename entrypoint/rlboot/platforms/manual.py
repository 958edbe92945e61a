"""The user's own word, which overrides any platform."""

from rlboot.platforms.base import Cluster, Platform, Surroundings

VARIABLES = ("RLBOOT_NODES", "RLBOOT_RANK", "RLBOOT_HEAD")


def read(around: Surroundings) -> Cluster:
    return around.numbered(*VARIABLES, strict=True)


PLATFORM = Platform("manual", ("RLBOOT_RANK",), read, "`RLBOOT_NODES`, `RLBOOT_RANK` and `RLBOOT_HEAD`: all three.")

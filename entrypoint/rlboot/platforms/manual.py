"""No platform: the user's own variables, which override any, or else a single node."""

from rlboot.platforms.base import Cluster, Platform, Surroundings

VARIABLES = ("RLBOOT_NODES", "RLBOOT_RANK", "RLBOOT_HEAD")


def read(around: Surroundings) -> Cluster:
    return around.numbered(*VARIABLES, strict=True)


def _read_single(around: Surroundings) -> Cluster:
    if around.first_set(*VARIABLES):
        around.require(*VARIABLES)
    return Cluster(nodes=1, rank=0, head=None)


PLATFORM = Platform("manual", ("RLBOOT_RANK",), read, "`RLBOOT_NODES`, `RLBOOT_RANK` and `RLBOOT_HEAD`: all three.")
SINGLE = Platform("single", (), _read_single, "One node.")

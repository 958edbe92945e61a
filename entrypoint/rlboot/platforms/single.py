"""One node, when no platform has left a mark."""

from rlboot.platforms import manual
from rlboot.platforms.base import Cluster, Platform, Surroundings


def read(around: Surroundings) -> Cluster:
    if around.first_set(*manual.VARIABLES):
        around.require(*manual.VARIABLES)
    return Cluster(nodes=1, rank=0, head=None)


PLATFORM = Platform("single", (), read, "One node.")

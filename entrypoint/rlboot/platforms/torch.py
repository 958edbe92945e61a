"""Any launcher that sets torch.distributed's variables."""

from rlboot.platforms.base import Cluster, Platform, Problems, Surroundings


def read(around: Surroundings) -> Cluster:
    with Problems() as problems:
        around.refuse_several_processes("LOCAL_RANK", "Start it once on each node, and not under torchrun.", problems)
        if around.get("WORLD_SIZE") and not around.first_set("NNODES", "NODE_RANK"):
            return around.numbered("WORLD_SIZE", "RANK", "MASTER_ADDR")
        return around.numbered("NNODES", "NODE_RANK", "MASTER_ADDR")


PLATFORM = Platform(
    "torch",
    ("NNODES", "NODE_RANK", "WORLD_SIZE", "MASTER_ADDR"),
    read,
    "`NNODES` and `NODE_RANK`, or without both `WORLD_SIZE` and `RANK`. The head is `MASTER_ADDR`, which is no marker"
    " when it is `localhost` or `127.0.0.1`.",
    harmless=("MASTER_ADDR=localhost", "MASTER_ADDR=127.0.0.1"),
)

"""A Ray cluster that is already running, such as KubeRay's."""

from rlboot.platforms.base import Cluster, Platform, Surroundings, checked_size

_LOOPBACK = ("localhost", "localhost[:/]*", "127.*", "0.0.0.0*", "?::1?*")


def read(around: Surroundings) -> Cluster:
    nodes = checked_size(around.number("RLBOOT_NODES"), "RLBOOT_NODES") if around.get("RLBOOT_NODES") else None
    return Cluster(nodes, rank=0, head=around.get("RAY_ADDRESS"))


PLATFORM = Platform(
    "ray",
    ("RAY_ADDRESS",),
    read,
    "Attaches to that cluster, runs the job, and stops nothing. With `RLBOOT_NODES`, it first waits for that many."
    " An `http://` address on loopback does not count: it means the job's own cluster.",
    harmless=tuple(f"RAY_ADDRESS=http://{host}" for host in _LOOPBACK),
)

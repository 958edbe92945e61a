"""SkyPilot."""

from dataclasses import replace

from rlboot.platforms.base import Cluster, Platform, Surroundings, checked_hosts, disagreement

_SIZE, _RANK, _ADDRESSES = "SKYPILOT_NUM_NODES", "SKYPILOT_NODE_RANK", "SKYPILOT_NODE_IPS"


def read(around: Surroundings) -> Cluster:
    if not (listed := around.get(_ADDRESSES)):
        return around.numbered(_SIZE, _RANK, _ADDRESSES)
    hosts = checked_hosts(listed.replace(",", " ").split(), _ADDRESSES)
    if around.get(_SIZE) and around.number(_SIZE) != len(hosts):
        raise disagreement(_SIZE, around.get(_SIZE), _ADDRESSES, f"{len(hosts)} addresses")
    size = _SIZE if around.get(_SIZE) else _ADDRESSES
    cluster = around.with_value(size, len(hosts)).numbered(size, _RANK, _ADDRESSES)
    return replace(cluster, head=hosts[0], hosts=hosts, job=around.get("SKYPILOT_TASK_ID") or "")


PLATFORM = Platform(
    "skypilot", (_ADDRESSES, _RANK, _SIZE), read, f"Those three. The head is the first of `{_ADDRESSES}`."
)

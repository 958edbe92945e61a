"""Vertex AI custom training jobs."""

import re

from rlboot.platforms.base import (
    CORRECT_OR_OVERRIDE,
    Cluster,
    Platform,
    Surroundings,
    checked_hosts,
    json_object,
    parse_json,
    whole_number,
)
from rlboot.specs.verdict import UsageError
from rlboot.util.wording import count

_PRIMARY_POOLS = ("workerpool0", "chief", "master")
_WORKER_POOLS = ("workerpool1", "worker")


def read(around: Surroundings) -> Cluster:
    spec = json_object(parse_json(around.text("CLUSTER_SPEC"), "CLUSTER_SPEC"), "CLUSTER_SPEC")
    pools = json_object(spec.get("cluster"), "cluster in CLUSTER_SPEC")
    primary_pool, primary = _pool(pools, _PRIMARY_POOLS)
    worker_pool, workers = _pool(pools, _WORKER_POOLS)
    if len(primary) != 1:
        name = primary_pool or " or ".join(_PRIMARY_POOLS)
        raise UsageError(f"{name} in CLUSTER_SPEC has {len(primary)} hosts, not 1.", "Give the first pool one replica.")
    hosts = checked_hosts([*primary, *workers], "cluster in CLUSTER_SPEC")
    task = json_object(spec.get("task", {}), "task in CLUSTER_SPEC")
    if len(hosts) == 1:
        task = {"type": primary_pool, "index": 0} | task
    if missing := [f"task.{key}" for key in ("type", "index") if key not in task]:
        raise UsageError(f"CLUSTER_SPEC has no {' and no '.join(missing)}.", "Pass it exactly as Vertex AI set it.")
    pool, index = str(task["type"]).strip(), whole_number(task["index"], "task.index in CLUSTER_SPEC")
    if pool not in (primary_pool, worker_pool):
        message = f"task.type in CLUSTER_SPEC is {pool[:40]!r}, which is not the primary pool or the worker pool."
        raise UsageError(message, "Run this image in the first two pools only.")
    if index >= (size := len(primary if pool == primary_pool else workers)):
        message = f"task.index in CLUSTER_SPEC is {index}, but {pool} has only {count(size, 'host')}."
        raise UsageError(message, CORRECT_OR_OVERRIDE)
    return Cluster(len(hosts), index + (pool == worker_pool), hosts[0], hosts, sized_by="CLUSTER_SPEC")


def _pool(pools: dict[str, object], names: tuple[str, ...]) -> tuple[str | None, list[str]]:
    """The one pool that has any of these names, and its hosts without their ports."""
    present = [name for name in names if pools.get(name)]
    if len(present) > 1:
        raise UsageError(f"CLUSTER_SPEC has both {' and '.join(present)}.", "Keep one of them.")
    if not present:
        return None, []
    entries = checked_hosts(pools[present[0]], f"{present[0]} in CLUSTER_SPEC")
    return present[0], [re.sub(r":[0-9]+$", "", entry) for entry in entries]


PLATFORM = Platform(
    "vertex",
    ("CLUSTER_SPEC",),
    read,
    "The nodes are the primary replica, which is the head, and the worker pool. Other pools are not counted.",
)

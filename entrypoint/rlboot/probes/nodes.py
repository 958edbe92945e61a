"""nodes.py NODES GPUS: wait until Ray has that many living nodes and GPUs, and give each node's GPU count."""

import os
import sys
import time
from collections.abc import Callable

import ray

from rlboot.probes import answer

_POLL_SECONDS = 0.1


def counter() -> Callable[[], list[int]]:
    address = os.environ["RAY_ADDRESS"]
    if address == "auto" or "://" in address:
        return through_a_driver()
    try:
        # Private, but unlike ray.init() it starts no workers.
        gcs = ray._raylet.GcsClient(address=address)

        def ask_gcs() -> list[int]:
            living = [node for node in gcs.get_all_node_info().values() if node.state == node.ALIVE]
            return [int(node.resources_total.get("GPU", 0)) for node in living]

        ask_gcs()
    except (AttributeError, TypeError):
        return through_a_driver()
    return ask_gcs


def through_a_driver() -> Callable[[], list[int]]:
    ray.init(log_to_driver=False)
    return lambda: [int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["Alive"]]


if __name__ == "__main__":
    nodes, gpus = map(int, sys.argv[1:])
    count, last = counter(), None
    while len(found := count()) < nodes or sum(found) < gpus:
        if found != last:
            print(f"Ray has {len(found)} of {nodes} nodes, and {sum(found)} of {gpus} GPUs", flush=True)
            answer(found)
        last = found
        time.sleep(_POLL_SECONDS)
    answer(found)

"""smoke_nodes.py: pass an object from each node of the Ray cluster to the next. The answer is the number of nodes."""

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlboot.probes import answer

_BYTES = 1024 * 1024  # too many to travel inside the call itself


def sign(signatures: list[str], _load: bytes) -> tuple[list[str], bytes]:
    return [*signatures, ray.get_runtime_context().get_node_id()], bytes(_BYTES)


if __name__ == "__main__":
    ray.init()
    signed, load = ray.put([]), ray.put(b"")
    for node in (node["NodeID"] for node in ray.nodes() if node["Alive"]):
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        signed, load = (
            ray.remote(sign).options(num_cpus=0, num_returns=2, scheduling_strategy=there).remote(signed, load)
        )
    answer(len(set(ray.get(signed))))

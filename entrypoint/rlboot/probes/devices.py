"""devices.py NODES DEVICE TEST...: try the cluster as the trainer will, from inside one Ray actor on each node.

DEVICE is `cuda` or `cpu`. The tests are `gpu-test` and `all-reduce`. The answer lists what failed.
"""

import sys
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlboot.probes import answer
from rlboot.probes.tester import SECONDS_FOR_ALL_REDUCE, SECONDS_TO_COMPUTE, Tester

_SECONDS_TO_FREE_THE_GPUS = 60
_POLL_SECONDS = 0.1


def first_failure(test: str, calls: dict[Any, str], timeout: float) -> dict[str, str] | None:
    """`calls` maps each call to its node's address."""
    waiting = list(calls)
    while waiting:
        done, waiting = ray.wait(waiting, timeout=timeout)
        if not done:
            return {"test": test, "address": calls[waiting[0]], "error": f"no answer came in {timeout} s"}
        try:
            ray.get(done[0])
        except ray.exceptions.RayError as error:
            return {"test": test, "address": calls[done[0]], "error": str(getattr(error, "cause", error))[-2000:]}
    return None


def run_tests(testers: list[tuple[Any, str]], tests: list[str]) -> dict[str, str] | None:
    calls = {tester.compute.remote("gpu-test" in tests): address for tester, address in testers}
    if (failure := first_failure(tests[0], calls, SECONDS_TO_COMPUTE)) or "all-reduce" not in tests:
        return failure
    host = testers[0][1]
    meeting_point = f"tcp://{f'[{host}]' if ':' in host else host}:{ray.get(testers[0][0].free_port.remote())}"
    calls = {
        t.all_reduce.remote(meeting_point, rank, len(testers)): address for rank, (t, address) in enumerate(testers)
    }
    return first_failure("all-reduce", calls, SECONDS_FOR_ALL_REDUCE + 20)


def main(nodes: int, device: str, tests: list[str]) -> None:
    ray.init(log_to_driver=False)
    while len(living := [node for node in ray.nodes() if node["Alive"]]) < nodes:
        time.sleep(_POLL_SECONDS)
    testers = []
    for node in living:
        if gpus := int(node["Resources"].get("GPU", 0)):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            actor = ray.remote(Tester).options(num_cpus=0, num_gpus=gpus, scheduling_strategy=there)
            testers.append((actor.remote(device, gpus), node["NodeManagerAddress"]))
    answer(tests[0])
    failure = run_tests(testers, tests)
    answer([failure] if failure else [])
    for tester, _address in testers:
        ray.kill(tester)
    wait_for_free_gpus()


def wait_for_free_gpus() -> None:
    """verl counts the free GPUs once, and does not wait for more."""
    deadline = time.monotonic() + _SECONDS_TO_FREE_THE_GPUS
    while (
        ray.available_resources().get("GPU", 0) < ray.cluster_resources().get("GPU", 0) and time.monotonic() < deadline
    ):
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])

"""devices.py NODES DEVICE gpu|node TEST...: try the cluster from inside Ray actors, one for each GPU or node.

DEVICE is `cuda` or `cpu`. The tests are `gpu-test` and `all-reduce`. The answer is that of tester.py.
"""

import os
import sys
import time
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlboot.probes import answer
from rlboot.probes.collective import SECONDS_FOR_ALL_REDUCE, SECONDS_TO_START
from rlboot.probes.tester import Tester

_SECONDS_TO_FREE_THE_GPUS = 60
_POLL_SECONDS = 0.1


class Actor(Tester):
    def __init__(self, device: str, gpus: int) -> None:
        """Told not to hide a node's other GPUs, Ray only names this actor's."""
        sees_all = any(name.startswith("RAY_EXPERIMENTAL_NOSET_") and value for name, value in os.environ.items())
        listed = (os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES") or "").split(",")
        own = [listed.index(gpu) if gpu in listed else int(gpu) for gpu in map(str, ray.get_gpu_ids())]
        super().__init__(device, own if sees_all else range(gpus))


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


def run_tests(testers: list[tuple[Any, str]], tests: list[str]) -> dict[str, str]:
    calls = {tester.compute.remote("gpu-test" in tests): address for tester, address in testers}
    if (failure := first_failure(tests[0], calls, SECONDS_TO_START)) or "all-reduce" not in tests:
        return failure or {"speed": ""}
    first, host = testers[0]
    meeting_point = ray.get(first.meeting_point.remote(host))
    calls = {
        t.all_reduce.remote(meeting_point, rank, len(testers)): address for rank, (t, address) in enumerate(testers)
    }
    return first_failure("all-reduce", calls, SECONDS_FOR_ALL_REDUCE + 20) or {"speed": ray.get(next(iter(calls)))}


def main(nodes: int, device: str, unit: str, tests: list[str]) -> None:
    # With a fork server, the actors are forked as the trainer's will be.
    forked = {"env_vars": {"RLBOOT_FORKED_DRIVER": str(Path.cwd())}} if "RLBOOT_FORK_SOCKET" in os.environ else None
    ray.init(log_to_driver=False, runtime_env=forked)
    while len(living := [node for node in ray.nodes() if node["Alive"]]) < nodes:
        time.sleep(_POLL_SECONDS)
    testers = []
    for node in living:
        if gpus := int(node["Resources"].get("GPU", 0)):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            each = 1 if unit == "gpu" else gpus
            actor = ray.remote(Actor).options(num_cpus=0, num_gpus=each, scheduling_strategy=there)
            testers += [(actor.remote(device, each), node["NodeManagerAddress"]) for _ in range(gpus // each)]
    answer(tests[0])
    answer(run_tests(testers, tests))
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
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:])

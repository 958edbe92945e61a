"""smoke_cluster.py DEVICE CHECK ARGUMENT...: run one check inside Ray actors that hold one GPU each.

DEVICE is `cuda`, or `cpu` in a rehearsal. The answer has `passed` and `detail`.
"""

import importlib
import sys
from collections import Counter
from typing import Any

import ray

from rlboot.probes import answer
from rlboot.probes.devices import wait_for_free_gpus
from rlboot.system import network
from rlboot.util.wording import count

_ON_EVERY_GPU = {"matmul": "matmul", "flash-attn": "attention", "triton": "triton_kernel"}


class Runner:
    def call(self, function: str, *arguments: object) -> str:
        """By its name, so that the driver imports no torch."""
        module, name = function.split(".")
        try:
            return str(getattr(importlib.import_module(f"rlboot.probes.{module}"), name)(*arguments))
        except Exception as error:
            where = f"GPU {ray.get_gpu_ids()[0]} of {ray.util.get_node_ip_address()}"
            raise RuntimeError(f"on {where}: {type(error).__name__}: {error}") from error

    def meeting_point(self) -> str:
        return f"tcp://{network.endpoint(ray.util.get_node_ip_address(), network.free_port())}"


def gathered(calls: list[Any]) -> list[str]:
    """The first failure ends the wait, since the other ranks may be waiting for the one that failed."""
    waiting = calls
    while waiting:
        done, waiting = ray.wait(waiting)
        ray.get(done)
    return list(ray.get(calls))


def run(runners: list[Any], device: str, check: str, arguments: list[str]) -> str:
    if check == "engine":
        return gathered([runners[0].call.remote("smoke_engine.on_this_gpu", *arguments)])[0]
    if check == "all-reduce":
        where, size = ray.get(runners[0].meeting_point.remote()), len(runners)
        calls = [r.call.remote("smoke_collective.all_reduce", device, where, n, size) for n, r in enumerate(runners)]
        return gathered(calls)[0]
    if check == "devices":
        names = Counter(gathered([runner.call.remote("smoke_kernels.identify", device) for runner in runners]))
        return "Ray actors see " + " and ".join(f"{number} x {name}" for name, number in names.items())
    details = gathered([runner.call.remote(f"smoke_kernels.{_ON_EVERY_GPU[check]}", device) for runner in runners])
    return f"{max(details)}, on {count(len(runners), 'device')}"


def main(device: str, check: str, arguments: list[str]) -> tuple[bool, str]:
    ray.init()
    if not (gpus := int(ray.cluster_resources().get("GPU", 0))):
        return False, "Ray has no GPU"
    runner = ray.remote(Runner).options(num_cpus=0, num_gpus=1)
    runners = [runner.remote() for _ in range(1 if check == "engine" else gpus)]
    try:
        return True, run(runners, device, check, arguments)
    except ray.exceptions.RayError as error:
        print(error, file=sys.stderr)
        return False, str(getattr(error, "cause", error))[:1000]
    finally:
        for actor in runners:
            ray.kill(actor)
        wait_for_free_gpus()


if __name__ == "__main__":
    passed, detail = main(sys.argv[1], sys.argv[2], sys.argv[3:])
    answer({"passed": passed, "detail": detail})

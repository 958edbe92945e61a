"""smoke_devices.py DEVICE CHECK ARGUMENT...: run one check in processes that hold one GPU each.

They are Ray's actors, as a trainer's are, or this node's own processes where there is no Ray cluster.
DEVICE is `cuda`, or `cpu` in a rehearsal. The answer has `passed` and `detail`.
"""

import importlib
import multiprocessing
import os
import signal
import socket
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from rlboot.probes import answer
from rlboot.system import network
from rlboot.util.wording import count

# Starts a function, which it gets by name so that the driver imports no torch.
Runner = Callable[..., "Future[str]"]

_ON_EVERY_GPU = {"matmul": "matmul", "flash-attn": "attention", "triton": "triton_kernel"}


class Actor:
    def call(self, function: str, *arguments: object) -> str:
        module, name = function.split(".")
        try:
            return str(getattr(importlib.import_module(f"rlboot.probes.{module}"), name)(*arguments))
        except Exception as error:
            gpu = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
            raise RuntimeError(f"on GPU {gpu} of {socket.gethostname()}: {type(error).__name__}: {error}") from error


@contextmanager
def in_ray(most: int) -> Iterator[tuple[list[Runner], str]]:
    """The runners, and the first one's address."""
    import ray

    from rlboot.probes.devices import wait_for_free_gpus

    def start(actor: Any, *arguments: object) -> Any:
        return actor.call.remote(*arguments).future()

    ray.init()
    if not (gpus := int(ray.cluster_resources().get("GPU", 0))):
        raise RuntimeError("Ray has no GPU")
    actors = [ray.remote(Actor).options(num_cpus=0, num_gpus=1).remote() for _ in range(min(most, gpus))]
    try:
        address = ray.get(actors[0].__ray_call__.remote(lambda _actor: ray.util.get_node_ip_address()))
        yield [partial(start, actor) for actor in actors], address
    finally:
        for actor in actors:
            ray.kill(actor)
        wait_for_free_gpus()


@contextmanager
def on_this_node(most: int) -> Iterator[tuple[list[Runner], str]]:
    spawn, gpus = multiprocessing.get_context("spawn"), int(os.environ["RLBOOT_GPUS_PER_NODE"])
    pools = [ProcessPoolExecutor(1, spawn, _keep_only, (gpu,)) for gpu in range(min(most, gpus))]

    def start(pool: ProcessPoolExecutor, function: str, *arguments: object) -> "Future[str]":
        return pool.submit(Actor().call, function, *arguments)

    try:
        yield [partial(start, pool) for pool in pools], network.LOOPBACK
    finally:
        for child in multiprocessing.active_children():
            with suppress(ProcessLookupError):
                os.killpg(cast(int, child.pid), signal.SIGKILL)
            child.kill()


def _keep_only(gpu: int) -> None:
    os.setpgid(0, 0)  # so that an engine's own processes can be ended with this one
    is_amd = os.environ.keys() & {"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"} and Path("/dev/kfd").exists()
    variable = "HIP_VISIBLE_DEVICES" if is_amd else "CUDA_VISIBLE_DEVICES"
    os.environ[variable] = os.environ[variable].split(",")[gpu] if variable in os.environ else str(gpu)


def gathered(calls: "Sequence[Future[str]]") -> list[str]:
    """The first failure ends the wait, since the other ranks may be waiting for the one that failed."""
    return [call.result() for call in as_completed(calls)]


def run(runners: list[Runner], address: str, device: str, check: str, arguments: list[str]) -> str:
    if check == "engine":
        return runners[0]("smoke_engine.on_this_gpu", *arguments).result()
    if check == "all-reduce":
        where, size = runners[0]("collective.meeting_point", address).result(), len(runners)
        return gathered([start("collective.all_reduce", device, where, n, size) for n, start in enumerate(runners)])[0]
    if check == "devices":
        names = Counter(gathered([start("smoke_kernels.identify", device) for start in runners]))
        return " and ".join(f"{number} x {name}" for name, number in names.items())
    details = gathered([start(f"smoke_kernels.{_ON_EVERY_GPU[check]}", device) for start in runners])
    return f"{max(details)}, on {count(len(runners), 'device')}"


def main(device: str, check: str, arguments: list[str]) -> tuple[bool, str]:
    runners = in_ray if os.environ.get("RAY_ADDRESS") else on_this_node
    try:
        with runners(1 if check == "engine" else sys.maxsize) as started:
            return True, run(*started, device, check, arguments)
    except Exception as error:  # Ray and the pool each raise their own kinds
        traceback.print_exc()
        return False, str(getattr(error, "cause", error))[:1000]


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))  # so that the runners are ended
    passed, detail = main(sys.argv[1], sys.argv[2], sys.argv[3:])
    answer({"passed": passed, "detail": detail})

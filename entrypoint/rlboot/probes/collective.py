"""One rank's part in a timed all-reduce."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from rlboot.system import network

SECONDS_TO_START = 480  # torch loads slowly from a cold disk
SECONDS_FOR_ALL_REDUCE = 180
_NUMBERS = {"cuda": 16 * 1024**2, "cpu": 256 * 1024}
_ROUNDS = 4


def meeting_point(host: str) -> str:
    """Rank 0 calls this, with its own address."""
    return f"tcp://{network.endpoint(host, network.free_port())}"


def all_reduce(device: str, where: str, rank: int, size: int, reduce: Callable[[Any], Any] | None = None) -> str:
    """Returns the speed, and raises if the sum is wrong."""
    import torch
    import torch.distributed as ranks

    backend, reduce = "gloo" if device == "cpu" else "nccl", reduce or ranks.all_reduce
    store, *_ = next(ranks.rendezvous(where, rank, size, timeout=timedelta(seconds=SECONDS_TO_START)))
    store.set(str(rank), "here")
    store.wait(list(map(str, range(size))))  # the all-reduce's own clock starts when the slowest rank has come
    patience = timedelta(seconds=SECONDS_FOR_ALL_REDUCE)
    ranks.init_process_group(backend, timeout=patience, world_size=size, rank=rank, store=store)
    reduce(numbers := torch.full((1024,), rank + 1.0, device=device))
    if not bool((numbers == size * (size + 1) / 2).all()):
        raise RuntimeError("the all-reduce gave the wrong sum")

    load, times = torch.zeros(_NUMBERS[device], device=device), []
    for _ in range(_ROUNDS):
        started = time.perf_counter()
        reduce(load)
        load[0].item()  # waits for the device
        times.append(time.perf_counter() - started)
    ranks.destroy_process_group()
    if size == 1:
        return f"{backend} starts; one rank has no bandwidth to measure"
    # The bus bandwidth of nccl-tests, which does not depend on the number of ranks.
    bandwidth = load.nbytes / min(times) * 2 * (size - 1) / size
    return f"{size} ranks over {backend}: {bandwidth / 1e9:.2f} GB/s of bus bandwidth on {load.nbytes >> 20} MiB"

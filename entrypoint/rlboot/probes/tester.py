"""tester.py DEVICE GPUS MEETING_POINT RANK SIZE TEST...: one node's part in the device tests, where there is no Ray.

The answer lists what failed. `devices.py` runs the same class as a Ray actor.
"""

import socket
import sys
from datetime import timedelta

from rlboot.probes import answer

SECONDS_TO_COMPUTE = 480
SECONDS_FOR_ALL_REDUCE = 180


class Tester:
    def __init__(self, device: str, gpus: int) -> None:
        self._devices = [f"cuda:{index}" for index in range(gpus)] if device == "cuda" else ["cpu"]

    def compute(self, is_wanted: bool) -> None:
        import torch  # slow on a cold disk, so do it here, where it does not count against the all-reduce's time

        for device in self._devices if is_wanted else []:
            ones = torch.ones(64, 64, dtype=torch.bfloat16, device=device)
            if not bool(((ones @ ones) == 64).all()):
                raise RuntimeError(f"a matrix product on {device} gave the wrong result")

    def free_port(self) -> int:
        with socket.socket() as probe:
            probe.bind(("", 0))
            return int(probe.getsockname()[1])

    def all_reduce(self, meeting_point: str, rank: int, size: int) -> None:
        import torch

        backend = "gloo" if self._devices == ["cpu"] else "nccl"
        patience = timedelta(seconds=SECONDS_FOR_ALL_REDUCE)
        # The clock for the all-reduce starts only when the slowest node has loaded torch, and come.
        store, *_ = next(
            torch.distributed.rendezvous(meeting_point, rank, size, timeout=timedelta(seconds=SECONDS_TO_COMPUTE))
        )
        store.set(str(rank), "here")
        store.wait(list(map(str, range(size))))
        torch.distributed.init_process_group(backend, timeout=patience, world_size=size, rank=rank, store=store)
        numbers = torch.full((1024,), rank + 1.0, device=self._devices[0])
        torch.distributed.all_reduce(numbers)
        if not bool((numbers == size * (size + 1) / 2).all()):
            raise RuntimeError("the all-reduce gave the wrong sum")


def main(device: str, gpus: str, meeting_point: str, rank: str, size: str, *tests: str) -> dict[str, str] | None:
    import torch  # noqa: F401 (without it, no test has begun)

    tester, test = Tester(device, int(gpus)), tests[0]
    try:
        answer(test)
        tester.compute("gpu-test" in tests)
        if (test := "all-reduce") in tests:
            answer(test)
            tester.all_reduce(meeting_point, int(rank), int(size))
    except (RuntimeError, ValueError, AssertionError) as error:
        return {"test": test, "error": str(error)[-2000:]}
    return None


if __name__ == "__main__":
    answer(list(filter(None, [main(*sys.argv[1:])])))

"""tester.py DEVICE GPUS MEETING_POINT RANK SIZE TEST...: one rank's part in the device tests, where there is no Ray.

GPUS are the numbers of the rank's GPUs, with commas between. `devices.py` runs the same class as a Ray actor.
The answer is the name of the test that is running, and in the end has `speed`, or else `test` and `error`.
"""

import sys
from collections.abc import Iterable

from rlboot.probes import answer, collective


class Tester:
    def __init__(self, device: str, gpus: Iterable[int]) -> None:
        self._device, self._gpus = device, list(gpus)

    def compute(self, is_wanted: bool) -> None:
        import torch  # even if no test is wanted, so that this does not count against the all-reduce's time

        for device in (f"{self._device}:{gpu}" for gpu in self._gpus if is_wanted):
            ones = torch.ones(64, 64, dtype=torch.bfloat16, device=device)
            if not bool(((ones @ ones) == 64).all()):
                raise RuntimeError(f"a matrix product on {device} gave the wrong result")

    def meeting_point(self, host: str) -> str:
        return collective.meeting_point(host)

    def all_reduce(self, meeting_point: str, rank: int, size: int) -> str:
        import torch

        if self._device == "cuda":
            torch.cuda.set_device(self._gpus[0])
        return collective.all_reduce(self._device, meeting_point, rank, size)


def main(device: str, gpus: str, meeting_point: str, rank: str, size: str, *tests: str) -> dict[str, str]:
    import torch  # noqa: F401 (without it, no test has begun)

    tester, test = Tester(device, map(int, gpus.split(","))), tests[0]
    try:
        answer(test)
        tester.compute("gpu-test" in tests)
        if (test := "all-reduce") not in tests:
            return {"speed": ""}
        answer(test)
        return {"speed": tester.all_reduce(meeting_point, int(rank), int(size))}
    except (RuntimeError, ValueError, AssertionError) as error:
        return {"test": test, "error": str(error)[-2000:]}


if __name__ == "__main__":
    answer(main(*sys.argv[1:]))

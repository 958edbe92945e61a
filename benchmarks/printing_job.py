"""The job of overhead.py. It measures its parent, rlboot, and answers through /tmp/answer."""

import json
import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

_RLBOOT = Path("/proc", str(os.getppid()))
_QUIET_SECONDS = 20
_MEGABYTES = 200
_PREFIX = "\x1b[36m(TaskRunnerV1 pid=812, ip=172.18.0.3)\x1b[0m "
_WORDS = " ".join(topics.values()).split()  # Python's manual: English, with many of the words that errors have


def prose(_number: int) -> str:
    return " ".join(random.choices(_WORDS, k=16)) + "\n"


def trainer(number: int) -> str:
    """As verl prints through Ray: a step's metrics, a progress bar, and the remarks of its workers."""
    metrics = " - ".join(f"actor/metric_{n}/mean:{random.random()}" for n in range(80))
    step = f"step:{number} - {metrics} - critic/score/mean:{random.random()} - training/global_step:{number}\n"
    bar = f"Training Progress:  12%|█▏        | {number}/9000 [01:02<03:04,  4.20s/it]\r"
    return "".join(_PREFIX + line for line in (step, bar, *(f"INFO:2026-01-02 {prose(0)}" for _ in range(20))))


def cpu_seconds() -> float:
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in _RLBOOT.glob("task/*")) / 1e9


def share_of_a_core() -> float:
    """While the job prints a step each second."""
    before, started = cpu_seconds(), time.monotonic()
    for number in range(_QUIET_SECONDS):
        print(trainer(number), end="", flush=True)
        time.sleep(1)
    return 100 * (cpu_seconds() - before) / (time.monotonic() - started)


def flood(make: Callable[[int], str]) -> dict[str, float]:
    """Megabytes a second: until the last byte is taken, and until rlboot has searched it all and is idle again."""
    text = bytearray()
    while len(text) < 10e6:
        text += make(len(text) // 5000).encode()
    started = time.monotonic()
    for _ in range(_MEGABYTES // 10):
        sys.stdout.buffer.write(text)
    sys.stdout.flush()
    megabytes, taken, before = _MEGABYTES // 10 * len(text) / 1e6, time.monotonic(), -1.0
    while (spent := cpu_seconds()) - before > 0.02:
        before = spent
        time.sleep(0.2)
    return {
        make.__name__: megabytes / (taken - started),
        f"{make.__name__}, searched": megabytes / (time.monotonic() - started),
    }


def peak_memory() -> float:
    return int((_RLBOOT / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


if __name__ == "__main__":
    random.seed(1)
    figures = {"cpu": share_of_a_core(), **flood(trainer), **flood(prose)}
    Path("/tmp/answer").write_text(f"ANSWER {json.dumps({**figures, 'memory': peak_memory()})}\n")

"""Gather and verdict, between rlboot's own head in a process of its own, and many simulated workers on loopback.

`python -m benchmarks.scale` is that head. It starts no Ray and no job.
"""

import asyncio
import gc
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.table import Row, Target
from rlbake.errors import RlbakeError
from rlboot import preflight, runtimes
from rlboot.agent import life
from rlboot.agent.head import Head
from rlboot.link import topics
from rlboot.link.channel import Topic
from rlboot.link.dialer import Dialer
from rlboot.link.handshake import Membership
from rlboot.platforms import Cluster
from rlboot.specs.facts import Facts
from rlboot.specs.gpus import Gpus
from rlboot.specs.image import Image
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Verdict
from rlboot.state import Attempt, Node
from rlboot.supervisor import Supervisor
from rlboot.system import network
from rlboot.system.processes import Processes
from rlboot.system.signals import Signals
from rlboot.util import console

_FEW, _MANY = 16, 256
_HOST = "127.0.0.1"
_GPUS = Gpus(8, ("NVIDIA H100 80GB HBM3",), ("sm_90",), "580.65.06", "nvidia")
# Real workers decode the report side by side. In one process, that would be timed in place of the head.
_DECISION = Topic(topics.DECISION.key, dict)


class _RuntimeWithNoJob:
    def __init__(self, attempt: Attempt, _supervisor: Supervisor) -> None:
        self._attempt = attempt

    async def start(self) -> None:
        _print_usage()
        await self._attempt.gathered.wait()
        preflight.check(self._attempt)

    async def run(self) -> Verdict:
        return Verdict("succeeded", 0, "The job finished.")

    async def stop(self, verdict: Verdict) -> bool:
        return False


def _print_usage() -> None:
    """Seconds of CPU, and the peak of memory in megabytes."""
    with open("/proc/self/status") as status:  # noqa: PTH123
        peak = next(int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("VmHWM"))
    print(time.process_time(), peak, flush=True)


async def _be_the_head(size: int) -> int:
    node = Node(["true"], Cluster(size, 0, _HOST, platform="manual"), Settings.read(os.environ), Processes(), Signals())
    runtimes.RUNTIMES["ray"] = _RuntimeWithNoJob
    verdict = await life.live(node, Head(node, size))
    _print_usage()
    return verdict.exit_code


async def _be_a_worker(facts: Facts, size: int, settings: Settings) -> None:
    dialer = Dialer(_HOST, Membership("", size), settings, lambda address: replace(facts, address=address))
    channel = await dialer.join()
    channel.post(topics.PREPARED, "ray")
    await channel.hear_unless_lost(topics.VERDICT)
    channel.post(topics.STOPPED, topics.Summary())
    await channel.hear_unless_lost(_DECISION)
    channel.post(topics.FAREWELL, True)
    channel.close()


async def _be_the_workers(size: int, settings: Settings) -> None:
    versions = Image().versions()
    workers = [Facts(rank, f"node-{rank}", None, versions, False, _GPUS, 2**34) for rank in range(1, size)]
    gc.disable()  # or it walks every worker's copy of the report, where a real worker has one
    try:
        await asyncio.gather(*(_be_a_worker(facts, size, settings) for facts in workers))
    finally:
        gc.enable()


def _once(size: int) -> tuple[float, ...]:
    """Seconds from the first dial to the head's last word, and how much the head's usage grew meanwhile."""
    with tempfile.TemporaryDirectory() as output, tempfile.TemporaryFile("w+") as log:
        env = {
            "RLBOOT_PORT": str(network.free_port()),
            "RLBOOT_TOKEN": secrets.token_hex(8),
            "RLBOOT_OUTPUT": output,
        }
        command = [sys.executable, "-m", __name__, str(size)]
        with subprocess.Popen(command, env={**os.environ, **env}, stdout=subprocess.PIPE, stderr=log) as head:
            usage = iter(head.stdout or ())
            before, started = next(usage, None), time.monotonic()
            if before:
                asyncio.run(_be_the_workers(size, Settings.read(env)))
            after, seconds = next(usage, None), time.monotonic() - started
        if head.returncode or not (before and after):
            log.seek(0)
            raise RlbakeError("The simulated cluster failed.", "Correct the error above.", details=log.read()[-2000:])
    return seconds, *(float(end) - float(start) for start, end in zip(before.split(), after.split(), strict=True))


def measure(runs: int) -> Iterator[Row]:
    few, many = ([_once(size) for _ in range(runs)] for size in (_FEW, _MANY))
    linear = Target((_MANY - 1) / (_FEW - 1), is_ratio=True)
    figures = {
        f"Gather and verdict at {_MANY} simulated nodes": "s",
        "The head's CPU time meanwhile": "s",
        "Its growth in memory": "MB",
    }
    for figure, (what, unit) in enumerate(figures.items()):
        yield Row(what, unit, [run[figure] for run in many], f"{_FEW} nodes", [run[figure] for run in few], linear)


if __name__ == "__main__":
    exit_code = asyncio.run(_be_the_head(int(sys.argv[1])))
    console.flush(1)
    sys.exit(exit_code)

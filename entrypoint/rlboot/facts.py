"""What each node tells the head about itself."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlboot.gpus import Gpus
from rlboot.wording import node_label

MIB = 1024 * 1024
SMALLEST_SHM = 256 * MIB  # the least /dev/shm that is of use. Docker gives 64 MiB.


@dataclass(frozen=True)
class Facts:
    rank: int
    name: str
    inputs: str | None
    versions: dict[str, str]
    rehearsing: bool
    gpus: Gpus
    shared_memory: int
    address: str = ""

    @property
    def label(self) -> str:
        return node_label(self.rank, self.name)

    @property
    def ray_gpus(self) -> int:
        """A rehearsing node offers Ray one GPU, which is really its CPU."""
        return 1 if self.rehearsing else self.gpus.count


def free_shared_memory() -> int:
    with suppress(OSError):
        return shutil.disk_usage("/dev/shm").free
    return 0


def memory_limit() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0))
    cgroup = Path("/sys/fs/cgroup")
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / file).read_text() for file in files).split())
            cpus = min(cpus, max(1, quota // period)) if quota > 0 else cpus
    return cpus

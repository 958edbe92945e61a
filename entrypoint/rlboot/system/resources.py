"""The memory and CPUs that this node has."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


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
